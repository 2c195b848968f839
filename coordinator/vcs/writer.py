"""The one writer of the user's files. Merges, `subagents undo` and `/undo` all go through it.

    async with lock_files(home, top, runner, notify) as writer:
        await writer.write_all(Write(session_id, store, changes))

Every write follows the same rules:

- A file is changed only if it still has the content that the change starts from.
- New contents are staged and synced first. Each file is then replaced in one step.
- A journal is saved before the first file changes. After a crash, whoever takes the lock next
  finishes the write.
- What was written, and for which session, goes into the log of `authors.py`.
- A caller that keeps its own record of the write passes that as a `Receipt`. The writer appends
  it, also after a crash, so the record and the files cannot disagree.
"""

import json
import os
import stat
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import anyio

from coordinator.disk import FolderLock, append_line, read_if_there, remove, save_file
from coordinator.errors import CoordinatorError, StorageError, describe
from coordinator.files import make_private_folder
from coordinator.text import counted
from coordinator.vcs.authors import UNDER_WAY, AuthorLog
from coordinator.vcs.changes import ABSENT, NOTHING, Change, Version
from coordinator.vcs.git import CommandRunner
from coordinator.vcs.paths import STAGE, look_at, version_at
from coordinator.vcs.placing import Placer, WriteResult
from coordinator.vcs.store import Store
from coordinator.vcs.write_journal import journal_path


class Receipt(NamedTuple):
    """A line for an append-only file in the home. After a crash it may be appended twice."""

    path: Path
    line: str
    needs_all: bool
    """If True, it is appended only if every change was written."""
    on_appended: Callable[[], None] | None = None


@dataclass(frozen=True, slots=True)
class Write:
    author: str
    """The ID of the session for which it is made."""
    store: Store
    """Holds the new contents."""
    changes: Sequence[Change]
    permissions: Mapping[str, int] = field(default_factory=dict)
    """Exact bits, by path. Any other file keeps its own, apart from the executable bit."""
    receipts: Sequence[Receipt] = ()
    what: str = "a merge"
    """What the user is told was finished, after a crash."""


class FilesMoved(CoordinatorError):
    """Files have changed since a write was planned, so nothing was written."""

    def __init__(self, *paths: str) -> None:
        super().__init__(f"{paths[0]} has changed meanwhile")
        self.paths = paths


class Writer(Protocol):
    """What `lock_files` yields. There is no other way to get one."""

    async def write_all(self, write: Write) -> None:
        """Make every change, or none: it raises `FilesMoved` or `OSError`.

        A `StorageError` means that every change was made, but a receipt could not be appended.
        """

    async def write_each(self, write: Write) -> WriteResult:
        """Make each change that can be made, and say what became of the others."""

    async def finish(self, write: Write) -> None:
        """Finish a write that a crash cut off, and say so. It is dropped if it never began."""


@asynccontextmanager
async def lock_files(
    home: Path, top: Path, runner: CommandRunner, notify: Callable[[str], None]
) -> AsyncIterator[Writer]:
    """Wait until no other task or process writes in `top`, and yield the writer for it."""
    folder = journal_path(home, top).parent
    make_private_folder(folder)
    lock = FolderLock(folder)
    await lock.acquire()
    try:
        writer = _Writer(home, top, notify)
        await writer.recover(runner)
        yield writer
    finally:
        lock.release()


def has_cut_off_write(home: Path, top: Path) -> bool:
    """Whether a write in `top` was cut off, or is under way. Taking the lock finishes it."""
    return journal_path(home, top).exists() or os.path.lexists(top / STAGE)


class _Comparison(NamedTuple):
    """How the files stand against the changes of a write."""

    due: list[Change]
    done: list[Change]
    edited: list[Change]
    seen: dict[str, os.stat_result]
    """What lay at the paths of `due`."""


