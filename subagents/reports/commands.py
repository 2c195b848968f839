"""Which of a run's commands were left failing, whatever its answer says."""

import re
from collections.abc import Sequence

from coordinator import Entry
from coordinator.text import one_line
from coordinator.transcript.messages import tool_calls
from subagents.state.entries import details_of

# Their failure is an answer, such as "no match", and not a sign of broken work.
_LOOKUPS = re.compile(
    r"e?grep|rg|ls|cat|find|head|tail|sed|wc|which|command|test|\[|diff|git|pgrep"
)
_PREAMBLE = re.compile(
    r"\s*((cd|source|\.|export)\s[^;&\n]*(&&|;|\n)|\w+=\S*\s|timeout\s+\S+\s|(uv|poetry)\s+run\s"
    r"|\S*python[\d.]*\s+-m\s|npx\s)"
)


def left_failing(entries: Sequence[Entry]) -> list[str]:
    """For each program whose last use failed, that command."""
    commands: dict[str, str] = {}
    failing: dict[str, str] = {}
    for entry in entries:
        message = entry.get("message")
        if message and message["role"] == "assistant":
            calls = (call for call in tool_calls(message) if call["name"] == "bash")
            commands = {call["id"]: str(call["arguments"].get("command")) for call in calls}
        elif message and message["role"] == "toolResult" and "exitCode" in details_of(entry):
            program = _program_of(command := commands.get(message["toolCallId"], ""))
            failing.pop(program, None)
            if message["isError"] and program and not _LOOKUPS.fullmatch(program):
                failing[program] = one_line(command, 100)
    return list(failing.values())


def _program_of(command: str) -> str:
    while found := _PREAMBLE.match(command):
        command = command[found.end() :]
    return "".join(command.split(maxsplit=1)[:1]).rpartition("/")[2]
