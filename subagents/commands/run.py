"""`subagents run`."""

import argparse
import sys
from pathlib import Path

from coordinator.modes.arguments import Parser, add_host_arguments
from subagents.commands import Commands
from subagents.flags import add_job_flags, add_option_flags, count
from subagents.options import OPTIONS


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
    after = "the field of a record that names the items which must land before it starts"
    add("--after", dest="after_field", metavar="FIELD", help=after)
    add_shared_arguments(parser)
    parser.set_defaults(fix=None, run=run_from_arguments)


def add_shared_arguments(parser: Parser) -> None:
    """Add the flags that `run` and `fix` both take."""
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="gets one line of JSON for each item; by default, a file beside the job's session",
    )
    add(
        "-c",
        "--continue",
        dest="again",
        action="store_true",
        help="finish the job for --out, or else this folder's last",
    )
    add("--merge", action="store_true", help="work in worktrees, then apply the changes")
    add("--dry-run", action="store_true", help="show what would happen, and spend nothing")
    add("--limit", type=count, metavar="N", help="run only N items, and forecast the rest")
    add_job_flags(parser)
    add_option_flags(parser, tuple(OPTIONS))
    add_host_arguments(parser)


async def run_from_arguments(args: argparse.Namespace) -> int:
    from subagents.commands.jobs.reading import read_job
    from subagents.commands.jobs.running import run_job

    job = await read_job(args)
    async with job.make_host(args) as host:
        bar = sys.stderr.isatty() and not args.detach
        return await run_job(host, job, at_most=args.limit, bar=bar, dry_run=args.dry_run)
