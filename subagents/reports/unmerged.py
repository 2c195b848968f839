"""The words for work that waits in a private copy."""

import time
from collections import Counter
from collections.abc import Sequence

from coordinator.text import counted, format_duration, one_line
from subagents.state.children import Child, Subagent, Testing, children_of

_NAMED = 10


def merge_of(subagent: Subagent) -> str:
    """What became of its changes; empty if it has none, or is still at work."""
    states = Counter(c.merge for c in children_of(subagent) if c.run.settled and c.merge != "none")
    if isinstance(subagent, Child):
        return "".join(states)
    return ", ".join(f"{count:,} {state}" for state, count in states.items())


def queue_facts(subagent: Subagent) -> list[str]:
    """How much of its work has landed, and what the merge queue is testing."""
    landed = sum(child.merge in ("landed", "merged") for child in children_of(subagent))
    facts = [f"{landed:,} landed"] if landed else []
    if subagent.testing:
        facts.append(testing_line(subagent.testing))
    return facts


def testing_line(testing: Testing) -> str:
    seconds = time.time() - testing.since
    return f"testing {counted(testing.items, 'item')} for {format_duration(seconds)}"


def unmerged_line(children: Sequence[Child]) -> str:
    """Empty if there are none."""
    names = ", ".join(one_line(child.label, 80) for child in children[:_NAMED])
    more = f" and {len(children) - _NAMED:,} more" if children[_NAMED:] else ""
    return f"Not merged: the work of {names}{more}." if children else ""
