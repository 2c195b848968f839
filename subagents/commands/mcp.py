"""`subagents mcp`."""

import argparse
import os

from coordinator import UsageError
from coordinator.modes.arguments import add_host_arguments, options_from
from subagents.commands import Commands

_SERVING = "SUBAGENTS_MCP_SERVING"


def add_parser(commands: Commands) -> None:
    about = "serve the subagent tool to an MCP client, over stdio"
    parser = commands.add_parser("mcp", help=about, description=about)
    parser.add_argument(
        "--session", metavar="PATH|ID", help="default: this folder's newest unused MCP session"
    )
    add_host_arguments(parser)
    parser.set_defaults(run=_serve)


async def _serve(args: argparse.Namespace) -> int:
    # An mcp.json copied from a client lists this server, which would start itself without end.
    if _SERVING in os.environ:
        raise UsageError("subagents mcp cannot run inside itself; take it out of its own mcp.json")

    from coordinator import Host
    from coordinator.modes.process import private_pipes
    from subagents.mcp_server import adopt_session, serve
    from subagents.tool.client import with_subagent_tool

    options = options_from(args, {**os.environ, _SERVING: "1"})
    with private_pipes(blocking=True) as (source, sink):
        async with Host(with_subagent_tool(options)) as host:
            await serve(await adopt_session(host, args.session), source, sink)
    return 0
