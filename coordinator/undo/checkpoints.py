"""The interface that sessions use to record calls that may change files, and to run `/undo`."""

import os
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from coordinator.errors import StorageError, describe
from coordinator.text import one_line
from coordinator.tools.machine import Machine
from coordinator.transcript.messages import text_of
from coordinator.transcript.store import Transcript
from coordinator.undo.own_files import OwnFiles
from coordinator.undo.wording import shown
from coordinator.vcs.write_journal import journal_path

if TYPE_CHECKING:
    from coordinator.undo.diffs import AgentsDiff
    from coordinator.undo.journal import PromptChanges
    from coordinator.undo.recorder import Recorder
    from coordinator.vcs.writer import Receipt

CHANGED = "coordinator.changed"
"""The type of the entry that lists the `files` that a call changed, and `overlapping` ones."""


class PlannedRestore(NamedTuple):
    """An `/undo` or `/redo` that is about to write. Paths are from the top of the repository."""

    back: bool
    """True for `/undo`, and False for `/redo`."""
    covers: Sequence[str]
    """The names that were given to `watch_write` during that prompt, oldest first."""
    restored: frozenset[str]
    skipped: frozenset[str]
    """The files that stay as they are, since they were edited later or have no saved copy."""


RestoreListener: TypeAlias = Callable[[PlannedRestore], Sequence["Receipt"]]
"""Called before a restore. Returns the lines to add to its own records.

Those lines are saved in the same step as the files.
"""


class UndoResult(NamedTuple):
    lines: list[str]
    """For the user and the model alike."""
    complete: bool


