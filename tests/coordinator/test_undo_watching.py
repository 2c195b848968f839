"""Looking only where the watcher points finds all that a walk of the whole folder finds."""

import mmap
import os
import random
import shutil
from contextlib import closing, suppress
from pathlib import Path

import pytest

from coordinator import watcher
from coordinator.disk import remove
from coordinator.undo import crash_notes, scanner, storage, walker
from coordinator.undo.listing import Lister
from coordinator.undo.own_files import OwnFiles
from coordinator.vcs.git import init_git_folder
from coordinator.vcs.paths import with_parents
from coordinator.vcs.store import Store
from tests.support.repositories import commit
from tests.support.undoing import state, user_of

NAMES = ["a", "b", "out", "a/a", "a/b", "a/out", "b/a", "a/a/a", "out/a", "out/a/b", "a/out/b"]
NAMES += ["__pycache__", "__pycache__/a", os.fsdecode(b"a/\xff\n")]
RULES = ["", "out/", "a/", "/b", "*\n!a/", "b"]


class Operations:
    """Random changes to a folder. Many of them fail, as a careless command's do."""

    def __init__(self, seed, root):
        self.rng = random.Random(seed)
        self.top, self.outside = root / "above/top", root / "outside"
        (self.top / ".git/info").mkdir(parents=True)
        self.outside.mkdir()

    def do_some(self):
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        for _ in range(self.rng.choice([0, 1, 1, 2, 6])):
            with suppress(OSError, ValueError):
                self.rng.choice([*kinds, *[self.op_write] * 5])(self.pick())

    def pick(self):
        return self.top / self.rng.choice(NAMES)

    def text(self):
        """Each has another size, since two writes within one tick can get the same time."""
        self.size = getattr(self, "size", 0) + 1
        return "x" * self.size

    def op_write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text())

    def op_make_folder(self, path):
        path.mkdir(parents=True)

    def op_remove(self, path):
        remove(path)

    def op_move(self, path):
        path.rename(self.pick())

    def op_move_out_and_write(self, path):
        remove(self.outside / "moved")
        path.rename(self.outside / "moved")
        (self.outside / "moved/b").write_text(self.text())

    def op_move_in(self, path):
        remove(path)
        (self.outside / "moved").rename(path)

    def op_chmod(self, path):
        path.chmod(self.rng.choice([0o700, 0o755, 0o750]))

    def op_symlink(self, path):
        remove(path)
        path.symlink_to(self.rng.choice([self.pick(), self.outside]))

    def op_hard_link(self, path):
        os.link(path, self.pick(), follow_symlinks=False)

    def op_write_through_a_link_outside(self, path):
        link = self.outside / "link"
        link.unlink(missing_ok=True)
        os.link(path, link, follow_symlinks=False)
        link.write_text(self.text())

    def op_truncate(self, path):
        os.truncate(path, len(self.text()))

    def op_mark(self, path):
        mark = path / self.rng.choice(["pyvenv.cfg", ".git"])
        remove(mark) if mark.exists() else mark.touch()

    def op_ignore(self, path):
        rules = self.rng.choice([".gitignore", "a/.gitignore", ".git/info/exclude"])
        (self.top / rules).write_text(f"{self.rng.choice(RULES)}\n#{self.text()}")

    def op_replace_the_top(self, path):
        if self.rng.random() < 0.3:
            folder = self.rng.choice([self.top, self.top.parent])
            old = folder.rename(self.outside / f"old{len(self.text())}")
            shutil.copytree(old, folder, symlinks=True)


def new_scanner(top, root):
    init_git_folder(root / "store", "sha1", shallow=b"")
    return scanner.Scanner(top, root / "home", OwnFiles(), QuickStore(root / "store"), {})


class QuickStore(Store):
    """Starts no process, and does not sync."""

    def __init__(self, folder):
        super().__init__(None, folder, durable=False)

    async def add(self, contents):
        for content in contents:
            await super().add([content])


def findings(scanner):
    versions = {path: scanner.version(path) for path in scanner.known}
    return versions, scanner.walker.entered, scanner.walker.left_out, scanner.large


@pytest.fixture
def listed(monkeypatch):
    """The folders that are read."""
    folders, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: folders.append(path) or scandir(path))
    return folders


