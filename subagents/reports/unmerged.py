"""The words for work that waits in a private copy."""

from collections import Counter
from collections.abc import Sequence

from coordinator.text import one_line
from subagents.state.children import Child, Subagent, children_of

_NAMED = 10


def merge_of(subagent: Subagent) -> str:
    """What became of its changes; empty if it has none, or is still at work."""
    states = Counter(c.merge for c in children_of(subagent) if c.run.settled and c.merge != "none")
    if isinstance(subagent, Child):
        return "".join(states)
    return ", ".join(f"{count:,} {state}" for state, count in states.items())


def unmerged_line(children: Sequence[Child]) -> str:
    """Empty if there are none."""
    names = ", ".join(one_line(child.label, 80) for child in children[:_NAMED])
    more = f" and {len(children) - _NAMED:,} more" if children[_NAMED:] else ""
    return f"Not merged: the work of {names}{more}." if children else ""
