"""The commands for children's work: `diff`, `merge`, `discard`, `undo` and `retry`."""

import argparse

from coordinator.modes.arguments import add_host_arguments
from subagents.commands import Commands, add_folder_arguments, add_id_arguments, add_state_argument
from subagents.flags import add_option_flags
from subagents.options import FOR_MERGE, FOR_RETRY

_ABOUT = {
    "diff": "show what children changed, merged or not",
    "merge": "test unmerged changes, and apply them to your files",
    "discard": "drop unmerged changes for good",
    "undo": "take back merged changes, or with no ID the last merge",
    "retry": "give a child another run, or a batch's failures",
}


def add_parser(commands: Commands) -> None:
    for name, about in _ABOUT.items():
        parser = commands.add_parser(name, help=about, description=about)
        add = parser.add_argument
        add_id_arguments(parser, required=name not in ("undo", "merge"))
        if name == "retry":
            add("-m", "--message", help="what to do differently; it may also follow the IDs")
            add_option_flags(parser, FOR_RETRY)
        elif name == "merge":
            add("--held", action="store_true", help="accept all held work; the ID is then optional")
            add_option_flags(parser, FOR_MERGE)
        elif name == "diff":
            add_state_argument(parser)
        (add_folder_arguments if name == "diff" else add_host_arguments)(parser)
        parser.set_defaults(run=_run)


async def _run(args: argparse.Namespace) -> int:
    from subagents.commands.children import changes

    return await (changes.diff if args.command == "diff" else changes.change)(args)
