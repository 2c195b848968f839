"""`subagents report` and `subagents review`."""

import argparse

from coordinator.modes.arguments import add_host_arguments
from subagents.commands import Commands, add_folder_arguments


def add_parser(commands: Commands) -> None:
    about = "what a job did, and what needs a person"
    report = commands.add_parser("report", help=about, description=about)
    report.add_argument(
        "--format",
        choices=("text", "markdown", "html", "json"),
        default="text",
        help="markdown is a pull request's body, and html one page with the diffs",
    )
    about = "look through a job's changes, and accept, reject or retry them"
    review = commands.add_parser("review", help=about, description=about)
    for command in (report, review):
        about = "any ID or item of the job; default: this folder's latest"
        command.add_argument("id", nargs="?", metavar="ID", help=about)
        command.add_argument("--session", metavar="PATH|ID", help="look only in this session")
        command.set_defaults(run=_run)
    add_folder_arguments(report)
    add_host_arguments(review)


async def _run(args: argparse.Namespace) -> int:
    if args.command == "review":
        from subagents.commands.children.reviewing import review

        return await review(args)
    from subagents.commands.reporting import print_report

    return await print_report(args)
