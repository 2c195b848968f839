"""`subagents diff`, `merge`, `discard`, `undo` and `retry`."""

import argparse

from coordinator.modes.arguments import add_host_arguments
from subagents.commands import Commands, add_folder_arguments
from subagents.commands.flags import add_option_flags
from subagents.options import FOR_MERGE, FOR_RETRY

_ABOUT = {
    "diff": "show a child's or a batch's unmerged changes",
    "merge": "test unmerged changes, and apply them to your files",
    "discard": "drop unmerged changes for good",
    "undo": "take back merged changes, which are then unmerged again",
    "retry": "give a child another run, or a batch's failures",
}


def add_parser(commands: Commands) -> None:
    for name, about in _ABOUT.items():
        parser = commands.add_parser(name, help=about, description=about)
        add = parser.add_argument
        if name == "undo":
            add("id", nargs="?", metavar="ID", help="default: the last merge")
        elif name == "merge":
            add("id", nargs="?", metavar="ID", help="its short ID, full ID or name")
            add("--held", action="store_true", help="accept all held work; the ID is then optional")
        else:
            add("id", metavar="ID", help="its short ID, full ID or name")
        add("--session", metavar="PATH|ID", help="default: this folder's latest")
        if name == "retry":
            add("message", nargs="?", metavar="MESSAGE", help="what it should do differently")
            add_option_flags(parser, FOR_RETRY)
        elif name == "merge":
            add_option_flags(parser, FOR_MERGE)
        (add_folder_arguments if name == "diff" else add_host_arguments)(parser)
        parser.set_defaults(run=_run)


async def _run(args: argparse.Namespace) -> int:
    from subagents.commands.children import changes

    return await (changes.diff if args.command == "diff" else changes.change)(args)
