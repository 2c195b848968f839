"""`subagents list` and `subagents show`."""

import argparse

from subagents.commands import (
    Commands,
    add_folder_arguments,
    add_id_arguments,
    add_state_argument,
    host_for_folder,
)


def add_parser(commands: Commands) -> None:
    listing = commands.add_parser("list", help="a session's children and their cost")
    listing.add_argument("--json", action="store_true", help="print one JSON object")
    add_state_argument(listing)
    show = commands.add_parser("show", help="a child's transcript")
    for command in (listing, show):
        add_id_arguments(command, required=command is show)
        add_folder_arguments(command)
        command.set_defaults(run=_run)


async def _run(args: argparse.Namespace) -> int:
    from coordinator.modes.process import write_out
    from subagents.commands.children import printing
    from subagents.commands.finding import find_ids

    async with host_for_folder(args, only_reads=True) as host:
        for found in find_ids(host, args.ids, args.session):
            roster, _ = await found.read(host)
            if args.command == "show":
                shown = map(printing.show_child, found.subagents(roster))
                write_out("\n\n".join(shown) or "No subagents.")
            else:
                rows = printing.rows_to_list(roster, found, args.state)
                as_list = printing.list_as_json if args.json else printing.list_as_text
                write_out(as_list(roster, rows))
    return 0
