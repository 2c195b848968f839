"""The `subagents` command."""

import argparse
import os
from pathlib import Path

from coordinator import (
    Host,
    Options,
    Parser,
    SessionError,
    Transcript,
    run_command,
    write_out,
)
from subagents.listing import list_as_json, list_as_text, saved_roster, show_child
from subagents.roster import Roster


def build_parser() -> Parser:
    parser = Parser(prog="subagents", description="Look at and run a session's child agents.")
    commands = parser.add_subparsers(dest="command", required=True, parser_class=Parser)

    listing = commands.add_parser("list", help="a session's children and their cost")
    listing.add_argument("--json", action="store_true", help="print one JSON object")
    listing.set_defaults(run=_list)
    show = commands.add_parser("show", help="one child's transcript")
    show.add_argument("id", help="its short ID, full ID or name")
    show.set_defaults(run=_show)
    for command in (listing, show):
        command.add_argument("--session", metavar="PATH|ID", help="default: this folder's latest")
        command.add_argument("--session-dir", type=Path, metavar="DIR", help="where sessions lie")
    return parser


def main() -> int:
    args = build_parser().parse_args()
    return run_command(lambda: args.run(args))


async def _saved_roster(args: argparse.Namespace) -> Roster:
    options = Options(cwd=Path.cwd(), env=os.environ, session_dir=args.session_dir)
    async with Host(options) as host:
        path = host.directory.find(args.session) if args.session else host.directory.latest()
        if path is None:
            raise SessionError(f"No session has been saved for {host.cwd}")
        transcript = Transcript.load(path)
        roster = saved_roster(transcript)
        for problem in filter(None, [transcript.damage, *roster.damage]):
            host.warn(problem)
    return roster


async def _list(args: argparse.Namespace) -> int:
    write_out((list_as_json if args.json else list_as_text)(await _saved_roster(args)))
    return 0


async def _show(args: argparse.Namespace) -> int:
    write_out(show_child((await _saved_roster(args)).find(args.id)))
    return 0
