"""Scans a folder before and after tool calls, and journals what changed during them.

Each scan is called a *look*. Calls that are waiting for a look share the next one.

A change made while no call runs belongs to the user. A change that another session is known to have
made belongs to that session.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import anyio

from coordinator.errors import CoordinatorError, SessionError, describe
from coordinator.tools.machine import Machine
from coordinator.tools.workspace import Confinement
from coordinator.transcript.messages import Json
from coordinator.undo.crash_notes import CrashNotes
from coordinator.undo.guard import Guard, Observed
from coordinator.undo.journal import PromptChanges
from coordinator.undo.other_authors import OtherAuthors
from coordinator.undo.own_files import OwnFiles
from coordinator.undo.restoring import Restored, Restorer
from coordinator.undo.scanner import Scanner
from coordinator.undo.storage import (
    CheckpointStorage,
    prune_daily,
    read_state,
    write_state,
)
from coordinator.undo.walker import TooLarge
from coordinator.vcs.authors import UNDER_WAY, AuthorLog
from coordinator.vcs.changes import UNSAVED, Change
from coordinator.vcs.git import Git
from coordinator.vcs.git_position import GitPosition, git_position, moves
from coordinator.vcs.writer import Receipt, lock_files

_REST = 4
"""When several agents work, pause after each walk for this many times as long as it took."""


@dataclass(slots=True, eq=False)
class WatchedCall:
    """One call that may change files."""

    session: str
    prompt: str
    agent: str
    paths: frozenset[str]
    """The files that the call says it will change."""
    anywhere: bool
    """It may change other files too."""
    covers: Sequence[str] = ()
    """For a merge or its undo: the names of its ledger entries."""
    changed: dict[str, bool] = field(default_factory=dict)
    """The files that changed while it ran; True where another agent may have done it."""


class Recorder:
    def __init__(
        self,
        machine: Machine,
        home: Path,
        top: Path,
        own: OwnFiles,
        warn: Callable[[str], None],
        *,
        keep: bool,
        refusal: str = "",
    ) -> None:
        """With a `refusal`, the folder is never walked."""
        self.top = top
        self.storage = CheckpointStorage.of(machine, home, top, keep=keep)
        self._machine = machine
        self._home = home
        self._new_scanner = partial(Scanner, top, home, own, self.storage.store)
        self._warn = cache(warn)
        self._refusal = refusal
        self._scanner: Scanner | None = None
        self._authors = AuthorLog(home, top)
        self._others = OtherAuthors(self._authors, self.storage.store, self._authors.end())
        self._claimed: dict[WatchedCall, list[Change]] = {}
        """The files that each running `write` or `edit` has claimed in the log of authors."""
        self._turn = anyio.Lock()
        self._running: dict[WatchedCall, None] = {}
        self._waiting: dict[WatchedCall, None] = {}
        """The calls that wait for a look.

        After that look, running calls end and new calls begin.
        """
        self._sessions: set[str] = set()
        self._positions: dict[tuple[str, str], GitPosition] = {}
        """By session and prompt."""
        self._guard = Guard(top, home, own, self.storage, warn)
        self._crash_notes = CrashNotes(
            top, self.storage, self._authors, self._guard, self._new_scanner
        )
        self._index: object = None
        self._last_walk: tuple[float, set[str]] = 0, set()

    async def begin(self, watch: WatchedCall) -> None:
        step = watch.session, watch.prompt
        if step not in self._positions:
            self._positions[step] = git_position(self.top)
            self._guard.start_prompt()
        commands = (other for other in self._running if other.anywhere)
        if not watch.paths and any(other.session == watch.session for other in commands):
            self._running[watch] = None
        else:
            await self._wait_for_look(watch)
        self._claim(watch)

    async def end(self, watch: WatchedCall) -> None:
        if watch in self._running:
            try:
                with anyio.CancelScope(shield=True):
                    await self._wait_for_look(watch)
            finally:
                self._running.pop(watch, None)
                self._end_claim(watch)

    def _claim(self, watch: WatchedCall) -> None:
        """Tell other sessions which files a call will write. For a merge, the writer does."""
        if self._scanner and watch in self._running and watch.paths and not watch.covers:
            claims = [Change(path, self._scanner.version(path), UNDER_WAY) for path in watch.paths]
            self._claimed[watch] = claims
            self._authors.note(watch.session, claims)

    def _end_claim(self, watch: WatchedCall) -> None:
        claims = self._claimed.pop(watch, [])
        if self._scanner:
            written = [claim._replace(new=self._scanner.version(claim.path)) for claim in claims]
            self._authors.note(watch.session, written)

    async def step(
        self,
        session: str,
        receipts_for: Callable[[PromptChanges, frozenset[str]], Sequence[Receipt]],
        *,
        back: bool,
    ) -> tuple[str, Restored] | None:
        """Undo or redo one prompt's changes. Returns that prompt, and what became of them.

        `receipts_for` is given those changes and the paths that will be skipped.
        """
        runner = self._machine.workspace(self.storage.folder, self.storage.folder)
        # A merge takes the two locks in this order too.
        async with lock_files(self._home, self.top, runner, self._warn) as writer, self._turn:
            if self._running:
                raise SessionError("A tool is changing files; wait for it, or stop it first")
            await self._open(session)
            journal = self.storage.journal(session)
            done, undone = journal.steps()
            steps = done if back else undone
            if not steps:
                return None
            step = steps[-1]
            restorer = Restorer(self._home, self.top, self.storage, writer, session)
            with anyio.CancelScope(shield=True):
                result = await restorer.restore(step, partial(receipts_for, step), back=back)
                # A file that can never be written must not bar the way to earlier prompts.
                result.finished = not result.failed or journal.fails_again(result.failed)
                if result.finished:
                    journal.mark(undone=back)
            if back:
                result.interleaved = sorted(step.interleaved.intersection(result.written))
                result.git = moves(step.git, git_position(self.top)) if step.git else []
            return step.prompt, result

    async def steps(self, session: str) -> list[PromptChanges]:
        """Each prompt's changes that can be undone, oldest first."""
        if not self.storage.folder.exists():
            return []
        async with self._turn:
            await self._open(session)
            return self.storage.journal(session).steps()[0]

    def close(self) -> None:
        self._crash_notes.close()
        if self._scanner:
            self._scanner.close()
            with suppress(OSError):
                self._guard.close()
            with suppress(OSError):
                # A refusal may come from old rules, so the next start reads them afresh.
                write_state(self.storage.last_scan, {} if self._refusal else self._scanner.state())
            self.storage.close()

    async def _wait_for_look(self, watch: WatchedCall) -> None:
        self._waiting[watch] = None
        try:
            async with self._turn:
                if watch in self._waiting:
                    await self._rest()
                    await self._serve(list(self._waiting))
        finally:
            self._waiting.pop(watch, None)

    async def _rest(self) -> None:
        ended, agents = self._last_walk
        walkers = {watch.agent for watch in self._waiting if watch.anywhere}
        if self._scanner and walkers and len(walkers | agents) > 1:
            pause = ended + min(_REST * self._scanner.cost, 1) - time.monotonic()
            await anyio.sleep(max(pause, 0))

    async def _serve(self, served: list[WatchedCall]) -> None:
        changes = None
        try:
            for session in {watch.session for watch in served}:
                scanner = await self._open(session)
            self._others.before_look()
            changes, looked_at = await self._look(scanner, served)
            self._others.after_look()
            with anyio.CancelScope(shield=True):
                found = Observed(changes)
                if looked_at is None:
                    found = await self._guard_the_rest(scanner, changes)
                await self._record(found, served)
            self._others.forget_seen(looked_at)
        except (OSError, CoordinatorError) as error:
            self._warn(f"No undo for the next changes in {self.top}: {describe(error)}")
        for watch in served:
            if watch in self._running:
                del self._running[watch]
            elif watch in self._waiting and changes is not None:
                self._running[watch] = None
            self._waiting.pop(watch, None)
        with suppress(OSError):
            self._save_crash_notes()

    async def _open(self, session: str) -> Scanner:
        if not self._scanner:
            with suppress(OSError, CoordinatorError):  # old checkpoints must not stop new ones
                await prune_daily(self._machine, self._home)
            await self.storage.open()
            saved = read_state(self.storage.last_scan)
            # Files that have no saved content are named afresh, so that they match their backups.
            known = saved.get("files", {}).items()
            saved["files"] = {path: file for path, file in known if file[-1][:1] != UNSAVED}
            self._scanner = self._new_scanner(saved)
        if session not in self._sessions:
            await self._crash_notes.recover(session)
            self._sessions.add(session)
        return self._scanner

    async def _look(
        self, scanner: Scanner, served: list[WatchedCall]
    ) -> tuple[list[Change], set[str] | None]:
        """What has changed, and the paths that it looked at, or None for all of them."""
        paths = {path for watch in (*served, *self._running) for path in watch.paths}
        walkers = {watch.agent for watch in served if watch.anywhere}
        if not walkers:
            return await scanner.look(paths), paths
        if not self._refusal:
            by_user = not self._has_running_command()
            try:
                if by_user:
                    await self._read_tracked(scanner)
                return await scanner.scan(paths, by_user=by_user), None
            except TooLarge as error:
                self._refusal = str(error)
            finally:
                self._last_walk = time.monotonic(), walkers
        self._warn(
            f"No undo for commands in {self.top}: {self._refusal}. Start in a project's folder, or "
            "list its large folders in .gitignore. Changes by the write and edit tools can still "
            "be undone."
        )
        # The command that took the folder past a limit may have done harm as well.
        return await scanner.look(paths | scanner.known.keys()), None

    def _has_running_command(self) -> bool:
        return any(watch.anywhere for watch in self._running)

    async def _guard_the_rest(self, scanner: Scanner, changes: list[Change]) -> Observed:
        """Add what happened to git's own files and to ignored data."""
        try:
            return await self._guard.look(scanner, changes, by_user=not self._has_running_command())
        except (OSError, CoordinatorError) as error:  # the other files still need their undo
            self._warn(f"No undo for .git and ignored data in {self.top}: {describe(error)}")
            return Observed(changes)

    async def _read_tracked(self, scanner: Scanner) -> None:
        for name in (".git/index", ".git"):
            if os.path.isfile(self.top / name):
                break
        else:
            return
        index = os.stat(self.top / name).st_mtime_ns
        if index == self._index:
            return
        # Its configuration can name programs, and an agent may have changed it.
        confinement = Confinement(readonly=True)
        reader = self._machine.workspace(self.top, self.storage.folder / "scratch", confinement)
        places = {"GIT_DIR": str(self.top / ".git"), "GIT_WORK_TREE": str(self.top)}
        try:
            with suppress(CoordinatorError):  # a broken repository's files still need their undo
                git = Git(reader, self.top, places, {"core.fsmonitor": "false"})
                scanner.walker.set_tracked(await git.paths("ls-files", "-z"))
        finally:
            await reader.close()
        self._index = index

    async def _record(self, found: Observed, served: list[WatchedCall]) -> None:
        """Journal each change for the calls that named its file, or else for the commands."""
        commands = [watch for watch in self._running if watch.anywhere]
        named = defaultdict(list)
        for watch in self._running:
            for path in watch.paths:
                named[path].append(watch)

        for session in {watch.session for watch in self._running}:
            made, by_file_tools, prompt = [], [], ""
            own_commands = [watch for watch in commands if watch.session == session]
            damage = found.damage if own_commands else None
            if damage:
                prompt = own_commands[-1].prompt
            for change in await self._others.own_part(session, found.changes):
                suspects = named.get(change.path, commands)
                own = [watch for watch in suspects if watch.session == session]
                if own:
                    made.append(change)
                    prompt = own[-1].prompt
                    if change.path in named and not own[-1].covers:
                        by_file_tools.append(change.path)
                if not change.is_folder:
                    shared = len({watch.agent for watch in suspects}) > 1
                    for watch in own:
                        watch.changed[change.path] = shared and watch.changed.get(change.path, True)
            ending = [w for w in served if w.session == session and w in self._running and w.covers]
            covers = [name for watch in ending for name in watch.covers]
            if made or covers or damage:
                prompt = prompt if made or damage else ending[-1].prompt
                journal, git = self.storage.journal(session), self._positions[session, prompt]
                await anyio.to_thread.run_sync(
                    journal.add, prompt, made, git, covers, by_file_tools, damage
                )

    def _save_crash_notes(self) -> None:
        """Save what the next process needs, in case this one is killed during a call."""
        by_session = defaultdict(list)
        for watch in self._running:
            by_session[watch.session].append(watch)
        notes = {session: self._crash_note(watches) for session, watches in by_session.items()}
        self._crash_notes.replace(notes)

    def _crash_note(self, watches: list[WatchedCall]) -> Json:
        """The files as they were before these running calls of one session."""
        assert self._scanner
        known = self._scanner.known
        anywhere = any(watch.anywhere for watch in watches)
        if anywhere:
            note = self._crash_notes.note_of(self._scanner)
            note["listings"] = self._guard.listings_file.name
            if self._refusal:
                note["paths"] = list(known)
        else:
            paths = [path for watch in watches for path in watch.paths]
            note = {"paths": paths, "files": {p: known[p] for p in paths if p in known}}
        note["prompt"] = watches[-1].prompt
        note["covers"] = [name for watch in watches for name in watch.covers]
        note["authors"] = self._others.position(full_look=anywhere)
        return note