class _Writer:
    def __init__(self, home: Path, top: Path, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._home = home
        self._top = top
        self._journal = journal_path(home, top)
        self._authors = AuthorLog(home, top)

    async def write_all(self, write: Write) -> None:
        files = await anyio.to_thread.run_sync(self._compare, write.changes)
        if files.edited:
            raise FilesMoved(*(change.path for change in files.edited))
        result = await self._write(write, files, all_or_nothing=True)
        if result.edited:
            raise FilesMoved(*(change.path for change in result.edited))
        for error in result.failed.values():
            raise error

    async def write_each(self, write: Write) -> WriteResult:
        files = await anyio.to_thread.run_sync(self._compare, write.changes)
        return await self._write(write, files, all_or_nothing=False)

    async def recover(self, runner: CommandRunner) -> None:
        remove(self._top / STAGE)
        saved = read_if_there(self._journal)
        if not saved:
            return
        try:
            write = self._from_journal(saved, runner)
        except (ValueError, LookupError, TypeError):
            self._notify(
                f"{self._journal} is damaged, so an interrupted merge or undo cannot be finished. "
                f"Check the files in {self._top}, and then run the merge or undo again"
            )
        else:
            await self.finish(write)
        self._journal.unlink(missing_ok=True)

    async def finish(self, write: Write) -> None:
        files = await anyio.to_thread.run_sync(self._compare, write.changes)
        # Its store is gone if it was the temporary one of a run with `--no-session`.
        if not files.done or not write.store.folder.exists():
            return
        result = await self._write(write, files, all_or_nothing=False)
        count = sum(not change.is_folder for change in write.changes)
        notice = f"Finished {write.what} of {counted(count, 'file')} that was cut off"
        if result.edited:
            notice += f", except for {len(result.edited):,} that changed since; repeat it for those"
        if result.failed:
            notice += f", but {len(result.failed):,} could not be written"
        self._notify(notice)

    def _compare(self, changes: Sequence[Change]) -> _Comparison:
        found = look_at(self._top, (change.path for change in changes))
        files = _Comparison([], [], [], {})
        for change in sorted(changes):
            info = found.get(change.path)
            present = NOTHING
            if info:
                present = version_at(self._top / change.path, info, change.hashing)
            if _is_expected(present, change):
                files.due.append(change)
                if info:
                    files.seen[change.path] = info
            elif _has_content_of(present, change.new):
                files.done.append(change)
            else:
                files.edited.append(change)
        return files

    async def _write(
        self, write: Write, files: _Comparison, *, all_or_nothing: bool
    ) -> WriteResult:
        result = WriteResult()
        if files.due:
            async with self._staged(write.store, files.due):
                placer = Placer(self._top, files.due, write.permissions, files.seen)
                await anyio.to_thread.run_sync(placer.prepare)
                with anyio.CancelScope(shield=True):
                    result = await self._place(write, files, placer, all_or_nothing)
        result.edited += files.edited
        with anyio.CancelScope(shield=True):
            if result.whole or not all_or_nothing:
                await self._append_receipts(write, whole=result.whole)
            self._journal.unlink(missing_ok=True)
        return result

    async def _place(
        self, write: Write, files: _Comparison, placer: Placer, all_or_nothing: bool
    ) -> WriteResult:
        planned = await anyio.to_thread.run_sync(self._as_logged, files)
        await anyio.to_thread.run_sync(save_file, self._journal, self._to_journal(write))
        self._authors.note(write.author, (c._replace(new=UNDER_WAY) for c in planned))
        # Nothing is awaited from the first file to the last, so no tool comes between them.
        result = placer.place(stop_at_first_problem=all_or_nothing)
        if all_or_nothing and not result.whole:
            placer.roll_back()
            result.written.clear()
        self._note_outcome(write.author, planned, result)
        await anyio.to_thread.run_sync(placer.sync_folders)
        return result

    @asynccontextmanager
    async def _staged(self, store: Store, changes: Sequence[Change]) -> AsyncIterator[None]:
        """The stage is on the user's file system, so that a rename puts each file in place."""
        stage = self._top / STAGE
        try:
            stage.mkdir(0o700)
            (stage / ".gitignore").write_text("*\n")
            await store.write_out((NOTHING if c.new.is_folder else c.new for c in changes), stage)
            yield
        finally:
            remove(stage)

    def _as_logged(self, files: _Comparison) -> list[Change]:
        """The changes with full modes and SHA-1 names, whichever store they come from."""
        logged = []
        for number, change in enumerate(files.due):
            path, staged = self._top / change.path, self._top / STAGE / str(number)
            old, new = NOTHING, change.new
            if change.path in files.seen:
                old = version_at(path, files.seen[change.path])
            if os.path.lexists(staged):
                new = version_at(staged, staged.lstat())
            logged.append(Change(change.path, old, new))
        return logged

    def _note_outcome(self, author: str, planned: list[Change], result: WriteResult) -> None:
        written = {change.path for change in result.written}
        outcome = (c if c.path in written else c._replace(new=c.old) for c in planned)
        self._authors.note(author, outcome)

    async def _append_receipts(self, write: Write, *, whole: bool) -> None:
        def append(receipt: Receipt) -> None:
            append_line(receipt.path, receipt.line.encode(), sync=True)

        for receipt in write.receipts:
            if whole or not receipt.needs_all:
                try:
                    await anyio.to_thread.run_sync(append, receipt)
                except OSError as error:  # the journal stays, so the next writer appends it
                    raise StorageError(
                        f"The files were changed, but that could not be noted in {receipt.path}: "
                        f"{describe(error)}. It is noted before the next merge or undo"
                    ) from error
                if receipt.on_appended:
                    receipt.on_appended()

    def _to_journal(self, write: Write) -> bytes:
        def in_home(path: Path) -> str:
            return str(path.relative_to(self._home))

        journal = {
            "author": write.author,
            "store": in_home(write.store.folder),
            "changes": write.changes,
            "permissions": write.permissions,
            "receipts": [
                (in_home(each.path), each.line, each.needs_all) for each in write.receipts
            ],
            "what": write.what,
        }
        return json.dumps(journal).encode()  # orjson would refuse a file name that is not UTF-8

    def _from_journal(self, saved: bytes, runner: CommandRunner) -> Write:
        journal = json.loads(saved)
        return Write(
            journal["author"],
            Store(runner, self._home / journal["store"], durable=True),
            [Change(path, Version(*old), Version(*new)) for path, old, new in journal["changes"]],
            journal["permissions"],
            [Receipt(self._home / path, *rest) for path, *rest in journal["receipts"]],
            journal["what"],
        )


def _is_expected(present: Version, change: Change) -> bool:
    if present.is_folder and change.adds:
        return True  # the same write may empty that folder; if not, placing the file fails
    return _has_content_of(present, change.old)


def _has_content_of(present: Version, version: Version) -> bool:
    same_kind = stat.S_IFMT(int(present.mode, 8)) == stat.S_IFMT(int(version.mode, 8))
    return same_kind and (version.mode == ABSENT or present.blob == version.blob)
