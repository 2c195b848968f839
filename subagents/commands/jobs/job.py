"""What a job is, and finding the one that a command line means."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from coordinator import Host, Json, Transcript, UsageError, custom_data
from coordinator.modes.background.records import claim
from coordinator.text import one_line
from subagents.commands.jobs.continuing import require_extensions, sessions_of
from subagents.items.templates import Item, text_of
from subagents.state.entries import ANCHOR, last_data

PROGRAM = "subagents run"
START_FIELDS = ("task", "agent", "runner", "readonly", "isolation", "schema", "branch")
FIXED = (*START_FIELDS, "provider", "tools", "exclude_tools", "no_tools", "no_builtin_tools")
CHANGEABLE = ("model", "thinking", "check", "protect", "escalate")
_RECORD = "subagents.job"


@dataclass(frozen=True, slots=True)
class Job:
    """Its output file is its identity."""

    out: Path
    items: list[Item]
    fixed: Json
    """The task and the options that make its children what they are, by the names in `FIXED`."""
    merge: bool = False
    extensions: Sequence[str] = ()
    """The paths given with `-e`."""
    session: Path | None = None
    """None until it has begun."""
    changes: Json = field(default_factory=dict)
    """What this command gives of `CHANGEABLE`. The batch keeps it."""
    merge_check: str | None = None
    max_active: int | None = None

    def save(self, transcript: Transcript) -> None:
        """At first it reaches the file in one write with the anchor, which holds the items."""
        data = {"out": str(self.out), "fixed": self.fixed, "merge": self.merge}
        data |= {"mergeCheck": self.merge_check, "maxActive": self.max_active}
        transcript.append_custom(_RECORD, data | {"extensions": self.extensions}, lazy=True)

    def check_same(self, items: list[Item], fixed: Json, extensions: Sequence[str]) -> None:
        """Refuse a continuation that asks for something else than the job does."""
        cure = "or give another --out to start a new job"
        for key, value in fixed.items():
            if value != (before := self.fixed.get(key)):
                flag = "the task" if key == "task" else f"--{key.replace('_', '-')}"
                was = "not given" if before is None else repr(one_line(str(before), 100))
                raise UsageError(
                    f"-c cannot change {flag}, which for {self.out} was {was}; leave it out, {cure}"
                )
        require_extensions(f"The job for {self.out}", self.extensions, extensions)
        # Fewer are fine: a search for what is left to do finds less each time.
        if added := Counter(map(text_of, items)) - Counter(map(text_of, self.items)):
            first = one_line(next(iter(added)), 100)
            raise UsageError(
                f"-c cannot add items, such as {first!r}, to the job for {self.out}; "
                f"leave --items out, {cure}"
            )


def find_job(host: Host, out: Path | None, task: str | None) -> Job | None:
    """This folder's newest job with this output; if none is named, with this task, or any."""
    for path in sessions_of(host, PROGRAM):
        job = load_job(path)
        if job and (job.out == out if out else task in (None, job.fixed["task"])):
            return job
    return None


@contextmanager
def claim_output(host: Host, out: Path) -> Iterator[None]:
    """The file itself cannot be locked, since it is replaced as the job goes on."""
    lock = host.home / "jobs" / f"{hashlib.sha256(os.fsencode(out)).hexdigest()[:32]}.out"
    refusal = f"Another process is running a job that writes {out}; see `subagents jobs`"
    with ExitStack() as stack:
        with suppress(OSError):  # a job also runs with a read-only home
            stack.enter_context(claim(lock, refusal))
        yield


def load_job(path: Path) -> Job | None:
    entries = Transcript.load(path).entries
    record = last_data(entries, _RECORD)
    anchor = next(filter(None, (custom_data(entry, ANCHOR) for entry in entries)), None)
    if not record or not anchor:
        return None
    items = [member["item"] for member in anchor["members"]]
    extensions = record.get("extensions", ())
    job = Job(Path(record["out"]), items, record["fixed"], record["merge"], extensions, path)
    return replace(job, merge_check=record.get("mergeCheck"), max_active=record.get("maxActive"))
