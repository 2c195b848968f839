"""An MCP server on the official SDK: over stdio, or over `http` or `sse` on a loopback port."""

import os
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("tests", log_level="CRITICAL")
READS = ToolAnnotations(read_only_hint=True)


@server.tool(annotations=READS)
def pid() -> str:
    return f"pid {os.getpid()}"


@server.tool(annotations=READS)
def variable(name: str) -> str:
    return f"{name} has {len(os.environ.get(name, ''))} characters"


@server.tool()
def repeat(text: str, times: int = 1) -> str:
    return text * times


@server.tool()
def crash() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
async def wait_for(path: str) -> str:
    Path(f"{path}.reached").touch()
    while not Path(path).exists():
        await anyio.sleep(0.01)
    return "arrived"


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "new", name="sprout")
    await context.session.send_tool_list_changed()
    return "grown"


def serve(kind, port):
    app = server.sse_app() if kind == "sse" else server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] != "http" or (b"authorization", b"Bearer dummy") in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})

    listener = socket.create_server(("127.0.0.1", int(port)))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(*sys.argv[1:])
    else:
        print("a banner that is not JSON", flush=True)
        server.run()
