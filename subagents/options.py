"""The table of start options: all that a caller can choose about a child, each declared once.

The tool, the command line, Python, MCP, workflows and roles all take their options from here.

The table is written as typed dictionaries, so that a type checker can read it too. An option's
class says when it may be given: a retry may change those of `RetryOptions`, and no others.

Every command imports this file, so it must not import anything heavy.
"""

from enum import Flag, auto
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Required,
    TypedDict,
    get_args,
)

from coordinator import Json, ThinkingLevel


class By(Flag):
    """Who sets an option."""

    MODEL = auto()
    """The parent model, through the tool or in a workflow that it has written."""
    CLI = auto()
    PYTHON = auto()
    MCP = auto()
    WORKFLOW = auto()
    ROLE = auto()
    ANYONE = MODEL | CLI | PYTHON | MCP | WORKFLOW | ROLE
    PROGRAMS = PYTHON | MCP | WORKFLOW


class Option(NamedTuple):
    help: str
    """For `--help` and for MCP clients."""
    by: By
    flag: str = ""
    """As `--help` shows it. Empty if the host already has the flag, as it has `--model`."""
    hint: str = ""
    """For the parent model, which pays for each word in every request."""
    in_tool: bool = True
    """If false, the parent model's tool does not list it, even if that model may set it."""
    never_empty: bool = False
    """An empty value from a program is refused, since the default would allow more than that."""
    commas: bool = False
    """The list may be given as one text, with commas between its parts."""
    for_merge: bool = False
    """A merge may be given another value."""
    for_workflow: bool = False
    """A workflow as a whole takes it too."""


class RetryOptions(TypedDict, total=False):
    """The options that a later run may change. For a batch, `max_cost` bounds all of it."""

    agent: Annotated[
        str,
        Option(
            "a role, such as reviewer or worker",
            By.MODEL | By.CLI | By.PROGRAMS,
            flag="--agent ROLE",
            hint="Role",
        ),
    ]
    model: Annotated[str, Option("the child's model", By.ANYONE, hint="Default: yours")]
    thinking: Annotated[ThinkingLevel, Option("how much the model thinks", By.ANYONE)]
    # On a command line, --tools and --max-cost are the host's, and hold for the whole session.
    tools: Annotated[
        list[str],
        Option("use only these tools", By.ANYONE & ~By.CLI, never_empty=True, commas=True),
    ]
    readonly: Annotated[bool, Option("change nothing", By.ANYONE, flag="--readonly")]
    check: Annotated[
        str,
        Option(
            "a command that must pass before a child is done",
            By.ANYONE,
            flag="--check CMD",
            hint="Command that must pass after its answer",
            never_empty=True,
        ),
    ]
    protect: Annotated[
        list[str],
        Option(
            "globs of files that no child may change",
            By.ANYONE,
            flag="--protect GLOB",
            in_tool=False,
            commas=True,
        ),
    ]
    review: Annotated[
        str,
        Option(
            'a model that must approve each diff; "inherit" is the child\'s own',
            By.CLI | By.PROGRAMS,
            flag="--review [MODEL]",
            never_empty=True,
        ),
    ]
    no_hold: Annotated[
        bool,
        Option(
            "hold no work, even if it passes by weakening its check",
            By.CLI | By.PROGRAMS,
            flag="--no-hold",
        ),
    ]
    note: Annotated[
        str,
        Option(
            "guidance for each item that is not done; it adds to earlier notes",
            By.CLI | By.PYTHON,
            flag="--note TEXT",
            never_empty=True,
        ),
    ]
    no_verify: Annotated[
        bool,
        Option(
            "on a branch, skip your pre-commit and commit-msg hooks",
            By.CLI | By.PYTHON | By.MCP,
            flag="--no-verify",
            for_merge=True,
        ),
    ]
    escalate: Annotated[
        str,
        Option(
            "a model that starts afresh on work that has failed",
            By.MODEL | By.CLI | By.PROGRAMS,
            flag="--escalate MODEL",
            in_tool=False,
            never_empty=True,
        ),
    ]
    max_cost: Annotated[
        float,
        Option(
            "the most to spend, in US dollars",
            By.ANYONE & ~By.CLI,
            hint="USD",
            never_empty=True,
            for_workflow=True,
        ),
    ]
    max_turns: Annotated[
        int,
        Option("the most turns for each child", By.ANYONE, flag="--max-turns N", never_empty=True),
    ]
    timeout: Annotated[
        float,
        Option(
            "the most seconds for each child, or for a whole workflow",
            By.ANYONE,
            flag="--timeout SECONDS",
            hint="Seconds",
            never_empty=True,
            for_workflow=True,
        ),
    ]