class Checkpoints:
    """Records and undoes changes for all the sessions of one host.

    In every method, `owner` is the transcript of a top-level session, never that of a child.
    """

    def __init__(
        self,
        machine: Machine,
        home: Path,
        user_home: Path,
        warn: Callable[[str], None],
        notify: Callable[[str], None],
        *,
        keep: bool,
    ) -> None:
        self._machine = machine
        self._home = home
        self._user_home = user_home
        self._warn = warn
        self._notify = notify
        self._keep = keep
        self.own_files = OwnFiles()
        self.on_restore: list[RestoreListener] = []
        self._recorders: dict[tuple[str, str], Recorder] = {}
        """By working folder and session."""

    def _recorder(self, cwd: str, session: str) -> "Recorder":
        if (cwd, session) not in self._recorders:
            from coordinator.undo.recorder import Recorder

            user_home = self._user_home
            top = self._top_for(Path(cwd).resolve(), session)
            refusal = "it holds your whole home folder" if user_home.is_relative_to(top) else ""
            same = (other for other in self._recorders.values() if other.top == top)
            self._recorders[cwd, session] = next(same, None) or Recorder(
                self._machine,
                self._home,
                top,
                self.own_files,
                self._warn,
                keep=self._keep,
                refusal=refusal,
            )
        return self._recorders[cwd, session]

    def _top_for(self, cwd: Path, session: str) -> Path:
        from coordinator.undo.coverage import covered_folder
        from coordinator.undo.storage import has_checkpoints

        top = covered_folder(cwd, self._user_home)
        # A command may have deleted the `.git` that marked the folder of the session's checkpoints.
        for folder in (top, cwd, *cwd.parents):
            if has_checkpoints(self._home, folder, session):
                return folder
        return top

    def watch(
        self, cwd: str, owner: Transcript, agent: Transcript, path: str | None = None
    ) -> AbstractAsyncContextManager[None]:
        """Record the changes made inside the block. With a `path`, only that file may change."""
        if path is None:
            return self._watch(cwd, owner, agent, None)
        if path.startswith("~/"):
            path = f"{self._user_home}{path[1:]}"
        real = os.path.realpath(os.path.join(cwd, path.replace("\0", "")))
        return self._watch(cwd, owner, agent, [real])

    def watch_write(
        self,
        cwd: str,
        owner: Transcript,
        agent: Transcript,
        files: Collection[Path],
        covers: Sequence[str],
    ) -> AbstractAsyncContextManager[None]:
        """Like `watch`, for a block in which the writer changes exactly these `files`.

        The checkpoint keeps the names in `covers`. `on_restore` gets them when it is undone.
        """
        return self._watch(cwd, owner, agent, [str(file) for file in files], covers)

    @asynccontextmanager
    async def _watch(
        self,
        cwd: str,
        owner: Transcript,
        agent: Transcript,
        files: Collection[str] | None,
        covers: Sequence[str] = (),
    ) -> AsyncIterator[None]:
        """Record the changes to `files`, which are absolute paths with no links.

        None means any file.
        """
        from coordinator.undo.recorder import WatchedCall
        from coordinator.vcs.paths import with_parents
        from coordinator.vcs.spelling import Spelling

        recorder = self._recorder(cwd, owner.id)
        self.own_files.add_session(owner.path)
        prefix = os.path.join(recorder.top, "")
        inside = [file.removeprefix(prefix) for file in files or () if file.startswith(prefix)]
        # Where names ignore case, a write to `readme.md` changes `README.md`.
        inside += list(map(Spelling(recorder.top).on_disk, inside))
        paths = frozenset(with_parents(inside))
        # Only a walk learns that new ignore rules are not the user's.
        anywhere = files is None or any(path.endswith(".gitignore") for path in paths)
        watch = WatchedCall(owner.id, _last_prompt(owner), agent.id, paths, anywhere, covers)
        try:
            await recorder.begin(watch)
            yield
        finally:
            await recorder.end(watch)
            # Without its session, the command that removed it could not be undone.
            owner.rewrite_if_removed()
            agent.rewrite_if_removed()
            # A `write` or an `edit` names its file in the transcript already, and a report names
            # those of a merge by the foreground agent.
            if watch.changed and (files is None or (covers and agent is not owner)):
                _note_changed_files(agent, watch.changed, recorder.top, os.path.realpath(cwd))

    async def finish_cut_off_write(self, cwd: Path) -> None:
        """Finish a merge or an undo around `cwd` that a crash cut off, before anything sees it."""
        cwd = cwd.resolve()
        for top in (cwd, *cwd.parents):
            journal = journal_path(self._home, top)
            if journal.exists():
                from coordinator.vcs.writer import lock_files

                runner = self._machine.workspace(journal.parent, journal.parent)
                async with lock_files(self._home, top, runner, self._notify):
                    pass

    async def steps_since(self, cwd: str, owner: Transcript, entry_id: str) -> int:
        """How many times `undo` must run for the files to be as they were before that entry."""
        earlier = {entry["id"] for entry in owner.path_to(entry_id)[:-1]} | {""}
        self.own_files.add_session(owner.path)
        steps = await self._recorder(cwd, owner.id).steps(owner.id)
        prompts = [step.prompt for step in reversed(steps)]
        return next((n for n, prompt in enumerate(prompts) if prompt in earlier), len(prompts))

    async def diff(self, cwd: str, owner: Transcript, *, only_last: bool) -> "AgentsDiff":
        """What agents have changed and `/undo` has not taken back."""
        from coordinator.undo.diffs import AgentsDiff, diff_of

        recorder = self._recorder(cwd, owner.id)
        self.own_files.add_session(owner.path)
        steps = await recorder.steps(owner.id)
        if not steps:
            return AgentsDiff()
        return await diff_of(steps[-1:] if only_last else steps, recorder.storage.store)

    async def step(self, cwd: str, owner: Transcript, *, back: bool) -> UndoResult | None:
        """Undo or redo the changes of one prompt. None if there are none."""
        from coordinator.undo.restoring import outcome_lines

        recorder = self._recorder(cwd, owner.id)
        self.own_files.add_session(owner.path)
        if not recorder.storage.folder.exists():
            return None

        def receipts_for(step: "PromptChanges", skipped: frozenset[str]) -> list["Receipt"]:
            plan = PlannedRestore(back, step.covers, frozenset(step.changes) - skipped, skipped)
            return [receipt for listener in self.on_restore for receipt in listener(plan)]

        try:
            outcome = await recorder.step(owner.id, receipts_for, back=back)
        except OSError as error:
            raise StorageError(f"Cannot restore files: {describe(error)}") from error
        if not outcome:
            return None
        prompt, restored = outcome
        after = ""
        if (entry := owner.by_id.get(prompt)) and entry["message"]["role"] == "user":
            after = f' after "{one_line(text_of(entry["message"]["content"]), 60)}"'
        heading = f"{'Undid' if back else 'Redid'} what agents changed in {recorder.top}{after}."
        lines = outcome_lines(restored, recorder.top)
        return UndoResult([heading, *lines], restored.finished)

    async def prune(self, cwd: str | None, days: int | None, *, dry_run: bool) -> int:
        """Remove the checkpoints that are over the limits.

        `days` is a further age limit. It applies to the checkpoints of `cwd`, or to all if that is
        None.
        """
        from coordinator.undo.storage import prune_checkpoints

        top = None if days is None or cwd is None else self._top_for(Path(cwd).resolve(), "")
        return await prune_checkpoints(self._machine, self._home, top, days, dry_run=dry_run)

    def close(self) -> None:
        for recorder in set(self._recorders.values()):
            recorder.close()


def _note_changed_files(agent: Transcript, changed: dict[str, bool], top: Path, cwd: str) -> None:
    files = {
        shown(os.path.relpath(top / name, cwd)): shared for name, shared in sorted(changed.items())
    }
    overlapping = [name for name, shared in files.items() if shared]
    agent.append_custom(CHANGED, {"files": list(files), "overlapping": overlapping})


def _last_prompt(transcript: Transcript) -> str:
    for entry in reversed(transcript.branch):
        if entry["type"] == "message" and entry["message"]["role"] == "user":
            return str(entry["id"])
    return ""
