"""The `coordinator` command: parses arguments, makes a `Host` and starts a mode."""

import argparse
import os
import re
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from coordinator.modes.arguments import Parser, add_host_arguments, names, options_from

if TYPE_CHECKING:
    from coordinator.host import Host
    from coordinator.resources.options import Options
    from coordinator.session.agent import AgentSession
    from coordinator.transcript.messages import Json

_STDIN_NOTICE_SECONDS = 2
_EXAMPLES = """\
coordinator --demo
coordinator -c
coordinator -p @src/app.py 'Explain this file'
git diff | coordinator -p 'Review this change' --max-cost 1"""


def build_parser() -> Parser:
    parser = Parser(
        prog="coordinator",
        usage="coordinator [options] [@file ...] [message ...]",
        description="A coding agent that hands work to child agents. With no -p it opens the app.",
    )
    parser.set_examples(_EXAMPLES)
    parser.add_argument("messages", nargs="*", help="prompts, sent in turn; @file attaches a file")
    parser.add_argument("--version", action="store_true", help="print the version")

    add = parser.add_argument_group("modes").add_argument
    add("-p", "--print", action="store_true", help="answer, print the answer and exit")
    modes = ("text", "json", "rpc", "acp")
    add(
        "--mode",
        choices=modes,
        default="text",
        help="json prints events; rpc also takes commands; acp serves an editor",
    )
    add("--schema", metavar="FILE|JSON", help="with -p: the answer is JSON that matches this")
    add("--demo", action="store_true", help="try it with a scripted model; needs no key")
    add("--export", metavar="SESSION", help="write a session as HTML, to the path that follows")
    add("--doctor", action="store_true", help="show what is loaded and skipped; contacts nothing")
    add("--list-models", nargs="?", const="", metavar="SEARCH", help="list the usable models")

    sessions = parser.add_argument_group("sessions")
    add = sessions.add_mutually_exclusive_group().add_argument
    add("-c", "--continue", dest="latest", action="store_true", help="continue the latest session")
    add("-r", "--resume", nargs="?", const="", metavar="ID", help="continue this one, or pick one")
    add("--session", metavar="PATH|ID", help="open this session; the start of an ID is enough")
    add("--no-session", action="store_true", help="keep nothing after exit")
    sessions.add_argument("-n", "--name", help="name the session")

    add_host_arguments(parser)
    parser.add_argument(
        "--models", type=names, default=[], metavar="LIST", help="the models that Ctrl+P cycles"
    )
    return parser


def main() -> int:
    args = build_parser().parse_intermixed_args()
    if args.version:
        from importlib.metadata import version

        print(version("subagent-coordinator"))
        return 0
    from coordinator.modes.process import run_command

    return run_command(lambda: _run(args))


