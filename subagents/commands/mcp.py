"""`subagents mcp`."""

import argparse
import os

from coordinator import add_host_arguments, options_from
from subagents.commands import Commands


def add_parser(commands: Commands) -> None:
    about = "serve the subagent tool to an MCP client, over stdio"
    parser = commands.add_parser("mcp", help=about, description=about)
    parser.add_argument(
        "--session", metavar="PATH|ID", help="default: this folder's newest unused MCP session"
    )
    add_host_arguments(parser)
    parser.set_defaults(run=_serve)


async def _serve(args: argparse.Namespace) -> int:
    from coordinator import Host
    from subagents.api import delegating
    from subagents.mcp_server import adopt_session, serve

    async with Host(delegating(options_from(args, os.environ))) as host:
        await serve(await adopt_session(host, args.session))
    return 0
