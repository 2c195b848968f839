"""Runs one check in a workspace."""

import re
from dataclasses import replace

import anyio.to_thread

from coordinator import CoordinatorError, Workspace
from coordinator.errors import describe
from coordinator.text import one_line
from coordinator.tools.workspace import CommandResult, ShellCommand
from subagents.checks.findings.model import Findings
from subagents.checks.outcome import CheckOutcome, headline_of
from subagents.checks.strict import strict

_ATTEMPTS = 3
_TAIL = 4000
_MOST_READ = 64 << 20
_NOT_FOUND = re.compile(r"(?m)([\w.+-]+): (?:command )?not found$")
_NOT_STARTED = re.compile(r"(?m)^(?:env|timeout|xargs): (?:.* )?\W?([\w.+-]+)\W?: No such file")
_BAD_SYNTAX = re.compile(r"(?m)^bash: eval: line \d+: ((?:syntax error|unexpected EOF).*)")
_NO_MODULE = re.compile(r"(?m)^\S*python[\d.]*: No module named (\S+)")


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
    findings = await anyio.to_thread.run_sync(read_findings, output, workspace.root, command)
    # From 126 up, a shell's exit code means that a program was not found or was killed.
    crashed = result.exit_code is None or 126 <= result.exit_code < 160
    too_long = result.truncation is not None and result.truncation.size > _MOST_READ
    if crashed or too_long or not findings.items:
        findings = findings._replace(complete=False)
    return outcome, findings


async def _run(
    workspace: Workspace, command: str, timeout: float, keeps_bytes: int
) -> tuple[CheckOutcome, CommandResult | None]:
    shell_command = replace(strict(command, timeout), keeps_bytes=keeps_bytes)
    try:
        result = await _run_alone(workspace, shell_command)
    except (CoordinatorError, OSError) as error:
        return unrunnable(command, describe(error)), None
    return _outcome_of(command, timeout, result), result


def _outcome_of(command: str, timeout: float, result: CommandResult) -> CheckOutcome:
    code, output = result.exit_code, result.output.strip()
    if code == 0:
        # Under `!`, Python's exit code 1 for a missing module passes for an answer.
        module = _named_in(command, _NO_MODULE.findall(output))
        if module:
            return unrunnable(command, f"Python has no module {module}")
        return {"status": "passed", "command": command}
    outcome: CheckOutcome = {"status": "failed", "command": command, "output": _end_of(output)}
    hints = list(result.hints)
    if result.truncation:
        hints.insert(0, result.truncation.describe())
    if hints:
        outcome["hints"] = hints
    if code is None:
        outcome["reason"], outcome["timedOut"] = f"timed out after {timeout:g} s", True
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
    """Whether the check failed because a program or script was not found.

    The command may be wrong. Or the child has removed the script, or has not written it yet.
    """
    missing = outcome.get("exitCode") in (126, 127) or _NO_MODULE.search(outcome.get("output", ""))
    return bool(missing) or outcome["status"] == "unrunnable"


def describe_failure(outcome: CheckOutcome) -> str:
    """Say in one line why a check did not pass, followed by the end of its output."""
    lines = [headline_of(outcome, outcome["command"]), outcome.get("output", "")]
    lines += [f"[{hint}]" for hint in outcome.get("hints", ())]
    return "\n".join(filter(None, lines))


def _fault_of_command(command: str, code: int, output: str) -> str | None:
    bad_syntax = _BAD_SYNTAX.search(output)
    if code == 2 and bad_syntax:
        return one_line(bad_syntax[1])
    program = _named_in(command, _NOT_FOUND.findall(output) + _NOT_STARTED.findall(output))
    if code == 127 and program:
        return f"{program} is not on the PATH"
    return None


def _named_in(command: str, names: list[str]) -> str | None:
    """The first of the names that appears in the check's command.

    Any other name comes from the code under test.
    """
    words = re.split(r"[\s;&|()`]+", command)
    return next((name for name in names if name in words), None)


def _end_of(output: str) -> str:
    if len(output) <= _TAIL:
        return output
    end = output[-_TAIL:]
    return f"[…]\n{end.partition(chr(10))[2] or end}"
