"""Notices a merge check such as `lint && test`, whose failure keeps its tests from running.

With `--no-new-failures` that failure is tolerated, so untested work would land.
"""

import re

from subagents.merging.trials import Trials, Verdict

SKIPS_COMMANDS = (
    "The check ends at its first command that fails, so it would never test the work with the "
    "later ones. Give each command its own --merge-check"
)
_NOT_SYNTAX = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|(?<!\S)#[^\n]*""", re.DOTALL)
"""Quoted text, an escaped character or a comment."""
_TOKEN = re.compile(r"[$<>=]?\(|\)|\s*(?:&&|[;\n])\s*")
"""A parenthesis, or what separates two commands."""


async def skips_commands(trials: Trials, tree: str, verdict: Verdict) -> bool:
    """Whether a check's findings come from a command that keeps later ones from running."""
    if verdict.passed or not verdict.comparable:
        return False
    for beginning in _beginnings(verdict.outcome["command"]):
        shorter = await trials.last_run(tree, beginning)
        if shorter.passed:
            return False
        if shorter.findings.items:
            return True
        # The shell refused this beginning, as when it ends inside a loop. Try a shorter one.
    return False


def _beginnings(command: str) -> list[str]:
    """The shorter chains with which a chain begins. For `a && b; c`: `a && b`, and then `a`."""
    masked = _NOT_SYNTAX.sub(_mask, command).rstrip("; \n")
    found: list[str] = []
    unclosed: list[str] = []
    for token in _TOKEN.finditer(masked):
        if token[0].endswith("("):
            unclosed.append(token[0])
        elif token[0] == ")":
            unclosed = unclosed[:-1]
        elif all(opening == "(" for opening in unclosed):  # what is in `$(...)` is only an argument
            found.append(command[: token.start()] + ")" * len(unclosed))
    return found[::-1]


def _mask(text: re.Match[str]) -> str:
    filler = " " if text[0].startswith("#") else "x"
    return filler * len(text[0])
