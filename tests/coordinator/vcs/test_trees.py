"""What the store works out in memory is exactly what git would say."""

import io
import random

import pytest

from coordinator.vcs.changes import NOTHING, Change, Version
from coordinator.vcs.git import Git, GitError, commit_at, head_ref, init_git_folder, joined
from coordinator.vcs.objects import Objects
from coordinator.vcs.store import Store
from tests.support.repositories import Processes, commit, git

# Some are files in one tree and folders in another, and git sorts `a.b` between `a` and `a/`.
PATHS = ["a", "a/x", "a/x/y", "a.b", "a0", "b/c/d", "b/c/e", "b/\udcff", "b/é", "b/new\n\tline"]
MODES = ["100644", "100755", "120000", "160000"]


def store_in(folder, hashing="sha1"):
    init_git_folder(folder, hashing, shallow=b"")
    return Store(Processes(), folder, durable=False)


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
async def test_edited_trees_and_their_differences_are_the_same_as_gits(tmp_path, hashing):
    store, chance = store_in(tmp_path, hashing), random.Random(hashing)
    index, follower = store.over(tmp_path, tmp_path / "index"), store_in(tmp_path, hashing)
    blobs = [await store.write(text) for text in ("one\n", "two\n")]
    trees = [await index.line("write-tree")]
    for _ in range(25):
        files = (await store.tree(trees[-1])).files()
        gone = chance.sample(sorted(files), chance.randint(0, len(files)) // 2)
        changes = [
            Change(path, files[path], Version("000000", "0" * len(blobs[0]))) for path in gone
        ]
        for path in chance.sample(PATHS, 2):
            changes.append(
                Change(path, NOTHING, Version(chance.choice(MODES), chance.choice(blobs)))
            )
        trees.append(await store.with_changes(trees[-1], changes))

        old = chance.choice(trees)
        asks_git = Store(Processes(), tmp_path, durable=False)
        assert await store.changes(old, trees[-1]) == await asks_git.changes(old, trees[-1])
        entries = (f"{c.new.mode} {c.new.blob}\t{c.path}" for c in changes)
        await index("update-index", "-z", "--index-info", stdin=joined(entries))
        assert trees[-1] == await index.line("write-tree")
        ours, from_diff = await store.tree(trees[-1]), await follower.tree(trees[-1])
        assert ours.files() == from_diff.files() == (await asks_git.tree(trees[-1])).files()
    await index("fsck", "--no-dangling", await store.commit(trees[0], await store.commit(trees[0])))


@pytest.mark.parametrize("names", [["twice", "twice"], ["in/no-folder"]])
async def test_a_tree_that_could_hide_a_file_is_refused(tmp_path, names):
    store = store_in(tmp_path)
    blob = bytes.fromhex(await store.write(""))
    content = b"".join(f"100644 {name}\0".encode() + blob for name in names)
    with pytest.raises(GitError, match="is damaged at"):
        await store.tree(Objects(tmp_path, "sha1").add("tree", io.BytesIO(content)))


async def test_a_summary_is_the_same_after_a_patch(tmp_path):
    store = store_in(tmp_path)
    empty = await store.over(tmp_path, tmp_path / "index").line("write-tree")
    file = Version("100644", await store.write("one\n\ntwo\n"))
    old, renamed = [
        await store.with_changes(empty, [Change(p, NOTHING, file)]) for p in ("d/a", "b")
    ]
    for new, summary in (empty, "3 deletions(-)"), (renamed, "0 insertions(+), 0 deletions(-)"):
        assert (await store.patch(old, new)).startswith(b"diff --git")
        assert await store.summary(old, new) == f"1 file changed, {summary}"
        assert await store_in(tmp_path).summary(old, new) == f"1 file changed, {summary}"


async def test_a_branchs_commit_is_found_wherever_git_keeps_it(place):
    commit(place, {"f": "1"}, "--initial-branch=main")
    steps = [
        ("branch", "other"),
        ("pack-refs", "--all"),
        ("commit", "--allow-empty", "-m", "Two"),
        ("worktree", "add", "../linked", "other"),
        ("checkout", "--detach", "other"),
    ]
    for step in steps:
        git(place, *step)
        for top in filter(lambda top: top.exists(), [place.cwd, place.root / "linked"]):
            theirs = Git(Processes(), top, place.env, {})
            for ref in ("HEAD", "refs/heads/main", "refs/heads/other"):
                assert await commit_at(theirs, ref) == git(place, "rev-parse", ref, cwd=top).strip()
            assert await commit_at(theirs, "refs/heads/none") == ""
            name = git(place, "rev-parse", "--symbolic-full-name", "HEAD", cwd=top).strip()
            assert await head_ref(theirs) == name.removeprefix("HEAD")
