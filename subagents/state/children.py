"""Children, batches and their runs. All of it can be rebuilt from the transcripts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, NotRequired, TypeAlias, TypedDict

from coordinator import Json, ThinkingLevel, Usage
from coordinator.session.loop import LimitKind
from coordinator.transcript.store import folder_of
from coordinator.transcript.usage import empty_usage
from subagents.checks.holds import Hold
from subagents.checks.outcome import CheckOutcome
from subagents.items.templates import Item, fill, task_for
from subagents.state.spec import Spec

Ending: TypeAlias = Literal["done", "failed", "stopped", "limited"]
Status: TypeAlias = Literal["queued", "running", "asking", "interrupted"] | Ending
EndReason: TypeAlias = (
    LimitKind
    | Literal[
        "check_failed",
        "check_unrunnable",
        "gave_up",
        "invalid_report",  # its answer does not match the schema
        "no_answer",
        "no_change",  # it had to change something, or to confirm that nothing needs to
        "secret_added",
        "hook_refused",  # the user's pre-commit or commit-msg hook
        "review_vetoed",
        "review_unclear",  # its reviewer neither approved nor vetoed
        "agent_error",  # its provider or its runner failed
        "host_error",  # something else failed, such as making its copy or saving its report
        "vetoed",  # an extension refused its start
        "dependency_not_done",
        "stopped",
        "not_started",  # its batch ended first
        "items_not_done",  # only for a batch
        "stopped_early",  # for a batch or workflow: all of its children would meet one failure
        "script_failed",  # only for a workflow
    ]
)
"""Why a run is not `done`. Logic reads this; the report's `error` is only for people and models."""
Author: TypeAlias = Literal["parent", "user"]
Delay: TypeAlias = Literal["dependency", "rate_limit", "outage", "retry", "check"]
MergeState: TypeAlias = Literal["none", "unmerged", "refused", "landed", "merged", "discarded"]
"""Two more kinds of work are unmerged: `refused` conflicted, or failed together with the rest of
the project, and `landed` is on a job's tip, which is not delivered yet."""
UNFINISHED = ("queued", "running", "asking")
_NO_USAGE = empty_usage()


class Limits(TypedDict, total=False):
    maxCost: float
    maxTurns: int
    timeout: float


class Note(TypedDict):
    """A message for a child."""

    id: str
    text: str
    by: Author


class Evidence(TypedDict, total=False):
    turns: int
    changed: list[str]
    overlapping: list[str]
    """Those of `changed` that may be the work of another agent, whose call ran meanwhile."""
    commands: int
    failed: list[str]
    leftFailing: list[str]
    """Those that failed and were their program's last use."""
    backgroundJobs: int
    """How many were still running at its answer, and were ended."""
    told: list[str]
    flags: list[str]
    diffstat: str
    keptIgnored: int
    """How many files that git ignores it wrote in its private copy. No merge brings them."""
    installedPackages: bool
    """It did so in its private copy."""


class Escalation(TypedDict):
    """A run's move to another model."""

    first: str
    """The model that failed."""
    model: str
    spent: float
    """What the child had cost until then."""


class Testing(NamedTuple):
    items: int
    since: float


class RunResult(NamedTuple):
    """How a run's work ended. With the evidence, it becomes the run's report."""

    status: Ending
    text: str = ""
    error: str = ""
    value: Any = None
    reason: EndReason | None = None
    """None only if the status is `done`."""
    needs_no_change: bool = False
    commit_message: str = ""


