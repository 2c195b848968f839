"""What `--help` adds to each command's flags, and which of the shared flags it leaves out."""

from coordinator.modes.arguments import Parser

OVERVIEW_EXAMPLES = """\
subagents fix 'mypy --strict src' --merge-check 'pytest -q' --branch typing
git ls-files '*.py' | subagents run 'Add types to {item}' --items - --out out.jsonl --merge
subagents list
subagents run --help"""

_EXAMPLES = {
    "list": "subagents list\nsubagents list --json",
    "show": "subagents show 3f9c1a2b",
    "fix": """\
subagents fix 'mypy --strict src' --merge-check 'pytest -q' --branch typing --max-cost 20
subagents fix 'ruff check' 'Keep the public names as they are' --limit 3
subagents fix -c --note 'Prefer pathlib to os.path'""",
    "run": """\
subagents run 'Review {item}' --items files.txt --out reviews.jsonl --readonly
subagents run 'Add types to {item}' --items files.txt --out out.jsonl --check 'mypy {item}' --merge
subagents run -c""",
    "workflow": "subagents workflow\nsubagents workflow audit.py src/ --max-cost 5",
    "report": "subagents report\nsubagents report 3f9c1a2b --format markdown",
    "review": "subagents review\nsubagents review src/app.py",
    "diff": "subagents diff 3f9c1a2b",
    "merge": "subagents merge 3f9c1a2b --merge-check 'pytest -q'",
    "discard": "subagents discard 3f9c1a2b",
    "undo": "subagents undo\nsubagents undo 3f9c1a2b",
    "retry": "subagents retry 3f9c1a2b 'Keep the public names as they are'",
    "jobs": "subagents jobs",
    "attach": "subagents attach\nsubagents attach out.jsonl",
    "stop": "subagents stop\nsubagents stop out.jsonl --now",
    "mcp": "claude mcp add subagents -- subagents mcp --max-cost 10",
    "prune": "subagents prune --older-than 30 --dry-run",
}

_FOR_FOREGROUND_AGENT = ("--no-sandbox", "--prompt-template", "--no-prompt-templates")
_FOR_ANY_AGENT = (
    "--model", "--provider", "--thinking", "--max-cost", "--tools", "--exclude-tools",
    "--no-tools", "--no-builtin-tools", "--extension", "--skill", "--no-extensions",
    "--no-skills", "--no-context-files", "--no-mcp",
)  # fmt: skip
_RUN_NO_AGENT = ("discard", "undo")


def complete_help(name: str, parser: Parser) -> None:
    parser.set_examples(_EXAMPLES.get(name, ""))
    parser.hide(_FOR_FOREGROUND_AGENT)
    if name in _RUN_NO_AGENT:
        parser.hide(_FOR_ANY_AGENT)
