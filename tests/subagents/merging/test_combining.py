"""Work that needs no three-way merge is combined in memory, with the same result as git's."""

import random
from types import SimpleNamespace

from coordinator.vcs.git import init_git_folder, joined
from coordinator.vcs.store import Store
from subagents.merging.combining import combine
from subagents.merging.entries import Work
from tests.support.repositories import Processes

# Some are files in one tree and folders in another.
PATHS = ["a", "a/x", "b", "b/x", "c"]
SEEDS = 14
MODES = ["100644", "100644", "100755", "120000"]


def put(files, path, version):
    """Add a file in place of any file or folder that is in its way."""
    for other in list(files):
        if f"{other}/".startswith(f"{path}/") or path.startswith(f"{other}/"):
            del files[other]
    files[path] = version


def changed(chance, files, blobs, steps):
    """A copy of `files` after some random writes, deletions and renames."""
    files = dict(files)
    for _ in range(steps):
        action = chance.choice(["write"] * 5 + ["delete", "rename"]) if files else "write"
        if action == "write":
            version = f"{chance.choice(MODES)} {chance.choice(blobs)}"
        else:
            version = files.pop(chance.choice(sorted(files)))
        if action != "delete":
            put(files, chance.choice(PATHS), version)
    return files


async def tree_of(store, files):
    (store.folder / "test-index").unlink(missing_ok=True)
    git = store.over(store.folder, store.folder / "test-index")
    entries = (f"{version}\t{path}" for path, version in files.items())
    await git("update-index", "-z", "--index-info", stdin=joined(entries))
    return await git.line("write-tree")


async def test_combining_gives_the_same_tree_and_conflicts_as_gits_three_way_merge(tmp_path):
    init_git_folder(tmp_path, "sha1", shallow=b"")
    store = Store(Processes(), tmp_path, durable=False)
    storage = SimpleNamespace(store=store)
    blobs = [await store.write(f"{word}\n" * 5) for word in ("one", "two", "three", "four")]
    for seed in range(SEEDS):
        chance = random.Random(seed)
        versions = [changed(chance, {}, blobs, chance.randint(1, 3))]
        trees, works = [await tree_of(store, versions[0])], {}
        for name in "pqrst":
            # Most work starts from the same files, and some from another's result.
            start = chance.choice([0, 0, chance.randrange(len(versions))])
            versions.append(changed(chance, versions[start], blobs, chance.choice([1, 1, 2])))
            trees.append(await tree_of(store, versions[-1]))
            works[name] = Work(name, name, name, trees[start], trees[-1], [], [])

        expected, conflicting = trees[0], set()
        for name, work in works.items():
            merged, conflicts = await store.merge(work.base, expected, work.tree)
            if conflicts is None:
                expected = merged
            else:
                conflicting.add(name)
        result = await combine(storage, {name: [work] for name, work in works.items()}, trees[0])
        assert (result.after, set(result.refused)) == (expected, conflicting), seed