class Report(TypedDict):
    """The outcome of one run: the data of the entry that ends it in the child's file."""

    run: int
    status: Ending
    text: str
    """The final answer; empty if there is none."""
    reason: NotRequired[EndReason]
    """Missing if the run is done, and in the reports of releases up to 0.2."""
    error: NotRequired[str]
    earlier: NotRequired[str]
    """What the child wrote before, where the final answer is missing or leans on it."""
    value: NotRequired[Any]
    """The answer as JSON, for a child with a schema."""
    check: NotRequired[CheckOutcome]
    needsNoChange: NotRequired[bool]
    """The child changed nothing, and confirmed that this is right."""
    commitMessage: NotRequired[str]
    """As the user's commit-msg hook has accepted it. Missing if no such hook ran."""
    escalation: NotRequired[Escalation]
    reviewCost: NotRequired[float]
    """The part of `usage` that its reviews cost, in US dollars."""
    evidence: Evidence
    usage: Usage
    """Of the child's whole life so far, its own children included."""
    started: float
    ended: float
    pending: NotRequired[list[str]]
    """The IDs of messages that came too late for this run."""


@dataclass(slots=True, eq=False)
class Run:
    """One task of a child or a batch. Only the roster changes it."""

    subagent: "Child | Batch"
    number: int
    template: str
    """Its task. The members of a batch share one, and their items are not yet filled in."""
    anchor: str
    """The ID of the owner's entry that began it."""
    by: Author = "parent"
    reply_id: str | None = None
    limits: Limits = field(default_factory=Limits)
    spent_before: float = 0.0
    batch_run: "Run | None" = None
    """The batch's run that began it, and whose report stands for this one's."""
    has_item: bool = False
    only_resumes: bool = False
    """It was given no new task, so its `template` just tells the child to go on."""
    status: Status = "interrupted"
    reason: EndReason | None = None
    """From its report."""
    on_branch: bool = True
    delivered: bool = False
    started: float | None = None
    ended: float | None = None
    activity: str = ""
    """What it is doing, in words for a person."""
    delay: Delay | None = None
    """What holds it up, if anything."""
    question: str | None = None
    question_shown: bool = False
    check: CheckOutcome | None = None
    """Its latest. While the run is unfinished, a failure is one that the child is mending."""
    needs_no_change: bool = False
    """From its report."""
    left_in_copy: bool = False
    """It wrote ignored files or installed packages in its private copy."""
    left_failing: Sequence[str] = ()
    """The commands that it left failing, unless a check has passed since."""
    unsaved: Report | None = None
    """Its report, only if the child has no file, or that could not take it."""

    @property
    def task(self) -> str:
        return self._filled(self.template)

    @property
    def task_start(self) -> str:
        """For a line about it. This costs little however long the task is."""
        return self._filled(self.template[:2000])[:200]

    def take_outcome(self, report: Report) -> None:
        self.reason = report.get("reason")
        self.check = report.get("check")
        self.left_in_copy = bool(report["evidence"].keys() & {"keptIgnored", "installedPackages"})
        self.needs_no_change = report.get("needsNoChange", False)
        if not self.check or self.check["status"] != "passed":
            self.left_failing = report["evidence"].get("leftFailing", ())

    def _filled(self, template: str) -> str:
        if not (self.has_item and isinstance(child := self.subagent, Child)):
            return template
        # A later run's task is a message, and gets no item added.
        return (task_for if self.number == 1 else fill)(template, child.whole_item or "")

    @property
    def ending_check(self) -> CheckOutcome | None:
        """The check that made it fail. A run can also fail otherwise, after a check has failed."""
        return self.check if self.reason in ("check_failed", "check_unrunnable") else None

    @property
    def unfinished(self) -> bool:
        return self.status in UNFINISHED

    @property
    def settled(self) -> bool:
        return not self.unfinished and self.status != "interrupted"

    @property
    def unread(self) -> bool:
        return self.settled and self.on_branch and not self.delivered and not self.batch_run


