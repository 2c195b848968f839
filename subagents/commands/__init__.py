"""The subcommands of `subagents`. Each module adds its own parser."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from coordinator.modes.arguments import Parser

if TYPE_CHECKING:
    from coordinator import UI, Host

Commands: TypeAlias = "argparse._SubParsersAction[Parser]"


def add_folder_arguments(parser: Parser) -> None:
    """Add the flags for a command that opens no session.

    Trust still matters to such a command, since a trusted project may say where its sessions are.
    """
    add = parser.add_argument
    add("--session-dir", type=Path, metavar="DIR", help="where sessions lie")
    add("--approve", action=argparse.BooleanOptionalAction, help="trust the project for this run")


def add_id_arguments(parser: Parser, *, required: bool) -> None:
    """Add `ids` and `--session`, which `finding.find_ids` looks up."""
    about = "the ID of a session, job, batch or child, a name, or an item's text"
    parser.add_argument("ids", nargs="+" if required else "*", metavar="ID", help=about)
    parser.add_argument("--session", metavar="PATH|ID", help="look only in this session")


def add_state_argument(parser: Parser) -> None:
    states = ("queued", "running", "asking", "interrupted", "done", "failed", "stopped", "limited")
    states_of_work = ("unmerged", "held", "refused", "landed", "merged", "discarded")
    parser.add_argument(
        "--state",
        action="append",
        default=[],
        choices=(*states, *states_of_work),
        metavar="STATE",
        help=f"only children that are {', '.join((*states, *states_of_work))}; repeatable",
    )


def host_for_folder(
    args: argparse.Namespace, ui: "UI | None" = None, *, only_reads: bool = False
) -> "Host":
    from coordinator import Host, Options

    cwd, env = Path.cwd(), os.environ
    options = Options(cwd=cwd, env=env, session_dir=args.session_dir, approve=args.approve)
    return Host(options, ui, only_reads=only_reads)
