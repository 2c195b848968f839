"""The subcommands of `subagents`. Each module adds its own parser."""

import argparse
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from coordinator.modes.arguments import Parser, options_from

if TYPE_CHECKING:
    from coordinator import Host

Commands: TypeAlias = "argparse._SubParsersAction[Parser]"


def add_folder_arguments(parser: Parser) -> None:
    """For a command that opens no session. A trusted project may say where its sessions lie."""
    add = parser.add_argument
    add("--session-dir", type=Path, metavar="DIR", help="where sessions lie")
    add("--approve", action=argparse.BooleanOptionalAction, help="trust the project for this run")


def command_text(text: str) -> str:
    """An unset shell variable must not turn a check off."""
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("expected a whole number above 0")
    return int(text)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("expected a number above 0")
    return float(text)


def session_path(host: "Host", reference: str | None) -> Path:
    from coordinator import SessionError

    path = host.directory.find(reference) if reference else host.directory.latest(programs=True)
    if path is None:
        raise SessionError(f"No session has been saved for {host.cwd}")
    return path


def host_for_job(args: argparse.Namespace) -> "Host":
    """For children with no parent model."""
    from coordinator import Host
    from subagents.tool.client import with_subagent_tool

    settings = {"subagents": {"maxActive": args.max_active}} if args.max_active else {}
    return Host(with_subagent_tool(options_from(args, os.environ, settings=settings)))


def host_for_folder(args: argparse.Namespace) -> "Host":
    from coordinator import Host, Options

    cwd, env = Path.cwd(), os.environ
    return Host(Options(cwd=cwd, env=env, session_dir=args.session_dir, approve=args.approve))
