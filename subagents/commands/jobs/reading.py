"""Turns the command line of `subagents run` into a new job, or into the one that `-c` continues."""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

from coordinator import Json, UsageError
from coordinator.aio import read_stdin
from coordinator.files import read_text
from coordinator.text import one_line
from subagents.commands.jobs.job import LOADING_FLAGS, RETRY_FLAGS, Job, saved_jobs
from subagents.flags import options_in
from subagents.items.files import parse_items
from subagents.items.templates import text_of
from subagents.options import FOR_MERGE, OPTIONS
from subagents.run.request import merge_commands
from subagents.state.entries import JOB_PROGRAM

_CHANGEABLE = (*RETRY_FLAGS, *LOADING_FLAGS, *FOR_MERGE, "merge", "max_active")
"""The flags that `-c` may give another value."""
_POSITIONAL = {"task": "the task", "fix": "the command"}


async def read_job(args: argparse.Namespace) -> Job:
    command = Job.from_command(args, _own_flags(args))
    if args.command == "fix":
        return await _read_fix(args, command)
    text = await _read_items(args.items) if args.items else ""
    source = "stdin" if args.items == "-" else args.items or ""
    saved = await _find(args, command) if args.again else None
    task = args.task or (saved.flags["task"] if saved else "")
    command = replace(command, items=parse_items(text, source, task, args.items_format))
    if saved:
        _refuse_changes(saved, command)
        return saved.continued_by(command)
    if not (args.task and args.items):
        missing = f"No such job was started in {Path.cwd()}; a" if args.again else "A"
        raise UsageError(f"{missing} new job needs TASK and --items")
    if not command.items:
        raise UsageError(f"{source} holds no items")
    implied: Json = {}
    if args.branch or args.onto:
        implied["merge"] = True
    if args.merge or args.branch or args.onto or args.merge_check:
        implied["isolation"] = "worktree"
    return replace(command, flags=implied | command.flags)


async def _read_fix(args: argparse.Namespace, command: Job) -> Job:
    """Read the command line of `subagents fix`.

    The items are found later, by running its command.
    """
    if args.again:
        for saved in await saved_jobs(args, JOB_PROGRAM):
            is_same = saved.out == command.out if command.out else args.fix in (None, saved.fix)
            if saved.fix and is_same:
                _refuse_changes(saved, command)
                return saved.continued_by(command)
    if args.fix is None:
        missing = f"No such fix was started in {Path.cwd()}; a" if args.again else "A"
        raise UsageError(f"{missing} new fix needs CMD, such as 'mypy src'")
    return replace(command, flags=command.flags | {"fix": args.fix, "merge": True})


def _own_flags(args: argparse.Namespace) -> Json:
    if args.out == Path("-"):
        raise UsageError("--out must be a regular file, so that -c can complete it")
    flags = options_in(args, tuple(OPTIONS))
    flags |= {"task": args.task, "merge": args.merge, "provider": args.provider}
    flags |= {"after_field": args.after_field, "fix": args.fix}
    if args.out:
        flags["out"] = str(args.out.resolve())
    if args.schema:
        from coordinator.schemas.answers import read_schema

        flags["schema"] = read_schema(args.schema)
    if args.merge_check:
        merge_commands(args.merge_check)
    return flags


async def _find(args: argparse.Namespace, command: Job) -> Job | None:
    """Find the job that `-c` continues: this folder's newest job with the given `--out`.

    With no `--out`, it is the newest with the given task. With neither, it is simply the newest.
    """
    for job in await saved_jobs(args, JOB_PROGRAM):
        if job.fix:
            continue
        has_the_task = args.task in (None, job.flags["task"])
        if job.out == command.out if command.out else has_the_task:
            return job
    return None


def _refuse_changes(saved: Job, command: Job) -> None:
    """Refuse a `-c` that changes something which is fixed once a job has started."""
    cure = "or start a new job without -c"
    # With --model, --provider only says where that model is.
    changeable = (*_CHANGEABLE, "provider") if "model" in command.flags else _CHANGEABLE
    for name, value in command.flags.items():
        before = saved.flags.get(name)
        if name not in changeable and value != before:
            flag = _POSITIONAL.get(name) or f"--{name.removesuffix('_field').replace('_', '-')}"
            was = "not given" if before is None else repr(one_line(str(before), 100))
            raise UsageError(
                f"-c cannot change {flag}, which for the {saved.name} was {was}; "
                f"leave it out, {cure}"
            )
    # Fewer are fine: a search for what is left to do finds less each time.
    if added := Counter(map(text_of, command.items)) - Counter(map(text_of, saved.items)):
        first = one_line(next(iter(added)), 100)
        raise UsageError(
            f"-c cannot add items, such as {first!r}, to the {saved.name}; "
            f"leave --items out, {cure}"
        )


async def _read_items(source: str) -> str:
    if source != "-":
        return _read_file(source)
    try:
        return (await read_stdin()).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError("The items on stdin are not UTF-8 text") from error


def _read_file(name: str) -> str:
    if (text := read_text(Path(name))) is None:
        raise UsageError(f"No such file: {name}")
    return text
