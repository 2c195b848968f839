"""The data of a job's report. The text, Markdown, HTML and screen are all drawn from it.

Secrets are already redacted from its texts. But the texts come from items, models and files, so
each format must escape them.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from coordinator import Json
from coordinator.text import counted, one_line
from subagents.state.children import Child

Section: TypeAlias = Literal[
    "held", "not_merged", "look", "failed", "unfinished", "rejected", "changed", "unchanged"
]
HEADINGS: dict[Section, str] = {
    "held": "Held",
    "not_merged": "Not merged",
    "look": "Look at",
    "failed": "Failed",
    "unfinished": "Unfinished",
    "rejected": "Rejected",
    "changed": "Changed",
    "unchanged": "No change",
}
"""In the order in which they are shown: what needs a person comes first."""
ROUTINE: tuple[Section, ...] = ("changed", "unchanged")


@dataclass(frozen=True, slots=True)
class Item:
    child: Child
    name: str
    diff: str
    """The diff of all the item's work, merged or not.

    It is not redacted yet, since few diffs are ever shown.
    """
    added: int
    removed: int
    has_landed: bool = False
    """Some of its work is merged or on the tip. A later round of it may still have failed."""
    landed_diff: str = ""
    """The diff of only the work that has landed. It is not redacted yet either."""

    @property
    def state(self) -> str:
        """Such as `done, merged`."""
        child = self.child
        return child.status if child.merge == "none" else f"{child.status}, {child.merge}"


@dataclass(frozen=True, slots=True)
class Group:
    """Items with the same problem or the same edit. Each item is in exactly one group."""

    section: Section
    title: str
    items: list[Item]


@dataclass(frozen=True, slots=True)
class CheckResult:
    """The result of a check on the work that is currently merged."""

    command: str
    passed: bool
    error: str = ""
    failed_before: bool = False
    """It also failed on the job's base."""
    findings: int = 0
    findings_before: int = 0
    """The number of findings on the job's base.

    This and `findings` are each 0 if their run did not list all of its findings.
    """

    @property
    def text(self) -> str:
        command = one_line(self.command, 50)
        if self.passed:
            return f"{command} passed"
        now, before = self.findings, self.findings_before
        if now and before and now != before:
            direction = "down" if now < before else "up"
            count = f"{counted(now, 'finding')}, {direction} from {before:,}"
            return f"{command} still fails, with {count}: {self.error}"
        verb = "fails, as it did before the job" if self.failed_before else "FAILS"
        return f"{command} {verb}: {self.error}"


@dataclass(frozen=True, slots=True)
class JobReport:
    id: str
    """The ID by which commands refer to this job."""
    title: str
    task: str
    progress: str
    """Such as `380 of 400 landed on branch typing`."""
    cost: str
    """Such as `$3.63 of $30.00`."""
    checks: list[CheckResult]
    needs_check: bool
    """Work was taken out, and the checks have not run on what is left."""
    notes: list[str]
    groups: list[Group]
    is_running: bool
    awaits_delivery: bool = False
    """Work is on the tip. The checks ran with it, but the user's files or branch lack it."""

    def groups_in(self, section: Section) -> list[Group]:
        return [group for group in self.groups if group.section == section]

    def count(self, section: Section) -> int:
        return sum(len(group.items) for group in self.groups_in(section))

    @property
    def cost_phrase(self) -> str:
        """The cost, worded to stand without a label.

        `cost` is just `unknown` if there is no price.
        """
        return f"cost {self.cost}" if self.cost.startswith("unknown") else self.cost

    @property
    def sections(self) -> list[Section]:
        """The sections that have at least one item."""
        return [section for section in HEADINGS if self.groups_in(section)]

    @property
    def verdicts(self) -> list[str]:
        """How the checks went, in a few lines, even if each item has a check of its own."""
        if self.needs_check:
            return ["not checked since work was taken out"]
        where = " with the undelivered work" if self.awaits_delivery else ""
        if len(self.checks) <= 3:
            return [check.text + where if check.passed else check.text for check in self.checks]
        failed = [check for check in self.checks if not check.passed]
        if not failed:
            return [f"{len(self.checks):,} checks passed{where}"]
        total = f"{len(failed):,} of {counted(len(self.checks), 'check')} FAIL"
        return [total, *(check.text for check in failed[:3])]


def to_json(report: JobReport) -> Json:
    def item_json(item: Item) -> Json:
        child = item.child
        return {
            "id": child.id,
            "item": item.name,
            "status": child.status,
            "reason": child.run.reason,
            "merge": child.merge,
            "added": item.added,
            "removed": item.removed,
        }

    return {
        "id": report.id,
        "title": report.title,
        "task": report.task,
        "running": report.is_running,
        "progress": report.progress,
        "cost": report.cost,
        "checks": [
            {"command": check.command, "passed": check.passed, "error": check.error}
            for check in report.checks
        ],
        "needsCheck": report.needs_check,
        "notes": report.notes,
        "groups": [
            {"section": g.section, "title": g.title, "items": list(map(item_json, g.items))}
            for g in report.groups
        ],
    }