@pytest.mark.parametrize("seed", range(3))
async def test_a_watched_scan_finds_what_a_whole_walk_finds(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(scanner, "LARGEST_IGNORED_FILE", 60)
    files = Operations(seed, tmp_path)
    rng, top = files.rng, files.top
    with (
        closing(new_scanner(top, tmp_path)) as watched,
        closing(new_scanner(top, tmp_path)) as whole,
    ):
        for _ in range(100):
            files.do_some()
            whole.close()
            by_user, chance = rng.random() < 0.5, rng.random()
            named = with_parents(rng.sample(NAMES, 1))
            if chance < 0.1:
                for each in (watched, whole):
                    each.walker.set_tracked(NAMES[int(chance * 100) :: 3])
            if chance > 0.9:
                assert sorted(await watched.look(named)) == sorted(await whole.look(named))
                continue
            expected = sorted(await whole.scan([], by_user=by_user))
            assert sorted(await watched.scan([], by_user=by_user)) == expected
            assert findings(watched) == findings(whole)


@pytest.mark.parametrize("seed", range(3))
def test_a_watched_listing_is_the_same_as_a_new_one(tmp_path, seed):
    files = Operations(seed, tmp_path)
    roots = [str(files.top / name) for name in ("a", "out")]
    with closing(Lister(lambda *_: False, 100)) as watched:
        for _ in range(100):
            files.do_some()
            with closing(Lister(lambda *_: False, 100)) as new:
                assert watched.list_all(roots) == new.list_all(roots)


async def test_a_command_reads_only_the_folders_that_changed(place, listed):
    commit(place, {f"src/{n}/f": "old" for n in range(20)} | {".gitignore": "data/\n"})
    place.write("data/rows", "mine")
    async with user_of(place) as user:
        for _ in range(2):  # making the backups' links counts as a change
            async with user.session.checkpoint():
                listed.clear()
        async with user.session.checkpoint():
            listed.clear()
            place.write("src/3/f", "new")
        async with user.session.checkpoint():
            with (place.cwd / "src/4/f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as view:
                view[:] = b"map"
        assert not listed
        assert "Restored: src/3/f, src/4/f" in await user.type("/undo")


@pytest.mark.parametrize("cause", ["overflow", "limit", "remote", "time", "failure", "link"])
async def test_nothing_is_missed_when_the_watcher_cannot_be_trusted(tmp_path, monkeypatch, cause):
    top = tmp_path / "top"
    top.mkdir()
    for name in "abcdefgh":
        (top / name).write_text("old")
    if cause == "limit":
        monkeypatch.setattr(watcher, "WATCH_LIMIT", tmp_path / "limit")
        watcher.WATCH_LIMIT.write_text("8")
    elif cause == "remote":
        monkeypatch.setattr(watcher, "LOCAL_FILE_SYSTEMS", ())
    elif cause == "time":
        monkeypatch.setattr(watcher, "TRUSTED_SECONDS", 0)
    with closing(new_scanner(top, tmp_path)) as watched, (top / "a").open("r+b") as file:
        await watched.scan([], by_user=True)
        if cause == "overflow":
            for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
                os.utime(top / "bc"[number % 2])
        elif cause == "link":
            top.symlink_to(top.rename(tmp_path / "moved"))
        if cause in ("limit", "remote", "time"):
            with mmap.mmap(file.fileno(), 0) as view:  # no event tells of this
                view[:] = b"new"
        else:
            (top / "a").write_text("new")
        if cause == "failure":
            with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
                patch.setattr(QuickStore, "add", lambda *_: 1 / 0)
                await watched.scan([], by_user=False)
        (change,) = await watched.scan([], by_user=False)
        assert change.path == "a" and not change.deletes


async def test_small_changes_add_up_to_the_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(walker, "MOST_FILES", 3)
    monkeypatch.setattr(scanner, "MOST_BYTES", 100)
    for names, size, limit in (("aaaaabcd", 20, "3 files"), ("aaaaabc", 40, "0 MB")):
        top = tmp_path / limit
        top.mkdir()
        with closing(new_scanner(top, tmp_path)) as watched:
            for name in names:
                await watched.scan([], by_user=False)
                (top / name).write_bytes(os.urandom(size))
            with pytest.raises(walker.TooLarge, match=limit):
                await watched.scan([], by_user=False)


@pytest.mark.parametrize("note_kind", ["differences", "new base", "whole", "lost base"])
async def test_a_note_has_the_files_as_they_were_before_its_command(place, monkeypatch, note_kind):
    if note_kind == "new base":
        monkeypatch.setattr(crash_notes, "MOST_DIFFERENCES", 1)
    for name in ("gone/a", "edited", "untouched"):
        place.write(name, "first")
    async with user_of(place) as user:
        await user.ask("rm -r gone; echo second > edited; mkdir new; echo second > new/a")
        before = state(place.cwd)
        await user.ask()
        async with user.session.checkpoint():
            remove(place.cwd / "new")
            place.write("edited", "third")
            shutil.copytree(place.home / "checkpoints", place.root / "at-the-crash")
    remove(place.home / "checkpoints")
    (place.root / "at-the-crash").rename(place.home / "checkpoints")
    (note,) = place.home.glob("checkpoints/*/*.json")
    assert "untouched" not in note.read_text()
    note.touch()
    if note_kind == "whole":  # as earlier releases saved it
        whole = storage.read_note(note)
        (note.parent / whole.pop("base")).unlink()
        storage.write_state(note, whole)
    elif note_kind == "lost base":
        next(note.parent.glob("*.scan")).write_text("")
    async with user_of(place, user.session.transcript.path) as user:
        await user.type("/undo")
    assert (place.cwd / "untouched").exists()
    assert (state(place.cwd) == before) == (note_kind != "lost base")
