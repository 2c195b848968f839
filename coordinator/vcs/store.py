"""A git object store of our own, with the versions of files that a merge or an undo needs."""

import hashlib
import io
import json
import os
import re
import stat
import struct
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import anyio

from coordinator.disk import remove, replace_file
from coordinator.vcs.git import CommandRunner, Git, GitError, joined, split
from coordinator.vcs.spelling import Spelling, ignores_case

ABSENT = "000000"
SUBMODULE = "160000"
# git 2.39 fails when one command both syncs in a batch and streams big files into a pack, so each
# of these two allows only one of them.
_DURABLE = {"core.fsync": "objects", "core.fsyncMethod": "batch", "core.bigFileThreshold": "1024g"}
IN_ONE_PACK = {"core.fsyncMethod": "fsync", "core.bigFileThreshold": "1"}
_FEW_OBJECTS = 100
_MOST_REMEMBERED = 20_000
_LARGEST_PACK = 1 << 30


class Version(NamedTuple):
    mode: str
    blob: str

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(int(self.mode, 8))


NOTHING = Version(ABSENT, "")
UNSAVED = "?"
"""Starts the name of a content that the store does not hold."""


class Change(NamedTuple):
    path: str
    old: Version
    new: Version

    @property
    def adds(self) -> bool:
        return self.old.mode == ABSENT

    @property
    def deletes(self) -> bool:
        return self.new.mode == ABSENT

    @property
    def is_folder(self) -> bool:
        """Whether it makes, changes or deletes a folder."""
        return self.old.is_folder if self.deletes else self.new.is_folder

    @property
    def hashing(self) -> str:
        """The algorithm that names its contents."""
        return "sha256" if 64 in (len(self.old.blob), len(self.new.blob)) else "sha1"

    def reversed(self) -> "Change":
        return Change(self.path, self.new, self.old)


