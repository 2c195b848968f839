"""Runs a shell command, and as the `bash` tool puts its result into words for a model."""

import os
import signal

import anyio

from coordinator.aio import Notifier
from coordinator.errors import UsageError
from coordinator.redaction import MARK
from coordinator.tools.context import ToolContext
from coordinator.tools.output import Tail, create_in
from coordinator.tools.sandbox.lookups import is_lookup
from coordinator.tools.sandbox.refusals import hint_for_foreground, network_refusal_in, refusal_in
from coordinator.tools.shell import Shell
from coordinator.tools.specs import BashArgs
from coordinator.tools.workspace import (
    AGENT_MARK,
    CommandResult,
    OnUpdate,
    ShellCommand,
    ToolResult,
    Truncation,
    text_result,
)
from coordinator.transcript.messages import Json

_UPDATE_INTERVAL = 0.1
_LONGEST_ARGUMENT = 100_000
_EXIT_AS_FAILED_STAGE = (
    """trap 'set -- $? "${PIPESTATUS[@]}"; """
    """if [[ $1 == 0 && ${!#} == 0 && $BASH_COMMAND != exit* ]]; then """
    """for code; do [[ $code == 0 || $code == 141 ]] || exit $code; done; fi' EXIT; """
)
"""Unlike `pipefail`, it leaves `!`, `if` and `&&` as they are, and passes over SIGPIPE (141)."""


async def bash(
    context: ToolContext, shell: Shell, call: BashArgs, on_update: OnUpdate | None
) -> ToolResult:
    timeout = call.timeout or context.shared.bash_timeout or None
    before = await shell.watch()
    home = context.shared.home
    mark = {AGENT_MARK: str(home)} if home and not context.for_user else {}
    # A child's report lists the commands that failed, so a pipe must not hide one.
    shows_stage = context.is_child and "|" in call.command and not is_lookup(call.command)
    command = ShellCommand(call.command, timeout, mark, shows_failed_stage=shows_stage)
    secrets_before = context.shared.secrets.by_file() if _may_change_users_files(context) else {}
    result = await run_command(context, shell, command, on_update)
    details: Json = {"exitCode": result.exit_code, "truncated": result.truncation is not None}
    notes = []
    if result.truncation:
        notes.append(result.truncation.describe())
        if result.truncation.path:
            details["fullOutputPath"] = result.truncation.path
    if result.exit_code is None:
        notes.append(f"Timed out after {timeout:g} s. Pass a larger timeout if it needs one")
    elif result.signal:
        notes.append(f"Ended by signal {result.signal} ({signal.strsignal(result.signal)})")
    elif result.exit_code:
        notes.append(f"Exit code {result.exit_code}")
    notes += result.hints
    if secrets_before:
        notes += await _tell_of_lost_secrets(context, secrets_before)
    if result.cure:
        details["refused"] = result.cure
    if before is not None and (flags := shell.flags_after(before)):
        details["flags"] = flags
        notes.append(f"The user will be told that {', '.join(flags)[:300]}")
    text = result.output
    if notes:
        text = "\n\n".join(filter(None, [text.rstrip("\n"), "\n".join(f"[{n}]" for n in notes)]))
    return text_result(text or "(no output)", details=details, is_error=result.exit_code != 0)


def _may_change_users_files(context: ToolContext) -> bool:
    """Whether this is an agent that writes in the user's own folder."""
    rules = context.confinement
    return not (context.for_user or (rules and (rules.readonly or rules.private_git)))


async def _tell_of_lost_secrets(context: ToolContext, before: dict[str, set[str]]) -> list[str]:
    """Warn the user, and return notes for the agent, which cannot see what it has overwritten."""
    notes = []
    for path in await context.shared.secrets.files_that_lost_one(before):
        loss = f"removed or replaced a secret in {context.name(os.path.realpath(path))}"
        context.shared.warn(f"A command {loss}. If that was a mistake, use /undo.")
        notes.append(f"This {loss}. If the user did not ask for that, stop and tell them")
    return notes


async def run_command(
    context: ToolContext, shell: Shell, command: ShellCommand, on_update: OnUpdate | None = None
) -> CommandResult:
    shared = context.shared
    argv = _arguments(context, command)
    tail = Tail(shared.secrets, context.scratch, command.keeps_bytes)
    try:
        code = await _stream(shell, argv, command, tail, on_update)
    finally:
        tail.finish()
        output, truncated = tail.shown()
        if on_update and (delta := tail.delta()):  # all that is kept of a cancelled command
            on_update(text_result(output, details={"delta": delta}))
    truncation = None
    if truncated:
        truncation = Truncation(tail.size, str(tail.path) if tail.path else None, tail.problem)
    hints, cure = [], ""
    if code:
        is_child = context.is_child
        hints.append(shared.secrets.missed(shared.env, command.text, output, child=is_child))
    if context.sandbox and not context.is_child:
        hints.append(hint_for_foreground(output, code, context.sandbox))
    elif context.sandbox:
        refusal = refusal_in(output, code, context.sandbox, shared.sandboxed)
        if code and shell.is_offline and not command.keeps_network:
            refusal = refusal or network_refusal_in(output)
        if refusal:
            hints.append(str(refusal).removesuffix("."))
            cure = refusal.cure
        hints.append(shell.hint_on_writes(output))
    ended_by = None
    if code is not None and code < 0:
        ended_by = -code
        code = 128 + ended_by
    start = tail.start.decode(errors="replace") if truncated else ""
    given_hints = tuple(filter(None, hints))
    return CommandResult(code, output, truncation, ended_by, given_hints, cure, start)


def _arguments(context: ToolContext, command: ShellCommand) -> list[str]:
    shared = context.shared
    if MARK in command.text and shared.secrets.any_hidden():
        raise UsageError(
            f"The command was not run: {MARK} stands for a key that you cannot see, and "
            "could end up in its place. Leave the lines that hold it as they are."
        )
    if "\0" in command.text:
        raise UsageError("A command cannot hold a NUL character; use printf '\\0'.")
    text = command.text
    if command.shows_failed_stage and os.path.basename(shared.shell) == "bash":
        text = _EXIT_AS_FAILED_STAGE + text
    encoded = os.fsencode(text)
    if len(encoded) <= _LONGEST_ARGUMENT:
        return [shared.shell, "-c", text]
    path, file = create_in(context.scratch, ".sh")
    with file:
        file.write(encoded)
    return [shared.shell, str(path)]


async def _stream(
    shell: Shell, argv: list[str], command: ShellCommand, tail: Tail, on_update: OnUpdate | None
) -> int | None:
    news, unreported = Notifier(), False

    def sink(chunk: bytes) -> None:
        nonlocal unreported
        tail.feed(chunk)
        unreported = True
        news.notify()

    async def report(on_update: OnUpdate) -> None:
        nonlocal unreported
        while True:
            if not unreported:
                await news.wait()
            unreported = False
            await tail.catch_up()
            if delta := tail.delta():
                on_update(text_result(tail.shown()[0], details={"delta": delta}))
            await anyio.sleep(_UPDATE_INTERVAL)

    async with anyio.create_task_group() as tasks:
        if on_update:
            tasks.start_soon(report, on_update)
        code = await shell.spawn(
            argv,
            [sink],
            env=command.env,
            timeout=command.timeout,
            wrapped=True,
            lookup=is_lookup(command.text),
            keeps_network=command.keeps_network,
        )
        tasks.cancel_scope.cancel()
    await tail.catch_up()
    return code
