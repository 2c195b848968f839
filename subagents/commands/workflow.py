"""`subagents workflow`."""

import argparse

from coordinator.modes.arguments import add_host_arguments
from subagents.commands import Commands, count, host_for_job, seconds


def add_parser(commands: Commands) -> None:
    about = "run a script that starts children, with no parent model"
    parser = commands.add_parser("workflow", help=about, description=about)
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="or a saved workflow's name; none lists those")
    add("args", nargs="*", metavar="ARG", help="what the script finds in args")
    either = parser.add_mutually_exclusive_group().add_argument
    either(
        "-c", "--continue", dest="again", action="store_true", help="replay its last run, and go on"
    )
    either("--new", action="store_true", help="start afresh, though its last run is not done")
    add("--detach", action="store_true", help="return once it is saved, and let it go on")
    add("--max-active", type=count, metavar="N", help="how many children work at once")
    add("--timeout", type=seconds, metavar="SECONDS", help="for the whole workflow")
    add_host_arguments(parser)
    parser.set_defaults(run=_run)


async def _run(args: argparse.Namespace) -> int:
    from coordinator.modes.process import write_out
    from subagents.commands.jobs.script import run_workflow
    from subagents.workflows.library import list_saved

    async with host_for_job(args) as host:
        if args.file or args.again:
            return await run_workflow(host, args)
        write_out(list_saved(host))
        return 0
