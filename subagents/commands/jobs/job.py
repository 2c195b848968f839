"""The saved record of a job's command line, and how `-c` combines it with a new command line."""

import argparse
import hashlib
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from coordinator import UI, Host, Json, Transcript, UsageError, custom_data
from coordinator.modes.arguments import options_from
from coordinator.modes.background.records import claim
from coordinator.modes.spending import limit_spending
from coordinator.transcript.store import folder_of
from subagents.commands import host_for_folder
from subagents.items.templates import Item
from subagents.options import FOR_RETRY, By, set_by
from subagents.state.entries import ANCHOR, RESULTS, last_data
from subagents.tool.client import ProgramClient, with_subagent_tool

TOOL_FLAGS = ("tools", "exclude_tools", "no_builtin_tools")
"""The host's flags that choose the children's tools. `--no-tools` is saved as no `tools`."""
LOADING_FLAGS = ("no_mcp", "no_extensions", "no_approve")
"""The host's flags that keep code from being loaded. `-c` keeps them, and may add one."""
RETRY_FLAGS = set_by(By.CLI, FOR_RETRY)
_RECORD = "subagents.command"


@dataclass(frozen=True, slots=True)
class Job:
    """What the user has asked for: the job's first command, updated by each later `-c`."""

    flags: Json
    """The arguments that were given, by their names in argparse."""
    extensions: Sequence[str] = ()
    """The paths given with `-e`."""
    items: Sequence[Item] = ()
    session: Path | None = None
    """The job's session. None until the job has begun."""

    @classmethod
    def from_command(cls, args: argparse.Namespace, own_flags: Json) -> "Job":
        """Build a job from a command line.

        `own_flags` are the flags that only its kind of job has.
        """
        shared = {name: getattr(args, name) for name in (*TOOL_FLAGS, "max_active")}
        shared["no_mcp"] = args.no_mcp
        shared["no_extensions"] = args.no_extensions
        shared["no_approve"] = args.approve is False
        flags = {name: value for name, value in (shared | own_flags).items() if value}
        if args.no_tools or args.tools == []:
            flags["tools"] = []
        return cls(flags, [str(path) for path in args.extension])

    @property
    def out(self) -> Path | None:
        """The output file that the user named. A workflow has none."""
        return Path(self.flags["out"]) if "out" in self.flags else None

    @property
    def results(self) -> Path | None:
        """Where a `run` writes its lines: `out`, or else its session's folder once it has begun."""
        if self.out or not self.items or not self.session:
            return self.out
        return folder_of(self.session) / RESULTS

    @property
    def name(self) -> str:
        """What messages call this job."""
        if self.out:
            return f"job for {self.out}"
        return "job" if self.items else "workflow"

    @property
    def fix(self) -> str | None:
        """The command of a `subagents fix`."""
        return self.flags.get("fix")

    @property
    def merge_check(self) -> str | list[str] | None:
        return self.flags.get("merge_check")

    def continued_by(self, command: "Job") -> "Job":
        """The job after `-c`. It keeps each flag that `command` leaves out."""
        self.require_extensions(command.extensions)
        return replace(self, flags=self.flags | command.flags, extensions=command.extensions)

    def require_extensions(self, given: Sequence[object]) -> None:
        """Refuse to go on without the job's `-e`, since an extension may be a guard.

        The extension is not loaded unasked, because a child may have changed its file.
        """
        if self.extensions and not given:
            flags = shlex.join(word for path in self.extensions for word in ("-e", path))
            raise UsageError(f"The {self.name} was started with {flags}; add that to this command")

    def make_host(self, args: argparse.Namespace, ui: UI | None = None) -> Host:
        """A host for its children, which have no parent model."""
        names = (*TOOL_FLAGS, *LOADING_FLAGS)
        kept = {name: self.flags[name] for name in names if name in self.flags}
        if kept.get("no_approve") and args.approve is None:
            kept["approve"] = False
        options = options_from(argparse.Namespace(**(vars(args) | kept)), os.environ)
        return Host(with_subagent_tool(options), ui)

    async def open(self, host: Host, program: str = "") -> ProgramClient:
        """Open its session, or a new one if it has not begun."""
        client = ProgramClient(await host.open_session(self.session, program=program))
        limit_spending(host, client.team.session)
        if "max_active" in self.flags:
            client.team.service.set_max_active(self.flags["max_active"])
        return client

    def save(self, transcript: Transcript) -> None:
        """Add the job's record to its session.

        The first record is written together with the batch's anchor, which holds the items.
        The options that a retry may change are left out, since the batch itself keeps them.
        """
        record = {"flags": _without_retry_flags(self.flags), "extensions": self.extensions}
        transcript.append_custom(_RECORD, record, lazy=True)


def load_job(path: Path) -> Job | None:
    """Load a session's job. Returns None if the session was not started as a job."""
    return job_in(Transcript.load(path))


def job_in(transcript: Transcript) -> Job | None:
    entries = transcript.entries
    anchor = next(filter(None, (custom_data(entry, ANCHOR) for entry in entries)), None)
    record = last_data(entries, _RECORD)
    if old := last_data(entries, "subagents.job") or last_data(entries, "subagents.workflow_job"):
        record = record or _from_old_record(old)
    if not record or not anchor:
        return None
    items = [member["item"] for member in anchor.get("members", ())]
    return Job(record["flags"], record["extensions"], items, transcript.path)


def _from_old_record(old: Json) -> Json:
    """Up to release 0.2.0, a `run` and a workflow each had a record of its own."""
    flags = {name: old.get(name) for name in ("out", "merge", "file", "args")}
    flags |= {"merge_check": old.get("mergeCheck"), "max_active": old.get("maxActive")}
    flags = {name: value for name, value in (flags | old.get("fixed", {})).items() if value}
    if flags.pop("no_tools", False):
        flags["tools"] = []
    return {"flags": _without_retry_flags(flags), "extensions": old.get("extensions", ())}


def _without_retry_flags(flags: Json) -> Json:
    return {name: value for name, value in flags.items() if name not in RETRY_FLAGS}


class Silent(UI):
    """A UI that shows nothing, for a host that only looks for a job."""

    def notify(self, message: str, level: str = "info") -> None:
        pass


async def saved_jobs(args: argparse.Namespace, program: str) -> Iterator[Job]:
    """This folder's jobs of one kind, the newest first. Each is read only when it is reached."""
    # The job's own host depends on what is found here, and will give the same warnings.
    async with host_for_folder(args, Silent()) as host:
        summaries = host.directory.summaries()
        paths = [s.path for s in summaries if s.program == program and s.cwd == str(host.cwd)]
    return filter(None, map(load_job, paths))


@contextmanager
def claim_output(host: Host, out: Path) -> Iterator[None]:
    """Keep other jobs from using the same output file.

    The lock cannot be on the file itself, since the file is replaced as the job goes on.
    """
    lock = host.home / "jobs" / f"{hashlib.sha256(os.fsencode(out)).hexdigest()[:32]}.out"
    refusal = f"Another process is running a job that writes {out}; see `subagents jobs`"
    with ExitStack() as stack:
        with suppress(OSError):  # a job also runs with a read-only home
            stack.enter_context(claim(lock, refusal))
        yield
