"""`subagents workflow`."""

import argparse

from coordinator.modes.arguments import add_host_arguments
from subagents.commands import Commands, host_for_folder
from subagents.flags import add_job_flags, add_option_flags
from subagents.options import FOR_WORKFLOW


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
    add_job_flags(parser)
    add_option_flags(parser, FOR_WORKFLOW)
    add_host_arguments(parser)
    parser.set_defaults(run=_run)


async def _run(args: argparse.Namespace) -> int:
    from coordinator.modes.process import write_out
    from subagents.commands.jobs.script import run_workflow
    from subagents.workflows.library import list_saved

    if args.file or args.again:
        return await run_workflow(args)
    async with host_for_folder(args) as host:
        write_out(list_saved(host))
    return 0
