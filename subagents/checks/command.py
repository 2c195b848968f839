"""Runs one check in a workspace."""

import re

import anyio.to_thread

from coordinator import CoordinatorError, Workspace
from coordinator.errors import describe
from coordinator.text import one_line
from coordinator.tools.workspace import CommandResult, ShellCommand
from subagents.checks.findings.model import Findings
from subagents.checks.outcome import CheckOutcome, headline_of

_ATTEMPTS = 3
_TAIL = 4000
_MOST_READ = 64 << 20
_NOT_FOUND = re.compile(r"(?m)([\w.+-]+): (?:command )?not found$|command not found: ([\w.+-]+)$")
_BAD_SYNTAX = re.compile(
    r"\A\S*sh: (-c: line \d+: (syntax error|unexpected EOF)|\d+: Syntax error)"
)
_NO_MODULE = re.compile(r"\A\S*python[\d.]*: No module named ")


async def run_check(workspace: Workspace, command: str, timeout: float) -> CheckOutcome:
    """Run a check in the workspace's sandbox, and end its other processes before and after.

    The caller holds `Service.core_for` meanwhile.
    """
    outcome, _ = await _run(workspace, command, timeout, keeps_bytes=0)
    return outcome


async def run_check_for_findings(
    workspace: Workspace, command: str, timeout: float
) -> tuple[CheckOutcome, Findings]:
    """Run a check as `run_check` does, and read the findings in the first 64 MB of its output.

    A check that passes has no findings, whatever warnings it prints. The findings of one that
    fails are incomplete if there are none, or if it timed out, was killed or printed more.
    """
    from subagents.checks.findings.reading import read_findings

    outcome, result = await _run(workspace, command, timeout, _MOST_READ)
    if result is None or outcome["status"] == "passed":
        return outcome, Findings([], complete=result is not None)
    output = result.start or result.output
    findings = await anyio.to_thread.run_sync(read_findings, output, workspace.root)
    # From 126 up, a shell's exit code means that a program was not found or was killed.
    crashed = result.exit_code is None or 126 <= result.exit_code < 160
    too_long = result.truncation is not None and result.truncation.size > _MOST_READ
    if crashed or too_long or not findings.items:
        findings = findings._replace(complete=False)
    return outcome, findings


async def _run(
    workspace: Workspace, command: str, timeout: float, keeps_bytes: int
) -> tuple[CheckOutcome, CommandResult | None]:
    shell_command = ShellCommand(command, timeout, keeps_bytes=keeps_bytes)
    try:
        result = await _run_alone(workspace, shell_command)
    except (CoordinatorError, OSError) as error:
        return unrunnable(command, describe(error)), None
    return _outcome_of(command, timeout, result), result


def _outcome_of(command: str, timeout: float, result: CommandResult) -> CheckOutcome:
    code, output = result.exit_code, result.output.strip()
    if code == 0:
        return {"status": "passed", "command": command}
    outcome: CheckOutcome = {"status": "failed", "command": command, "output": _end_of(output)}
    hints = list(result.hints)
    if result.truncation:
        hints.insert(0, result.truncation.describe())
    if hints:
        outcome["hints"] = hints
    if code is None:
        outcome["reason"] = f"timed out after {timeout:g} s"
    elif fault := _fault_of_command(command, code, output):
        outcome["status"], outcome["reason"], outcome["exitCode"] = "unrunnable", fault, code
    else:
        outcome["reason"], outcome["exitCode"] = f"exit code {code}", code
    return outcome


def unrunnable(command: str, reason: str) -> CheckOutcome:
    return {"status": "unrunnable", "command": command, "reason": one_line(reason, 300)}


async def _run_alone(workspace: Workspace, command: ShellCommand) -> CommandResult:
    attempt = 1
    while True:
        await workspace.end_background_jobs()
        try:
            result = await workspace.run_command(command)
        except CoordinatorError:  # a cluster's worker can be lost under it
            if attempt == _ATTEMPTS:
                raise
            attempt += 1
        else:
            await workspace.end_background_jobs()
            return result


def found_no_program(outcome: CheckOutcome) -> bool:
    """That may be the command's fault, or a script that the child was to write or has removed."""
    missing = outcome.get("exitCode") in (126, 127) or _NO_MODULE.match(outcome.get("output", ""))
    return bool(missing) or outcome["status"] == "unrunnable"


def describe_failure(outcome: CheckOutcome) -> str:
    """Say in one line why a check did not pass, followed by the end of its output."""
    lines = [headline_of(outcome, outcome["command"]), outcome.get("output", "")]
    lines += [f"[{hint}]" for hint in outcome.get("hints", ())]
    return "\n".join(filter(None, lines))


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
