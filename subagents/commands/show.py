"""`subagents list` and `subagents show`."""

import argparse
from typing import TYPE_CHECKING

from subagents.commands import Commands, add_folder_arguments, host_for_folder, session_path

if TYPE_CHECKING:
    from subagents.state.roster import Roster


def add_parser(commands: Commands) -> None:
    listing = commands.add_parser("list", help="a session's children and their cost")
    listing.add_argument("--json", action="store_true", help="print one JSON object")
    show = commands.add_parser("show", help="one child's transcript")
    show.add_argument("id", help="its short ID, full ID or name")
    for command in (listing, show):
        command.add_argument("--session", metavar="PATH|ID", help="default: this folder's latest")
        add_folder_arguments(command)
        command.set_defaults(run=_run)


async def _run(args: argparse.Namespace) -> int:
    from coordinator.modes.process import write_out
    from subagents.commands.children.printing import list_as_json, list_as_text, show_child

    roster = await _saved_roster(args)
    if args.command == "show":
        write_out(show_child(roster.find(args.id)))
    else:
        write_out(list_as_json(roster) if args.json else list_as_text(roster))
    return 0


async def _saved_roster(args: argparse.Namespace) -> "Roster":
    from subagents.migration.opening import read_session
    from subagents.state.roster import load_roster

    async with host_for_folder(args) as host:
        roster = load_roster(session_path(host, args.session))
        await read_session(host, roster)
        for problem in filter(None, [roster.transcript.damage, *roster.damage]):
            host.warn(problem)
    return roster