class StartOptions(RetryOptions, total=False):
    """The keywords of a start in Python."""

    name: Annotated[
        str, Option("a short label", By.MODEL | By.PROGRAMS, hint="Short label", for_workflow=True)
    ]
    runner: Annotated[
        str,
        Option(
            "another agent that does the work; see subagents.runners",
            By.ANYONE,
            flag="--runner NAME",
        ),
    ]
    isolation: Annotated[
        Literal["worktree", "cluster", "none"],
        Option(
            "work in a private copy, to merge later; with none, a batch works in your folder",
            By.ANYONE,
            flag="--isolation",
            hint="Private copy, to merge later. Batches merge theirs unless you set this",
        ),
    ]
    after: Annotated[
        list[str],
        Option(
            "the IDs or names of children whose reports it needs first",
            By.MODEL | By.PROGRAMS,
            hint="Ids or names whose reports it needs first",
            commas=True,
        ),
    ]
    merge_check: Annotated[
        str | list[str],
        Option(
            "a command that must pass on all that is merged; {failed} is filled in during a search",
            By.CLI | By.PROGRAMS,
            flag="--merge-check CMD",
            never_empty=True,
            for_merge=True,
        ),
    ]
    no_new_failures: Annotated[
        bool,
        Option(
            "go on although the merge check fails, and land work that adds no failure",
            By.CLI | By.PROGRAMS,
            flag="--no-new-failures",
            for_merge=True,
        ),
    ]
    commit_message: Annotated[
        str,
        Option(
            "each commit's message, with {subject}, {report}, {item} or an item's fields",
            By.CLI | By.PYTHON | By.MCP,
            flag="--commit-message TEMPLATE",
            never_empty=True,
        ),
    ]
    onto: Annotated[
        str,
        Option(
            "an existing git branch, which gets a commit for each child that is merged",
            By.CLI | By.PROGRAMS,
            flag="--onto BRANCH",
            never_empty=True,
        ),
    ]
    branch: Annotated[
        str,
        Option(
            "a new git branch, which gets a commit for each child that is merged",
            By.CLI | By.PROGRAMS,
            flag="--branch NAME",
            never_empty=True,
        ),
    ]


class StartRequest(StartOptions, total=False):
    """All of a start. What it leaves out is chosen by the role, and then by the parent."""

    task: Required[str]
    items: list[str | Json]
    """They make it a batch."""
    must_change: bool
    """Set by a job that was given a target: see `Spec.must_change`."""
    fix: str
    fixes_tests: bool
    is_job: bool
    after_field: str
    """These four are set by a job, and never by its caller: see `Spec`."""
    schema: Annotated[
        Json,
        Option(
            "a JSON Schema that each report must match",
            By.MODEL | By.CLI | By.PROGRAMS,
            flag="--schema FILE|JSON",
            hint="JSON Schema of the report",
        ),
    ]
    fork: Annotated[
        bool,
        Option(
            "start from the parent's conversation",
            By.MODEL | By.WORKFLOW,
            hint="Start from this conversation",
        ),
    ]


_DECLARED = {
    name: get_args(annotation)
    for name, annotation in StartRequest.__annotations__.items()
    if get_args(annotation)[1:] and isinstance(get_args(annotation)[1], Option)
}
TYPES: dict[str, Any] = {name: kind for name, (kind, _) in _DECLARED.items()}
OPTIONS: dict[str, Option] = {name: option for name, (_, option) in _DECLARED.items()}

FOR_RETRY = tuple(RetryOptions.__annotations__)
FOR_MERGE = tuple(name for name, option in OPTIONS.items() if option.for_merge)
FOR_WORKFLOW = tuple(name for name, option in OPTIONS.items() if option.for_workflow)


def set_by(setter: By, among: tuple[str, ...] = tuple(OPTIONS)) -> tuple[str, ...]:
    """The names of the options that `setter` may set."""
    return tuple(name for name in among if setter in OPTIONS[name].by)
