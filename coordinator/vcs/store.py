"""A git object store of our own, with the versions of files that a merge or an undo needs."""

import io
import json
import os
import re
import time
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from weakref import WeakValueDictionary

import anyio

from coordinator.disk import remove, replace_file
from coordinator.vcs.cache import Cache
from coordinator.vcs.changes import ABSENT, SUBMODULE, Change, Version, hashing_of
from coordinator.vcs.git import CommandRunner, Git, GitError, joined, split
from coordinator.vcs.objects import Objects, is_loose, pack_of
from coordinator.vcs.trees import GitTree, TreeEditor, read_tree

# git 2.39 fails when one command both syncs in a batch and streams big files into a pack, so each
# of these two allows only one of them.
_DURABLE = {"core.fsync": "objects", "core.fsyncMethod": "batch", "core.bigFileThreshold": "1024g"}
IN_ONE_PACK = {"core.fsyncMethod": "fsync", "core.bigFileThreshold": "1"}
_FEW_OBJECTS = 100
_MOST_WITHOUT_GIT = 8
"""So many objects are written and synced one by one in less time than git needs."""
_FEW_PATHS = 100
_RECENT_TREES = 32
_LARGEST_PACK = 1 << 30


class Store:
    """A git object store with no refs, which git never garbage-collects.

    It borrows only history from the user's repository. Its own trees stay complete, whatever the
    user's git collects.
    """

    def __init__(self, runner: CommandRunner, folder: Path, *, durable: bool) -> None:
        """A `durable` store has each object on disk before anything can name it."""
        self.folder = folder
        self._settings = _DURABLE if durable else {}
        self._runner = runner
        self._git = self.over(folder, folder / "no-index")
        self._commits: dict[tuple[str, str], str] = {}
        self._index_trees: dict[bytes, str] = {}
        self._trees: WeakValueDictionary[str, GitTree] = WeakValueDictionary()
        self._recent_trees: deque[GitTree] = deque(maxlen=_RECENT_TREES)
        """Keeps these in `_trees`, beside those that a copy is using."""
        # Apart, so that the changes of a whole job never push out those of its items.
        self._few_changes: Cache[tuple[str, str], list[Change]] = Cache(100_000)
        self._many_changes: Cache[tuple[str, str], list[Change]] = Cache(50_000)
        self._summaries: Cache[tuple[str, str], str] = Cache(1000)
        self._contents: Cache[str, bytes] = Cache(16 << 20)
        self._marked_files: dict[tuple[str, ...], list[str]] = {}
        """For a tree and the paths that were searched in it, those that have conflict markers."""
        self.history: list[Path] = []
        """Other folders of objects, with the commits that ours build on."""

    @property
    def _with_history(self) -> Git:
        # Quoted as git wants it, since a colon would split the path.
        quoted = (json.dumps(str(path), ensure_ascii=False) for path in self.history)
        borrowed = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": ":".join(quoted)}
        return replace(self._git, env={**self._git.env, **borrowed})

    @property
    def is_partial_clone(self) -> bool:
        """Whether `history` may lack objects, which its own git would fetch on demand."""
        return any(any(folder.glob("pack/*.promisor")) for folder in self.history)

    def over(
        self,
        files: Path,
        index: Path,
        ignore: Path | None = None,
        runner: CommandRunner | None = None,
    ) -> Git:
        """git with this store's objects, and `files` as its work tree."""
        settings = self._settings | {"core.excludesFile": str(ignore or os.devnull)}
        return Git.of_ours(runner or self._runner, self.folder, files, index, settings)

    async def tree_of(self, git: Git, index: Path, known: str = "") -> str:
        """The tree that an index holds. git is asked only about one that we have not seen."""
        tree = known or self._index_trees.get(_checksum(index)) or await git.line("write-tree")
        if checksum := _checksum(index):  # `write-tree` changes it
            self._index_trees[checksum] = tree
        return tree

    async def tree(self, name: str) -> GitTree:
        """A tree in memory. Only the first is read whole; later ones are made from a diff."""
        tree = self._trees.get(name)
        if not tree and self._recent_trees:
            near = self._recent_trees[-1]
            editor = TreeEditor(near)
            editor.apply(await self.changes(near.name, name))
            tree = await self.save_tree(editor)
        if not tree or tree.name != name:  # a diff does not show an empty folder, for example
            tree = await read_tree(self._git, name)
        return self._keep(tree)

    async def save_tree(self, editor: TreeEditor) -> GitTree:
        """Write an edited tree. The store must hold the contents of its files."""
        if editor.tree.name:
            return editor.tree
        return self._keep(await anyio.to_thread.run_sync(editor.save, self.folder))

    def _keep(self, tree: GitTree) -> GitTree:
        tree = self._trees.setdefault(tree.name, tree)
        if tree in self._recent_trees:
            self._recent_trees.remove(tree)
        self._recent_trees.append(tree)
        return tree

    async def with_changes(self, tree: str, changes: Iterable[Change]) -> str:
        """`tree` with the new version of each of these files."""
        editor = TreeEditor(await self.tree(tree))
        editor.apply(changes)
        return (await self.save_tree(editor)).name

    async def commit(self, tree: str, parent: str = "") -> str:
        """A commit of a tree. The store or its `history` must hold the parent."""
        if (tree, parent) not in self._commits:
            person = f"coordinator <coordinator@localhost> {int(time.time())} +0000"
            text = f"tree {tree}\n" + (f"parent {parent}\n" if parent else "")
            text += f"author {person}\ncommitter {person}\n\nChanges that were not committed yet\n"
            objects = Objects(self.folder, hashing_of(tree))
            name = await anyio.to_thread.run_sync(objects.add, "commit", io.BytesIO(text.encode()))
            self._commits.setdefault((tree, parent), name)
        return self._commits[tree, parent]

    async def tree_of_commit(self, commit: str) -> str:
        """The name of its tree. The commit may also be in the `history`."""
        return await self._with_history.line("rev-parse", f"{commit}^{{tree}}")

    async def changes(self, old: str, new: str) -> list[Change]:
        """The files that differ between two trees. A merge asks again what each report asked."""
        found = self._few_changes.get((old, new)) or self._many_changes.get((old, new))
        if found is None:
            found = await self._compare(old, new) if old != new else []
            cache = self._few_changes if len(found) <= _FEW_PATHS else self._many_changes
            cache.put((old, new), found, len(found) + 1)
        return found

    async def _compare(self, old: str, new: str) -> list[Change]:
        old_tree, new_tree = self._trees.get(old), self._trees.get(new)
        if old_tree and new_tree:
            return old_tree.changes_to(new_tree)
        fields = iter(await self._git.paths("diff-tree", "-r", "-z", "--no-renames", old, new))
        found = []
        for header, path in zip(fields, fields, strict=True):
            old_mode, new_mode, old_blob, new_blob, _ = header[1:].split()
            found.append(Change(path, Version(old_mode, old_blob), Version(new_mode, new_blob)))
        return found

    async def patch(self, old: str, new: str) -> bytes:
        """A patch for `git apply`.

        The same process gives the `summary`, unless a file may be renamed.
        """
        output = await self._git("diff-tree", "-p", "--binary", "--shortstat", old, new)
        summary, _, patch = output.partition(b"\n\n")
        changes = await self.changes(old, new)
        if not any(change.adds for change in changes) or not any(c.deletes for c in changes):
            self._summaries.put((old, new), summary.decode().strip())
        return patch

    async def diff(self, old: str, new: str) -> str:
        """The diff between two trees, for a person to read."""
        return (await self._git("diff-tree", "-p", "-M", old, new)).decode(errors="replace")

    async def diffs(self, pairs: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
        """As `diff` for many pairs of trees. A pair that the store lacks is left out."""
        asked = _lines(f"{old} {new}" for old, new in pairs)
        output = await self._git("diff-tree", "--stdin", "-p", "-M", stdin=asked)
        # git repeats each pair before its diff, in which no line can look like that.
        parts = re.split(r"(?m)^([0-9a-f]{40,}) ([0-9a-f]{40,})\n", output.decode(errors="replace"))
        return {(parts[n], parts[n + 1]): parts[n + 2] for n in range(1, len(parts), 3)}

    async def summary(self, old: str, new: str) -> str:
        known = self._summaries.get((old, new))
        return known or (await self._git.line("diff-tree", "-M", "--shortstat", old, new)).strip()

    async def merge(
        self, base: str, parents: str, childs: str, *, with_attributes: bool = False
    ) -> tuple[str, list[str] | None]:
        """Merge two trees that grew from a third: the result, and its conflicts if it has any.

        Where a conflict has no markers, as in a binary file, the result has the child's version.
        `with_attributes` applies the `.gitattributes` in `parents`, such as `merge=union`. Only
        git's built-in drivers can run, since the store's configuration defines no others.
        The caller holds the lock, since the two branches only serve to label the markers.
        """
        for name, tree in (("parent", parents), ("subagent", childs)):
            commit = await self.commit(tree, await self.commit(base))
            replace_file(self.folder / "refs/heads" / name, f"{commit}\n".encode())
        git = self._git
        attributes = await self._attribute_files(base, parents, childs) if with_attributes else []
        if attributes:
            git = await self._over_only(attributes)
            # In this order `union` puts the child's lines last, as `git merge` would.
            tree, conflicts = await self._merge_branches(git, "parent", "subagent")
            if conflicts is None:
                return tree, None
        return await self._merge_branches(git, "subagent", "parent")

    async def _attribute_files(self, base: str, parents: str, childs: str) -> list[str]:
        """The `.gitattributes` in `parents` that apply to the child's files, as index entries."""
        changes = await self.changes(base, childs)
        folders = {folder for change in changes for folder in PurePosixPath(change.path).parents}
        tree, entries = await self.tree(parents), []
        for path in (str(folder / ".gitattributes") for folder in folders):
            version = tree.get(path)
            if version and tree.has_file(path):
                entries.append(f"100644 {version.blob}\t{path}")
        return entries

    async def _over_only(self, entries: list[str]) -> Git:
        """git with a work tree that holds only these index entries."""
        folder = self.folder / "merging"
        remove(folder)
        (folder / "files").mkdir(parents=True)
        git = self.over(folder / "files", folder / "index")
        await git("update-index", "-z", "--index-info", stdin=joined(entries))
        await git("checkout-index", "--all")
        return git

    async def _merge_branches(
        self, git: Git, ours: str, theirs: str
    ) -> tuple[str, list[str] | None]:
        clean, output = await git.attempt(
            "merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs
        )
        if not output:
            raise GitError(f"git could not merge: {self.folder} lacks some of its objects")
        tree, *paths = split(output)
        return tree, None if clean else paths

    async def with_markers(self, tree: str, paths: Collection[str]) -> list[str]:
        """Those of `paths` that still hold the conflict markers of `merge`, or are named by it."""
        if not paths:
            return []
        asked = (tree, "--", *paths) if len(paths) <= _FEW_PATHS else (tree,)
        if asked not in self._marked_files:  # a merge queue asks for each combination that it tries
            pattern = "^(<<<<<<<+ subagent|>>>>>>>+ parent)"
            _, output = await self._git.attempt("grep", "-lzE", pattern, *asked)
            self._marked_files[asked] = [name.partition(":")[2] for name in split(output)]
        marked = [path for path in self._marked_files[asked] if path in paths]
        for path in filter(is_moved_aside, paths):
            if path not in marked and (await self.tree(tree)).has_file(path):
                marked.append(path)
        return marked

    async def write_out(self, versions: Iterable[Version], folder: Path) -> None:
        """Write each version into `folder`, named by its position."""
        git = self.over(folder, folder / "index")
        entries = (f"{v.mode} {v.blob}\t{n}" for n, v in enumerate(versions) if v.mode != ABSENT)
        await git("update-index", "-z", "--index-info", stdin=joined(entries))
        await git("checkout-index", "--all")

    async def present(self, objects: Iterable[str]) -> list[str]:
        """Those of these objects that the store or its `history` holds."""
        names = list(objects)
        folders = [self.folder, *(objects.parent for objects in self.history)]
        if all(any(is_loose(folder, name) for folder in folders) for name in names):
            return names
        asked = _lines(names)
        answers = await self._with_history("cat-file", "--batch-check=%(objectname)", stdin=asked)
        return [line for line in answers.decode().splitlines() if not line.endswith("missing")]

    async def unfetched(self, tree: str) -> list[Change]:
        """A deletion for each file in `tree` whose content a partial clone has not fetched."""
        if not self.is_partial_clone:
            return []
        entries = (await read_tree(self._with_history, tree)).files()
        files = {path: version for path, version in entries.items() if version.mode != SUBMODULE}
        present = set(await self.present({version.blob for version in files.values()}))
        deleted = Version(ABSENT, "0" * len(tree))
        return [
            Change(path, old, deleted) for path, old in files.items() if old.blob not in present
        ]

    async def write_index(self, files: Path, folder: Path, commit: str) -> None:
        """Give the git folder of a copy the index of `commit`. It skips unfetched files.

        If the folder has an index, the entries that stay the same keep their times and inodes.
        """
        git = self.over(files, folder / "index")
        git = replace(git, env={**git.env, "GIT_OBJECT_DIRECTORY": str(folder / "objects")})
        await git("read-tree", "--reset", "-i", commit)
        skipped = [change.path for change in await self.unfetched(commit)]
        if skipped:
            await git("update-index", "-z", "--skip-worktree", "--stdin", stdin=joined(skipped))

    async def sizes(self, blobs: Iterable[str]) -> dict[str, int]:
        """The size in bytes of each of these that the store holds."""
        contents, unknown = self._cached_contents(blobs)
        sizes = {name: len(content) for name, content in contents.items()}
        if unknown:
            answers = await self._git("cat-file", "--batch-check", stdin=_lines(unknown))
            lines = (line.split() for line in answers.decode().splitlines())
            sizes |= {fields[0]: int(fields[2]) for fields in lines if fields[1] == "blob"}
        return sizes

    async def read(self, blobs: Iterable[str]) -> dict[str, bytes]:
        """The content of each of these that the store holds."""
        contents, unknown = self._cached_contents(blobs)
        if unknown:
            output = await self._git("cat-file", "--batch=%(objectsize)", stdin=_lines(unknown))
            answers = io.BytesIO(output)
            for name in unknown:
                size = answers.readline().strip()
                if size.isdigit():  # and not "<name> missing"
                    contents[name] = answers.read(int(size))
                    answers.read(1)
                    self._contents.put(name, contents[name], int(size) + len(name))
        return contents

    def _cached_contents(self, blobs: Iterable[str]) -> tuple[dict[str, bytes], list[str]]:
        """The contents that are in memory, and the names of the others."""
        contents, unknown = {}, []
        for name in blobs:
            content = self._contents.get(name)
            if content is not None:
                contents[name] = content
            elif name.strip("0"):  # zeros stand for a file that does not exist
                unknown.append(name)
        return contents, unknown

    async def write(self, text: str) -> str:
        """Save a content, and return its name."""
        name = await self._git("hash-object", "-w", "--stdin", stdin=os.fsencode(text))
        return name.decode().strip()

    async def pack(self, wanted: Iterable[str], shared: Iterable[str]) -> bytes:
        """The objects that another store needs for `wanted`, if both have all of `shared`."""
        revisions = _lines([*wanted, "--not", *shared])
        # A partial clone lacks old versions of files, which a checkout does not need.
        options = ["--revs", "--stdout", "--quiet", "--delta-base-offset", "--missing=allow-any"]
        pack = await self._with_history("pack-objects", *options, stdin=revisions)
        if len(pack) > _LARGEST_PACK:
            raise GitError(f"Cannot send {len(pack) >> 20:,} MB of git objects; the limit is 1 GB")
        return pack

    async def unpack(self, pack: bytes) -> None:
        few = int.from_bytes(pack[8:12]) < _FEW_OBJECTS
        command = ["unpack-objects", "-q"] if few else ["index-pack", "--stdin"]
        await self._git(*command, stdin=pack)

    async def add(self, contents: Collection[bytes]) -> None:
        """Save each under its `blob_name`."""
        if len(contents) > _MOST_WITHOUT_GIT:
            await self.unpack(await anyio.to_thread.run_sync(pack_of, contents))
            return
        objects = Objects(self.folder, "sha1")
        for content in contents:
            await anyio.to_thread.run_sync(objects.add, "blob", io.BytesIO(content))

    async def keep_only(self, blobs: Iterable[str]) -> None:
        """Drop all other objects. Nobody else may be using the store."""
        objects = self.folder / "objects"
        wanted = _lines(await self.present(blobs))
        name = await self._git("pack-objects", "-q", str(objects / "pack/pack"), stdin=wanted)
        for path in [*objects.glob("??"), *objects.glob("tmp_*"), *objects.glob("pack/*")]:
            if path.stem != f"pack-{name.decode().strip()}":
                remove(path)


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _checksum(index: Path) -> bytes:
    """git ends an index with a hash of its content."""
    with suppress(OSError), index.open("rb") as file:
        file.seek(-20, os.SEEK_END)
        return file.read().strip(b"\0")
    return b""


def is_moved_aside(conflict: str) -> bool:
    """Whether `Store.merge` has renamed this file, since the other side has a folder there."""
    return conflict.endswith(("~subagent", "~parent"))