@dataclass(slots=True, eq=False)
class _Identity:
    """What a child and a batch both have: an ID, a file, runs and a cost."""

    id: str
    short_id: str
    spec: Spec
    owner_folder: Path
    name: str | None = None
    runs: list[Run] = field(default_factory=list)
    charged: Usage | None = None
    """None until its first request, since most items of a large batch only wait."""
    unvetted: Json | None = None
    """The arguments of its start, while the guards are still to see them."""
    escalation: Escalation | None = None
    testing: Testing | None = None
    """The group of its work that the merge queue is dealing with."""
    review_cost: float = 0.0
    """The part of a child's cost that its reviews took."""

    @property
    def run(self) -> Run:
        """The latest one."""
        return self.runs[-1]

    @property
    def status(self) -> Status:
        return self.run.status

    @property
    def task(self) -> str:
        return self.runs[0].task

    @property
    def begun(self) -> bool:
        return any(run.started for run in self.runs)

    @property
    def path(self) -> Path:
        return self.owner_folder / f"{self.id}.jsonl"

    @property
    def usage(self) -> Usage:
        return self.charged or _NO_USAGE

    @property
    def label(self) -> str:
        return self.name or self.short_id

    @property
    def model(self) -> str:
        """Its spec's, or the one that it was escalated to from that."""
        own = f"{self.spec.provider}/{self.spec.model}"
        moved = self.escalation
        return moved["model"] if moved and moved["first"] == own else own

    @property
    def checked(self) -> bool:
        """Its work counts only once the host has judged it."""
        return bool(self.spec.check or self.spec.protect or self.spec.review)

    @property
    def thinking(self) -> ThinkingLevel:
        escalated = self.escalation and self.model == self.spec.escalate
        return (self.spec.escalate_thinking if escalated else None) or self.spec.thinking

    @property
    def cost(self) -> float:
        """In US dollars, over all runs."""
        return self.usage["cost"]["total"]

    @property
    def folder(self) -> Path:
        return folder_of(self.path)

    def elapsed(self, now: float) -> float:
        """Seconds at work, over all runs."""
        ends = ((run.started, now if run.unfinished else run.ended) for run in self.runs)
        return sum(end - start for start, end in ends if start and end)


@dataclass(slots=True, eq=False)
class Child(_Identity):
    """An agent with a session of its own."""

    inbox: list[Note] = field(default_factory=list)
    batch: "Batch | None" = None
    item: str | None = None
    """What `{item}` stands for."""
    record: Json | None = None
    """Its item, if that has fields."""
    location: str = ""
    """Where its tools act, if not in its owner's folder."""
    merge: MergeState = "none"
    """What the ledger says of the changes in its private copy."""
    holds: Sequence[Hold] = ()
    """Why its work waits for a person, from the ledger."""

    @property
    def reviews_path(self) -> Path:
        return self.folder / "reviews.jsonl"

    @property
    def whole_item(self) -> Item | None:
        return self.record or self.item

    @property
    def check_command(self) -> str | None:
        """The command that checks its work, with its item filled in."""
        from subagents.checks.quoting import command_for

        template, item = self.spec.check, self.whole_item
        return command_for(template, item) if template else None

    @property
    def unmerged(self) -> bool:
        """It has ended, and left changes that wait for a merge or a discard."""
        return self.run.settled and self.merge in ("unmerged", "refused", "landed")


@dataclass(slots=True, eq=False)
class Batch(_Identity):
    """One child for each item, under one ID and with one report. It calls no model itself."""

    members: list[Child] = field(default_factory=list)


class Script(TypedDict):
    text: str
    args: list[str]


@dataclass(slots=True, eq=False)
class Workflow(Batch):
    """A batch whose members a script adds as it goes."""

    script: Script = field(default_factory=lambda: Script(text="", args=[]))
    calls: dict[str, Child] = field(default_factory=dict)
    """Each member, by the key of the script's call that started it."""
    progress: list[str] = field(default_factory=list)
    """The last lines that the script has written in this process."""


Subagent: TypeAlias = Child | Batch
"""What an ID or a name refers to."""


def children_of(subagent: Subagent) -> Sequence[Child]:
    """Those that do its work: a batch's members, or else the child itself."""
    return subagent.members if isinstance(subagent, Batch) else [subagent]


def batch_of(subagent: Subagent) -> Batch | None:
    """The batch or workflow of which it is a member."""
    return subagent.batch if isinstance(subagent, Child) else None


def is_isolated(subagent: Subagent) -> bool:
    """Whether any of its work is done in a private copy."""
    return any(child.spec.isolation for child in children_of(subagent))
