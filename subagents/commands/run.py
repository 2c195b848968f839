"""`subagents run`."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from coordinator import UsageError
from coordinator.modes.arguments import add_host_arguments
from subagents.commands import Commands, command_text, count, host_for_job, seconds

if TYPE_CHECKING:
    from coordinator import Host, Json
    from subagents.commands.jobs.job import Job


def add_parser(commands: Commands) -> None:
    about = "run one child for each item of a file, with no parent model"
    parser = commands.add_parser("run", help=about, description=about)
    add = parser.add_argument
    add(
        "task",
        nargs="?",
        metavar="TASK",
        help="what each child does; {item} or {field} is filled in",
    )
    add("--items", metavar="FILE", help="lines, or .json, .jsonl, .csv or .tsv; - is stdin")
    formats = ("lines", "json", "jsonl", "csv", "tsv")
    add("--items-format", choices=formats, help="where the file's name does not tell")
    add("--out", type=Path, metavar="FILE", help="gets one line of JSON for each item")
    add("-c", "--continue", dest="again", action="store_true", help="finish the job for --out")
    add("--merge", action="store_true", help="work in worktrees, then apply the changes")
    add("--branch", type=command_text, metavar="NAME", help="commit each item on this new branch")
    add("--limit", type=count, metavar="N", help="run only N items, and forecast the rest")
    add("--detach", action="store_true", help="return once the job is saved, and let it go on")

    add = parser.add_argument_group("checks").add_argument
    add("--check", type=command_text, metavar="CMD", help="an item is done only once this passes")
    add("--merge-check", type=command_text, metavar="CMD", help="must pass on all that is merged")
    add("--protect", action="append", metavar="GLOB", help="files that no child may change")
    add(
        "--escalate",
        type=command_text,
        metavar="MODEL",
        help="tries each item that still fails afresh",
    )

    add = parser.add_argument_group("children").add_argument
    add("--agent", metavar="ROLE", help="their role, such as reviewer or worker")
    add("--runner", metavar="NAME", help="another agent does the work; see subagents.runners")
    add("--readonly", action="store_true", help="let them change nothing")
    add("--isolation", choices=("worktree", "cluster"), help="give each a private copy")
    add("--schema", metavar="FILE|JSON", help="a JSON Schema for their reports")
    add("--max-turns", type=count, metavar="N", help="for each item")
    add("--timeout", type=seconds, metavar="SECONDS", help="for each item")
    add("--max-active", type=count, metavar="N", help="how many work at once")
    add_host_arguments(parser)
    parser.set_defaults(run=_run)


async def _run(args: argparse.Namespace) -> int:
    from subagents.commands.jobs.running import ItemLimits, run_job

    async with host_for_job(args) as host:
        job = await _job(host, args)
        job = replace(job, max_active=args.max_active or job.max_active)
        limits = ItemLimits(args.max_turns, args.timeout)
        bar = sys.stderr.isatty() and not args.detach
        return await run_job(host, job, limits, at_most=args.limit, bar=bar)


async def _job(host: "Host", args: argparse.Namespace) -> "Job":
    from subagents.commands.jobs.job import CHANGEABLE, FIXED, Job, find_job
    from subagents.items.files import parse_items
    from subagents.run.request import vet_merge_check

    if args.out == Path("-"):
        raise UsageError("--out must be a regular file, so that -c can complete it")
    out = args.out and args.out.resolve()
    text = await _read_items(args.items) if args.items else ""
    source = "stdin" if args.items == "-" else args.items or ""
    job = find_job(host, out, args.task) if args.again else None
    task = args.task or (job.fixed["task"] if job else "")
    items = parse_items(text, source, task, args.items_format)
    fixed = {name: value for name in FIXED if (value := getattr(args, name))}
    changes = {name: value for name in CHANGEABLE if (value := getattr(args, name))}
    if args.schema:
        fixed["schema"] = _read_schema(args.schema)
    extensions = [str(path) for path in args.extension]
    merge_check = args.merge_check and vet_merge_check(args.merge_check)
    if job:
        job = replace(job, merge_check=merge_check or job.merge_check)
        if args.model:
            fixed.pop("provider", None)  # it only says where that model is
        job.check_same(items, fixed, extensions)
        return replace(job, merge=job.merge or args.merge, extensions=extensions, changes=changes)
    if not (args.task and args.items and out):
        missing = f"No such job was started in {host.cwd}; a" if args.again else "A"
        raise UsageError(f"{missing} new job needs TASK, --items and --out")
    if not items:
        raise UsageError(f"{source} holds no items")
    if (merge := args.merge or bool(args.branch)) or merge_check:
        fixed.setdefault("isolation", "worktree")
    return Job(out, items, fixed, merge, extensions, changes=changes, merge_check=merge_check)


async def _read_items(source: str) -> str:
    from coordinator.aio import read_stdin

    if source != "-":
        return _read_file(source)
    try:
        return (await read_stdin()).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError("The items on stdin are not UTF-8 text") from error


def _read_schema(given: str) -> "Json":
    from coordinator.transcript.codec import loads

    inline = given.lstrip().startswith("{")
    where = "--schema" if inline else given
    try:
        schema = loads(given if inline else _read_file(given))
    except ValueError as error:
        raise UsageError(f"{where} is not JSON: {error}") from error
    if not isinstance(schema, dict) or not schema:
        raise UsageError(f"{where} must hold a JSON Schema: an object with at least one keyword")
    return schema


def _read_file(name: str) -> str:
    from coordinator.files import read_text

    if (text := read_text(Path(name))) is None:
        raise UsageError(f"No such file: {name}")
    return text