class Store:
    """No ref names its objects, and git never collects them.

    It borrows only history. Its trees are complete, whatever the user's git collects.
    """

    def __init__(self, runner: CommandRunner, folder: Path, *, durable: bool) -> None:
        """A `durable` store has each object on disk before anything can name it."""
        self.folder = folder
        self._settings = _DURABLE if durable else {}
        self._runner = runner
        self._git = self.over(folder, folder / "no-index")
        self._commits: dict[tuple[str, str], str] = {}
        self._trees: dict[bytes, str] = {}
        self._changes: dict[tuple[str, str], list[Change]] = {}
        self._remembered = 0
        self._marked_files: dict[str, list[str]] = {}
        """For each tree that was searched, its files that have conflict markers."""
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
        tree = known or self._trees.get(_checksum(index)) or await git.line("write-tree")
        if checksum := _checksum(index):  # `write-tree` changes it
            self._trees[checksum] = tree
        return tree

    async def commit(self, tree: str, parent: str = "") -> str:
        if (tree, parent) not in self._commits:
            parents = ["-p", parent] if parent else []
            self._commits[tree, parent] = await self._with_history.line(
                "commit-tree", "-m", "Changes that were not committed yet", *parents, tree
            )
        return self._commits[tree, parent]

    async def changes(self, old: str, new: str) -> list[Change]:
        if (old, new) in self._changes:  # a merge asks again what each report has asked
            return self._changes[old, new]
        fields = iter(await self._git.paths("diff-tree", "-r", "-z", "--no-renames", old, new))
        found = []
        for header, path in zip(fields, fields, strict=True):
            old_mode, new_mode, old_blob, new_blob, _ = header[1:].split()
            found.append(Change(path, Version(old_mode, old_blob), Version(new_mode, new_blob)))
        if self._remembered > _MOST_REMEMBERED:
            self._changes, self._remembered = {}, 0
        self._changes[old, new] = found
        self._remembered += len(found) + 1
        return found

    async def patch(self, old: str, new: str) -> bytes:
        """For `git apply`."""
        return await self._git("diff-tree", "-p", "--binary", old, new)

    async def diff(self, old: str, new: str) -> str:
        """For a person."""
        return (await self._git("diff-tree", "-p", "-M", old, new)).decode(errors="replace")

    async def diffs(self, pairs: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
        """As `diff` for many pairs of trees. A pair that the store lacks is left out."""
        asked = "".join(f"{old} {new}\n" for old, new in pairs).encode()
        output = await self._git("diff-tree", "--stdin", "-p", "-M", stdin=asked)
        # git repeats each pair before its diff, in which no line can look like that.
        parts = re.split(r"(?m)^([0-9a-f]{40,}) ([0-9a-f]{40,})\n", output.decode(errors="replace"))
        return {(parts[n], parts[n + 1]): parts[n + 2] for n in range(1, len(parts), 3)}

    async def summary(self, old: str, new: str) -> str:
        return (await self._git.line("diff-tree", "-r", "-M", "--shortstat", old, new)).strip()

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
        paths = [folder / ".gitattributes" for folder in folders if "\n" not in str(folder)]
        asked = os.fsencode("".join(f"{parents}:{path}\n" for path in paths))
        answers = await self._git(
            "cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=asked
        )
        entries = []
        for path, answer in zip(paths, os.fsdecode(answers).split("\n"), strict=False):
            if answer.endswith(" blob"):
                entries.append(f"100644 {answer.split()[0]}\t{path}")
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
        """Those of `paths` that still hold the conflict markers of `merge`."""
        if not paths:
            return []
        if tree not in self._marked_files:  # a merge queue asks for each combination that it tries
            pattern = "^(<<<<<<<+ subagent|>>>>>>>+ parent)"
            _, output = await self._git.attempt("grep", "-lzE", pattern, tree)
            self._marked_files[tree] = [name.partition(":")[2] for name in split(output)]
        return [path for path in self._marked_files[tree] if path in paths]

    async def write_out(self, versions: Iterable[Version], folder: Path) -> None:
        """Write each version into `folder`, named by its position."""
        git = self.over(folder, folder / "index")
        entries = (f"{v.mode} {v.blob}\t{n}" for n, v in enumerate(versions) if v.mode != ABSENT)
        await git("update-index", "-z", "--index-info", stdin=joined(entries))
        await git("checkout-index", "--all")

    async def present(self, objects: Iterable[str]) -> list[str]:
        asked = "".join(f"{name}\n" for name in objects).encode()
        answers = await self._with_history("cat-file", "--batch-check=%(objectname)", stdin=asked)
        return [line for line in answers.decode().splitlines() if not line.endswith("missing")]

    async def unfetched(self, tree: str) -> list[Change]:
        """A deletion for each file in `tree` whose content a partial clone has not fetched."""
        if not self.is_partial_clone:
            return []
        entries = await files_in(self._with_history, tree)
        files = {path: version for path, version in entries.items() if version.mode != SUBMODULE}
        present = set(await self.present({version.blob for version in files.values()}))
        deleted = Version(ABSENT, "0" * len(tree))
        return [
            Change(path, old, deleted) for path, old in files.items() if old.blob not in present
        ]

    async def write_index(self, files: Path, folder: Path, commit: str) -> None:
        """Give the git folder of a copy the index of `commit`. It skips unfetched files."""
        git = self.over(files, folder / "index")
        git = replace(git, env={**git.env, "GIT_OBJECT_DIRECTORY": str(folder / "objects")})
        await git("read-tree", commit)
        skipped = [change.path for change in await self.unfetched(commit)]
        if skipped:
            await git("update-index", "-z", "--skip-worktree", "--stdin", stdin=joined(skipped))

    async def sizes(self, blobs: Iterable[str]) -> dict[str, int]:
        """The size in bytes of each of these that the store holds."""
        asked = "".join(f"{name}\n" for name in blobs).encode()
        answers = await self._git("cat-file", "--batch-check", stdin=asked)
        lines = (line.split() for line in answers.decode().splitlines())
        return {fields[0]: int(fields[2]) for fields in lines if fields[1] == "blob"}

    async def read(self, blobs: Collection[str]) -> dict[str, bytes]:
        """The content of each. The store must hold them all."""
        asked = "".join(f"{name}\n" for name in blobs).encode()
        answers = io.BytesIO(await self._git("cat-file", "--batch=%(objectsize)", stdin=asked))
        return {name: answers.read(int(answers.readline()) + 1)[:-1] for name in blobs}

    async def write(self, text: str) -> str:
        """Save a content, and return its name."""
        name = await self._git("hash-object", "-w", "--stdin", stdin=os.fsencode(text))
        return name.decode().strip()

    async def pack(self, wanted: Iterable[str], shared: Iterable[str]) -> bytes:
        """The objects that another store needs for `wanted`, if both have all of `shared`."""
        revisions = "".join(f"{line}\n" for line in [*wanted, "--not", *shared]).encode()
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
        await self.unpack(await anyio.to_thread.run_sync(_pack_of, contents))

    async def keep_only(self, blobs: Iterable[str]) -> None:
        """Drop all other objects. Nobody else may be using the store."""
        objects = self.folder / "objects"
        wanted = "".join(f"{blob}\n" for blob in await self.present(blobs)).encode()
        name = await self._git("pack-objects", "-q", str(objects / "pack/pack"), stdin=wanted)
        for path in [*objects.glob("??"), *objects.glob("tmp_*"), *objects.glob("pack/*")]:
            if path.stem != f"pack-{name.decode().strip()}":
                remove(path)


def blob_header(size: int) -> bytes:
    """What git hashes before a file's content."""
    return b"blob %d\0" % size


def blob_name(content: bytes) -> str:
    """The name of a content in a store that hashes with SHA-1."""
    return hashlib.sha1(blob_header(len(content)) + content).hexdigest()


def _pack_of(contents: Collection[bytes]) -> bytes:
    """See gitformat-pack(5). One pack costs one process and one sync, however many files."""
    pack = bytearray(struct.pack(">4sII", b"PACK", 2, len(contents)))
    for content in contents:
        byte, size = 0x30 | len(content) & 0x0F, len(content) >> 4
        while size:
            pack.append(byte | 0x80)
            byte, size = size & 0x7F, size >> 7
        pack.append(byte)
        pack += zlib.compress(content, 1)
    return bytes(pack + hashlib.sha1(pack).digest())


def _checksum(index: Path) -> bytes:
    """git ends an index with a hash of its content."""
    with suppress(OSError), index.open("rb") as file:
        file.seek(-20, os.SEEK_END)
        return file.read().strip(b"\0")
    return b""


async def files_in(git: Git, tree: str) -> dict[str, Version]:
    """Every file, link and submodule in a tree, by its path."""
    files = {}
    for entry in await git.paths("ls-tree", "-r", "-z", tree):
        header, path = entry.split("\t", 1)
        mode, _, blob = header.split()
        files[path] = Version(mode, blob)
    return files


async def differing(git: Git) -> list[str]:
    """The files that are not as the index has them. A nested repository ends in a slash."""
    return await git.paths("ls-files", "-z", "--others", "--modified", "--exclude-standard")


async def _drop_old_spellings(git: Git) -> None:
    """git would not notice a rename that changes only case, since the old name still works."""
    spelling = Spelling(git.files)
    renamed = [path for path in await git.paths("ls-files", "-z") if not spelling.is_exact(path)]
    if renamed:
        await git("update-index", "-z", "--force-remove", "--stdin", stdin=joined(renamed))


async def scan(git: Git, *, skip_unreadable: bool = False) -> None:
    """Bring the index up to date with all files that are not ignored."""
    if ignores_case(git.files):
        await _drop_old_spellings(git)
    entered: set[str] = set()
    while found := await differing(git):
        if not (nested := {path for path in found if path.endswith("/")} - entered):
            await git.attempt(
                "add", "--all", "--ignore-errors", allow=[1] if skip_unreadable else []
            )
            return
        # git would record only a nested repository's commit, and lose the files in it. It enters
        # a folder that the index has an entry under, and `add` then drops that entry.
        blob = await git.line("hash-object", "-w", "--stdin")
        entries = (f"100644 {blob}\t{path}.subagents-entry" for path in nested)
        await git("update-index", "-z", "--index-info", stdin=joined(entries))
        entered |= nested
