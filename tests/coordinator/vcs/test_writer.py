"""The writer of the user's files, on random trees of files, links and folders."""

import errno
import os
import random
import stat
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

import pytest

from coordinator.undo.storage import CheckpointStorage
from coordinator.vcs.changes import NOTHING, Change, Version
from coordinator.vcs.objects import blob_name
from coordinator.vcs.writer import FilesMoved, Receipt, Write, has_cut_off_write, lock_files

NAMES = ["a", "b", os.fsdecode(b"caf\xe9 \n")]
CONTENTS = [b"one", b"two\r\n\0", b""]
LINK_TARGETS = [b"a", b"..", b"nowhere"]


class Node(NamedTuple):
    mode: int
    content: bytes = b""


def random_tree(rng, folder=""):
    tree = {}
    for name in NAMES:
        path = folder + name
        kind = rng.choice(["file", "file", "link", "folder", "folder", "nothing"])
        if kind == "file":
            mode = stat.S_IFREG | rng.choice([0o644, 0o755, 0o600, 0o400])
            tree[path] = Node(mode, rng.choice(CONTENTS))
        elif kind == "link":
            tree[path] = Node(stat.S_IFLNK | 0o777, rng.choice(LINK_TARGETS))
        elif kind == "folder":
            tree[path] = Node(stat.S_IFDIR | rng.choice([0o755, 0o700, 0o750]))
            if path.count("/") < 2:
                tree |= random_tree(rng, f"{path}/")
    return tree


def make_tree(top, tree):
    for name, node in tree.items():
        if stat.S_ISDIR(node.mode):
            (top / name).mkdir()
        elif stat.S_ISLNK(node.mode):
            (top / name).symlink_to(os.fsdecode(node.content))
        else:
            (top / name).write_bytes(node.content)
    for name, node in reversed(tree.items()):
        if not stat.S_ISLNK(node.mode):
            (top / name).chmod(stat.S_IMODE(node.mode))


def read_tree(top, folder=""):
    tree = {}
    for path in (top / folder).iterdir():
        name, mode = folder + path.name, path.lstat().st_mode
        if stat.S_ISLNK(mode):
            tree[name] = Node(stat.S_IFLNK | 0o777, os.readlink(os.fsencode(path)))
        elif stat.S_ISDIR(mode):
            tree |= {name: Node(mode)} | read_tree(top, f"{name}/")
        else:
            tree[name] = Node(mode, path.read_bytes())
    return tree


def version_of(node):
    if node is None:
        return NOTHING
    return Version(f"{node.mode:o}", "" if stat.S_ISDIR(node.mode) else blob_name(node.content))


class Folder:
    """The project's folder, with the writer that holds its lock."""

    def __init__(self, place, writer, store):
        self.place, self.writer, self.store = place, writer, store
        self.receipts = place.home / "receipts"
        self.receipts.touch()

    async def change(self, old, new):
        paths = [path for path in old | new if old.get(path) != new.get(path)]
        changes = [Change(p, version_of(old.get(p)), version_of(new.get(p))) for p in paths]
        permissions = {path: stat.S_IMODE(new[path].mode) for path in paths if path in new}
        receipt = Receipt(self.receipts, "written", needs_all=True)
        await self.writer.write_all(Write("session", self.store, changes, permissions, [receipt]))

    def check(self, tree, *, writes):
        assert read_tree(self.place.cwd) == tree
        assert self.receipts.read_text() == "written\n" * writes
        assert not has_cut_off_write(self.place.home, self.place.cwd)


@asynccontextmanager
async def folder_with(place, tree):
    make_tree(place.cwd, tree)
    async with place.host() as host:
        storage = CheckpointStorage.of(host.machine, place.home, place.cwd, keep=True)
        await storage.open()
        await storage.store.add([*CONTENTS, *LINK_TARGETS])
        runner = host.machine.workspace(storage.folder, storage.folder)
        try:
            async with lock_files(place.home, place.cwd, runner, pytest.fail) as writer:
                yield Folder(place, writer, storage.store)
        finally:
            storage.close()


@contextmanager
def failing_step(top, fatal_step):
    """Fail the nth call that adds, moves or removes a name in the project. Yields all calls."""
    steps = []

    def counting(function):
        def call(*arguments, **options):
            paths = [str(each) for each in arguments]
            if any(p.startswith(f"{top}/") and ".coordinator-stage" not in p for p in paths):
                steps.append(paths)
                if len(steps) == fatal_step:
                    raise OSError(errno.EIO, "Injected")
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace", "mkdir", "rmdir"):
            patch.setattr(os, name, counting(getattr(os, name)))
        yield steps


@pytest.mark.parametrize("seed", range(10))
async def test_a_write_is_made_whole_or_not_at_all_and_its_reverse_restores_the_tree(place, seed):
    rng = random.Random(seed)
    old, new = random_tree(rng), random_tree(rng)
    async with folder_with(place, old) as folder:
        with failing_step(place.cwd, None) as steps:
            await folder.change(old, new)
        folder.check(new, writes=1)
        await folder.change(new, old)
        folder.check(old, writes=2)
        for step in {1, rng.randint(1, len(steps)), rng.randint(1, len(steps)), len(steps)}:
            with failing_step(place.cwd, step), pytest.raises(OSError, match="Injected"):
                await folder.change(old, new)
            folder.check(old, writes=2)


@pytest.mark.parametrize("seed", range(10))
async def test_nothing_is_written_if_one_file_is_not_as_expected(place, seed):
    rng = random.Random(seed)
    old = random_tree(rng) | {"file": Node(stat.S_IFREG | 0o644, CONTENTS[0])}
    new = random_tree(rng)
    changing = [p for p, node in old.items() if stat.S_ISREG(node.mode) and new.get(p) != node]
    edited = rng.choice(changing)
    present = old | {edited: old[edited]._replace(content=b"the user's")}
    async with folder_with(place, present) as folder:
        with pytest.raises(FilesMoved) as caught:
            await folder.change(old, new)
        assert caught.value.paths == (edited,)
        folder.check(present, writes=0)