async def _run(args: argparse.Namespace) -> int:
    from coordinator.errors import UsageError
    from coordinator.export.command import setup as add_export
    from coordinator.host import Host
    from coordinator.modes.prompts import UserPrompt, prompts_from

    options = options_from(
        args, os.environ, models=args.models, demo=args.demo, save_sessions=not args.no_session
    )

    def new_host(options: "Options") -> Host:
        host = Host(options)
        host.add_extension(add_export, "export")
        return host

    host = new_host(options)
    if args.list_models is not None:
        from coordinator.modes.list_models import list_models

        async with host:
            return list_models(host.models, args.list_models)
    if args.doctor:
        from coordinator.modes.doctor import run_doctor

        return await run_doctor(host)
    if args.export:
        from coordinator.modes.export import run_export

        async with host:
            return await run_export(host, args.export, *args.messages[:1])
    _settle_resume(args)
    schema = _read_schema(args)
    opening = partial(_open_session, host, args)
    if args.mode == "acp":
        if args.messages or args.resume or args.latest or args.session or args.name:
            raise UsageError(
                "--mode acp gets its prompts and sessions from the editor; give neither on the "
                "command line"
            )
        from coordinator.modes.acp import run_acp

        return await run_acp(options, new_host)
    if args.mode == "rpc":
        from coordinator.modes.rpc import run_rpc

        if args.messages or args.resume:
            raise UsageError("--mode rpc takes its prompts on stdin, and cannot pick a session")
        return await run_rpc(host, partial(opening, wakes=True))

    at_terminal = sys.stdin is not None and sys.stdin.isatty()
    piped = b"" if at_terminal or sys.stdin is None else await _read_stdin(bool(args.messages))
    prompts = prompts_from(args.messages, piped.decode("utf-8-sig", "replace"), Path.cwd())
    if at_terminal and sys.stdout.isatty() and not (args.print or schema) and args.mode == "text":
        from coordinator.modes.tui import run_app

        return await run_app(host, partial(opening, wakes=True), prompts, pick=args.resume)
    if args.resume:
        raise UsageError("-r needs the terminal app to pick a session; give its ID, or use -c")
    if not prompts and not args.demo:
        raise UsageError('No prompt given; try: coordinator -p "your question"')
    from coordinator.modes.print import run_print
    from coordinator.modes.process import private_pipes
    from coordinator.modes.stopping import run_stoppably

    with private_pipes() if args.mode == "json" else nullcontext() as pipes:
        async with host:
            session = await opening(wakes=False)
            prompts = [p.redacted(host.secrets) for p in prompts] or [UserPrompt(host.demo.prompt)]
            if pipes is None:
                return await run_stoppably(
                    host, session, partial(run_print, host, session, prompts, schema)
                )
            from coordinator.modes.json import run_json

            work = partial(run_json, host, session, prompts, pipes[1], schema)
            return await run_stoppably(host, session, work)


def _read_schema(args: argparse.Namespace) -> "Json | None":
    if args.schema is None:
        return None
    from coordinator.errors import UsageError
    from coordinator.schemas.answers import check_schema, read_schema

    if args.mode in ("rpc", "acp"):
        raise UsageError(f"--schema works with -p and --mode json, and not with --mode {args.mode}")
    return check_schema(read_schema(args.schema))


def _settle_resume(args: argparse.Namespace) -> None:
    """One word after `-r` names a session, and must not be paid for as a prompt. A sentence, a
    file or a command is the first message, for the session that is picked."""
    from coordinator.errors import UsageError

    if args.resume:
        args.messages.insert(0, args.resume)
    first, args.resume = "".join(args.messages[:1]), args.resume is not None
    if args.latest and re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f-]+)?|[^@\s]+\.jsonl", first):
        raise UsageError(f"-c takes no session; to open that one: --resume {first}")
    if args.resume and re.fullmatch(r"[\w-]+|[^@].*\.jsonl", first):
        args.session, args.resume = args.messages.pop(0), False
        if first.endswith(".jsonl") and not os.path.isfile(os.path.expanduser(first)):
            raise UsageError(f"There is no session at {first}")


async def _read_stdin(prompted: bool) -> bytes:
    """It waits however long that takes: a slow command's output may be the prompt's subject."""
    import asyncio

    from coordinator.aio import read_stdin

    cure = "if nothing is to come, add < /dev/null" if prompted else "the prompt is read from there"
    words = f"Waiting for stdin to end; {cure}"
    notice = asyncio.get_running_loop().call_later(
        _STDIN_NOTICE_SECONDS, partial(print, words, file=sys.stderr, flush=True)
    )
    try:
        return await read_stdin(sys.stdin.fileno())
    finally:
        notice.cancel()


async def _open_session(
    host: "Host", args: argparse.Namespace, picked: Path | None = None, *, wakes: bool
) -> "AgentSession":
    source = host.directory.latest() if args.latest else picked or args.session
    if wakes:
        from coordinator.modes.background.handover import open_or_take_back

        session = await open_or_take_back(host, source)
    else:
        session = await host.open_session(source)
    if args.name:
        session.set_name(args.name)
    return session
