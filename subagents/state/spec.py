"""What a child is: its model, tools and checks. The owner's transcript saves this as JSON."""

from dataclasses import dataclass, fields
from typing import Literal, TypeAlias

from coordinator import Json, ThinkingLevel

IsolationKind: TypeAlias = Literal["worktree", "cluster"]
RUNNER = "runner"
"""The provider in the spec of work that needs no model of ours."""


@dataclass(frozen=True, slots=True)
class Spec:
    """A child keeps its spec until a `resume` replaces it. A batch's members mostly share one."""

    provider: str
    model: str
    thinking: ThinkingLevel
    tools: tuple[str, ...]
    asked_tools: tuple[str, ...] = ()
    """The caller's own choice, which outlasts a change of role."""
    named_tools: tuple[str, ...] | None = None
    """The tools from extensions and servers that its role or its caller asked for."""
    runner: str | None = None
    """The other agent that does the work. Then `model` has this name too."""
    name: str | None = None
    agent: str | None = None
    instructions: str | None = None
    readonly: bool = False
    isolation: IsolationKind | None = None
    stays_in_folder: bool = False
    """Its isolation was given as `none`, so a check brings it no private copy either."""
    merges_itself: bool = False
    """A batch whose private copies nobody asked for. Its `done` items are merged when it ends."""
    fork: bool = False
    schema: Json | None = None
    after: tuple[str, ...] = ()
    check: str | None = None
    """A command, in which an item is still to be filled in."""
    protect: tuple[str, ...] = ()
    no_hold: bool = False
    review: str | None = None
    """The model that must approve its diff, as `provider/id` and perhaps `:thinking`."""
    must_change: bool = False
    """It fails if it changes nothing, unless it confirms that nothing needs to change."""
    is_job: bool = False
    """A batch that lands its work on a tip, and delivers that, before it reports.

    It is false for a job from a shell, where the command does that.
    """
    after_field: str | None = None
    """For such a batch: the field of an item that names the items which must land first."""
    fix: str | None = None
    """The command whose findings it fixes. Its item is a file, and its check passes on progress."""
    fixes_tests: bool = False
    """Some of those findings are failing tests, so it has no right to change its item's file."""
    note: str | None = None
    """The user's guidance, which follows the task of each run."""
    escalate: str | None = None
    """The model for a fresh attempt, as `provider/id`."""
    escalate_thinking: ThinkingLevel | None = None
    merge_check: str | tuple[str, ...] | None = None
    no_new_failures: bool = False
    branch: str | None = None
    """Where its work lands, if not in its owner's files. It then starts from HEAD."""
    onto: str | None = None
    """The same name, if that branch was there before. It then starts from that branch."""
    commit_message: str | None = None
    """The template for the message of its commit on that branch."""
    no_verify: bool = False

    def to_json(self) -> Json:
        """The saved form. Its keys are in camel case, and it leaves out what has its default."""
        saved: Json = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if value != field.default:
                saved[_KEYS[field.name]] = list(value) if isinstance(value, tuple) else value
        return saved

    @classmethod
    def from_json(cls, saved: Json) -> "Spec":
        """Read the saved form. Keys that this version does not know are ignored."""
        values: Json = {}
        for name, key in _KEYS.items():
            if key in saved:
                values[name] = tuple(saved[key]) if isinstance(saved[key], list) else saved[key]
        return cls(**values)


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


_KEYS = {field.name: _camel_case(field.name) for field in fields(Spec)}
