"""The reasons for holding work. Held work does not land until a person accepts it."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from coordinator.text import one_line

HoldReason: TypeAlias = Literal[
    "weakened_tests",
    "skipped_tests",
    "silenced_checker",
    "deleted_item",
    "large_file",
]
_WORDS: dict[HoldReason, str] = {
    "weakened_tests": "passes only with its changes to existing tests or configuration",
    "skipped_tests": "adds markers that skip tests",
    "silenced_checker": "adds markers that silence a checker",
    "deleted_item": "deletes its item's file, or most of it",
    "large_file": "adds a file of over 10 MB",
}


class Hold(NamedTuple):
    reason: HoldReason
    paths: list[str]
    detail: str = ""
    """For `weakened_tests`, how the check fails with the original files."""
    places: Sequence[str] = ()
    """For markers, where each is, such as `a.py:12`."""

    @property
    def title(self) -> str:
        """The reason without its files, which is the same for many items."""
        return _WORDS[self.reason]

    @property
    def text(self) -> str:
        """The reason in one line, worded to follow "it" or a child's name."""
        return f"{self.title}: {one_line(', '.join(self.places or self.paths), 300)}"


def describe_holds(holds: Iterable[Hold]) -> str:
    return "; ".join(hold.text for hold in holds)


def explain_holds(holds: Iterable[Hold]) -> str:
    """Tell a child why its work would be held, and what it can do."""
    lines = ["Your work would be held for a person to review, because it:"]
    for hold in holds:
        lines.append(f"- {hold.text}")
        if hold.detail:
            lines.append(f"With the original files put back: {hold.detail}")
    lines.append(
        "\nIf the task can be done without those changes, undo them and fix the real cause. If the "
        "task needs them, keep them and say why. Then give your complete report again."
    )
    return "\n".join(lines)
