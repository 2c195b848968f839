"""`subagents fix`."""

import argparse

from subagents.commands import Commands
from subagents.commands.run import add_shared_arguments, run_from_arguments


def add_parser(commands: Commands) -> None:
    about = "fix what a command reports, with one child for each file, until it passes"
    parser = commands.add_parser("fix", help=about, description=about)
    add = parser.add_argument
    add("fix", nargs="?", metavar="CMD", help="a compiler, linter or test run that fails")
    add("task", nargs="?", metavar="TASK", help="what each child is told besides its findings")
    add("--demo", action="store_true", help="try it on a scratch project; needs no key")
    add_shared_arguments(parser)
    parser.hide(["--readonly", "--merge"])  # a fix always changes files, and always merges
    parser.set_defaults(items=None, items_format=None, after_field=None, run=_run)


async def _run(args: argparse.Namespace) -> int:
    if not args.demo:
        return await run_from_arguments(args)
    from coordinator import UsageError
    from subagents.commands.jobs.demo import run_demo

    if args.fix or args.again:
        raise UsageError("--demo uses its own project and command; run it with no other arguments")
    return await run_demo()
