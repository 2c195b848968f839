"""Looks at a folder before and after tool calls, and journals what changed during them.

What changes while no call runs is the user's. Calls that wait for a look share the next one.
"""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import anyio

from coordinator.errors import CoordinatorError, SessionError, describe
from coordinator.tools.machine import Machine
from coordinator.tools.workspace import Confinement
from coordinator.undo.git_position import GitPosition, git_position, moves
from coordinator.undo.own_files import OwnFiles
from coordinator.undo.restoring import Restored, restore
from coordinator.undo.scanner import Scanner, TooLarge, is_folder, look_at
from coordinator.undo.storage import (
    CheckpointStorage,
    prune_daily,
    read_state,
    write_state,
)
from coordinator.vcs.git import Git
from coordinator.vcs.store import Change

_HEARTBEAT = 0.25
_REST = 4
"""Among several agents, a walk is followed by a pause of this many times its cost."""


@dataclass(slots=True, eq=False)
class WatchedCall:
    """One call that may change files."""

    session: str
    prompt: str
    agent: str
    paths: frozenset[str]
    """What it says that it changes."""
    anywhere: bool
    """It may change other files too."""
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
        self._own = own
        self._warn = cache(warn)
        self._refusal = refusal
        self._scanner: Scanner | None = None
        self._turn = anyio.Lock()
        self._running: dict[WatchedCall, None] = {}
        self._waiting: dict[WatchedCall, None] = {}
        """Those that wait for a look: to end if they are running, and otherwise to begin."""
        self._sessions: set[str] = set()
        self._positions: dict[tuple[str, str], GitPosition] = {}
        """By session and prompt."""
        self._unfinished: set[Path] = set()
        self._heartbeat: asyncio.TimerHandle | None = None
        self._index: object = None
        self._last_walk: tuple[float, set[str]] = 0, set()

    async def begin(self, watch: WatchedCall) -> None:
        if (step := (watch.session, watch.prompt)) not in self._positions:
            self._positions[step] = git_position(self.top)
        commands = (other for other in self._running if other.anywhere)
        if not watch.paths and any(other.session == watch.session for other in commands):
            self._running[watch] = None
        else:
            await self._wait_for_look(watch)

    async def end(self, watch: WatchedCall) -> None:
        if watch in self._running:
            try:
                with anyio.CancelScope(shield=True):
                    await self._wait_for_look(watch)
            finally:
                self._running.pop(watch, None)

    async def step(self, session: str, *, back: bool) -> tuple[str, Restored] | None:
        """Undo or redo one prompt's changes. Returns that prompt, and what became of them."""
        async with self._turn:
            if self._running:
                raise SessionError("A tool is changing files; wait for it, or stop it first")
            scanner, journal = await self._open(session), self.storage.journal(session)
            if not (steps := journal.steps()[0 if back else 1]):
                return None
            step = steps[-1]
            changes = [
                Change(p, b, a) if back else Change(p, a, b) for p, a, b in step.changes.values()
            ]
            with anyio.CancelScope(shield=True):
                result = await restore(self.top, scanner, self.storage.store, changes)
                # A file that can never be written must not bar the way to earlier prompts.
                result.finished = not result.failed or journal.fails_again(result.failed)
                if result.finished:
                    journal.mark(undone=back)
            if back:
                result.interleaved = sorted(step.interleaved.intersection(result.written))
                result.git = moves(step.git, git_position(self.top)) if step.git else []
            return step.prompt, result

    async def prompts(self, session: str) -> list[str]:
        """Those whose changes can be undone, oldest first."""
        if not self.storage.folder.exists():
            return []
        async with self._turn:
            await self._open(session)
            return [step.prompt for step in self.storage.journal(session).steps()[0]]

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        if self._scanner:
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
            changes = await self._look(scanner, served)
            with anyio.CancelScope(shield=True):
                await self._record(changes)
        except (OSError, CoordinatorError) as error:
            self._warn(f"No undo for the next changes in {self.top}: {describe(error)}")
        for watch in served:
            if watch in self._running:
                del self._running[watch]
            elif watch in self._waiting and changes is not None:
                self._running[watch] = None
            self._waiting.pop(watch, None)
        with suppress(OSError):
            self._note_unfinished()

    async def _open(self, session: str) -> Scanner:
        if not self._scanner:
            with suppress(OSError, CoordinatorError):  # old checkpoints must not stop new ones
                await prune_daily(self._machine, self._home)
            await self.storage.open()
            saved = read_state(self.storage.last_scan)
            self._scanner = Scanner(self.top, self._home, self._own, self.storage.store, saved)
        if session not in self._sessions:
            await self._recover(session)
            self._sessions.add(session)
        return self._scanner

    async def _look(self, scanner: Scanner, served: list[WatchedCall]) -> list[Change]:
        paths = {path for watch in (*served, *self._running) for path in watch.paths}
        if not (walkers := {watch.agent for watch in served if watch.anywhere}):
            return await scanner.look(paths)
        if not self._refusal:
            by_user = all(not watch.anywhere for watch in self._running)
            try:
                if by_user:
                    await self._read_tracked(scanner)
                return await scanner.scan(paths, by_user=by_user)
            except TooLarge as error:
                self._refusal = str(error)
            finally:
                self._last_walk = time.monotonic(), walkers
        self._warn(
            f"No undo for commands in {self.top}: {self._refusal}. Start in a project's folder, "
            "or list its large folders in .gitignore. What write and edit change can be undone."
        )
        # The command that took the folder past a limit may have done harm as well.
        return await scanner.look(paths | scanner.known.keys())

    async def _read_tracked(self, scanner: Scanner) -> None:
        for name in (".git/index", ".git"):
            if os.path.isfile(self.top / name):
                break
        else:
            return
        if (index := os.stat(self.top / name).st_mtime_ns) == self._index:
            return
        # Its configuration can name programs, and an agent may have changed it.
        confinement = Confinement(readonly=True)
        reader = self._machine.workspace(self.top, self.storage.folder / "scratch", confinement)
        places = {"GIT_DIR": str(self.top / ".git"), "GIT_WORK_TREE": str(self.top)}
        try:
            with suppress(CoordinatorError):  # a broken repository's files still need their undo
                git = Git(reader, self.top, places, {"core.fsmonitor": "false"})
                scanner.set_tracked(await git.paths("ls-files", "-z"))
        finally:
            await reader.close()
        self._index = index

    async def _record(self, changes: list[Change]) -> None:
        commands = [watch for watch in self._running if watch.anywhere]
        named, steps = defaultdict(list), defaultdict(list)
        for watch in self._running:
            for path in watch.paths:
                named[path].append(watch)
        for change in changes:
            watches = named.get(change.path, commands)
            for step in {watch.session: watch.prompt for watch in watches}.items():
                steps[step].append(change)
            if not is_folder(change.old if change.deletes else change.new):
                shared = len({watch.agent for watch in watches}) > 1
                for watch in watches:
                    watch.changed[change.path] = shared and watch.changed.get(change.path, True)
        for (session, prompt), made in steps.items():
            journal, git = self.storage.journal(session), self._positions[session, prompt]
            await anyio.to_thread.run_sync(journal.add, prompt, made, git)

    def _note_unfinished(self) -> None:
        """Leave what the next process needs, should this one be killed during a call."""
        sessions, notes = defaultdict(list), set()
        for watch in self._running:
            sessions[watch.session].append(watch)
        for session, watches in sessions.items():
            assert self._scanner
            state, known = self._scanner.state(), self._scanner.known
            if all(not watch.anywhere for watch in watches):
                paths = [path for watch in watches for path in watch.paths]
                state = {"paths": paths, "files": {p: known[p] for p in paths if p in known}}
            elif self._refusal:
                state["paths"] = list(known)
            notes.add(note := self.storage.unfinished(session))
            write_state(note, state | {"prompt": watches[-1].prompt})
        for note in self._unfinished - notes:
            note.unlink(missing_ok=True)
        self._unfinished = notes
        if not self._heartbeat:
            self._beat()

    def _beat(self) -> None:
        """A note's time tells when its process died, and so which later edits are the user's."""
        self._heartbeat = None
        for note in self._unfinished:
            with suppress(OSError):
                os.utime(note)
        if self._unfinished:
            self._heartbeat = asyncio.get_running_loop().call_later(_HEARTBEAT, self._beat)

    async def _recover(self, session: str) -> None:
        note = self.storage.unfinished(session)
        if state := read_state(note):
            died = note.stat().st_mtime + 2 * _HEARTBEAT
            scanner, changes = (
                Scanner(self.top, self._home, self._own, self.storage.store, state),
                None,
            )
            if "paths" not in state:
                with suppress(TooLarge):
                    changes = await scanner.scan(list(scanner.known), by_user=False)
            if changes is None:
                changes = await scanner.look(state.get("paths") or list(scanner.known))
            present = look_at(str(self.top), (change.path for change in changes))
            later = {path for path, info in present.items() if info.st_ctime > died}
            if changes := [change for change in changes if change.path not in later]:
                self.storage.journal(session).add(state["prompt"], changes)
        note.unlink(missing_ok=True)
