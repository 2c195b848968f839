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
    """For a command that opens no session. A trusted project may say where its sessions lie."""
    add = parser.add_argument
    add("--session-dir", type=Path, metavar="DIR", help="where sessions lie")
    add("--approve", action=argparse.BooleanOptionalAction, help="trust the project for this run")


def session_path(host: "Host", reference: str | None) -> Path:
    from coordinator import SessionError

    path = host.directory.find(reference) if reference else host.directory.latest(programs=True)
    if path is None:
        raise SessionError(f"No session has been saved for {host.cwd}")
    return path


def host_for_folder(args: argparse.Namespace, ui: "UI | None" = None) -> "Host":
    from coordinator import Host, Options

    cwd, env = Path.cwd(), os.environ
    return Host(Options(cwd=cwd, env=env, session_dir=args.session_dir, approve=args.approve), ui)
