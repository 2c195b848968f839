"""Runs one check in a workspace."""

import re

from coordinator import Workspace, text_of
from coordinator.text import one_line
from subagents.checks.outcome import CheckOutcome

_END_JOBS = {"command": "\0end jobs"}
_ATTEMPTS = 3
_TAIL = 4000
_NOTES_FOR_MODELS = re.compile(r"\n*^\[(Exit code \d+|Timed out after .*)\]$", re.MULTILINE)
_NOT_FOUND = re.compile(r"(?m)([\w.+-]+): (?:command )?not found$|command not found: ([\w.+-]+)$")
_BAD_SYNTAX = re.compile(
    r"\A\S*sh: (-c: line \d+: (syntax error|unexpected EOF)|\d+: Syntax error)"
)
_NO_MODULE = re.compile(r"\A\S*python[\d.]*: No module named ")


async def run_check(workspace: Workspace, command: str, timeout: float) -> CheckOutcome:
    """In the workspace's sandbox, with no other process of that workspace before or after it.

    The caller holds `Service.core_for` meanwhile.
    """
    for _ in range(_ATTEMPTS):  # a cluster's worker can be lost under it
        result = await workspace.call("bash", _END_JOBS)
        if not result.get("isError"):
            result = await workspace.call("bash", {"command": command, "timeout": timeout})
        if "exitCode" in (details := result.get("details", {})):
            break
    else:
        return unrunnable(command, text_of(result["content"]))
    await end_background_jobs(workspace)
    if (code := details["exitCode"]) == 0:
        return {"status": "passed", "command": command}
    output = _NOTES_FOR_MODELS.sub("", text_of(result["content"])).strip()
    outcome: CheckOutcome = {"status": "failed", "command": command, "output": _end_of(output)}
    if code is None:
        outcome["reason"] = f"timed out after {timeout:g} s"
    elif fault := _fault_of_command(command, code, output):
        outcome["status"], outcome["reason"], outcome["exitCode"] = "unrunnable", fault, code
    else:
        outcome["reason"], outcome["exitCode"] = f"exit code {code}", code
    return outcome


def unrunnable(command: str, reason: str) -> CheckOutcome:
    return {"status": "unrunnable", "command": command, "reason": one_line(reason, 300)}


async def end_background_jobs(workspace: Workspace) -> int:
    """Returns how many there were."""
    count: int = (await workspace.call("bash", _END_JOBS)).get("details", {}).get("jobs", 0)
    return count


def found_no_program(outcome: CheckOutcome) -> bool:
    """That may be the command's fault, or a script that the child was to write or has removed."""
    missing = outcome.get("exitCode") in (126, 127) or _NO_MODULE.match(outcome.get("output", ""))
    return bool(missing) or outcome["status"] == "unrunnable"


def describe_failure(outcome: CheckOutcome) -> str:
    """One line, and then the end of the output."""
    verb = "cannot run" if outcome["status"] == "unrunnable" else "failed"
    named = f" `{one_line(outcome['command'], 1000)}`" if outcome["command"] else ""
    return f"The check{named} {verb}: {outcome['reason']}.\n{outcome.get('output', '')}".rstrip()


def _fault_of_command(command: str, code: int, output: str) -> str | None:
    if code == 2 and _BAD_SYNTAX.match(output):
        return one_line(output.partition("\n")[0])
    words = re.split(r"[\s;&|()`]+", command)
    for found in _NOT_FOUND.finditer(output) if code == 127 else ():
        if (program := found[1] or found[2]) in words:
            return f"{program} is not on the PATH"
    return None


def _end_of(output: str) -> str:
    if len(output) <= _TAIL:
        return output
    end = output[-_TAIL:]
    return f"[…]\n{end.partition(chr(10))[2] or end}"
