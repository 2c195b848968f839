"""All that touches the SDK's client: connecting, listing tools and calling one."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version

import anyio
import httpx2
from mcp.client import Client, Transport
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import Implementation, ToolListChangedNotification

from coordinator.errors import CoordinatorError, describe
from coordinator.tools.mcp.config import ConnectionSpec
from coordinator.tools.mcp.oauth import SignIn
from coordinator.tools.mcp.quirks import mend_answers
from coordinator.tools.mcp.stdio import stdio_transport
from coordinator.tools.processes.client import Guardian
from coordinator.tools.processes.pipes import MAX_MESSAGE
from coordinator.transcript.codec import dumps, loads
from coordinator.transcript.messages import Json

MAX_TOOLS = 1000
_NAME = "subagent-coordinator"

# With no handler, Python prints the SDK's tracebacks over the app's screen.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class ConnectionLost(CoordinatorError):
    """The connection is of no more use."""

    def __init__(self, cause: str, *, may_have_run: bool) -> None:
        super().__init__(cause)
        self.may_have_run = may_have_run


def cause_of(error: BaseException, sign_in: SignIn) -> str:
    error = _first(error)
    if isinstance(error, AuthorizationRequiredError):
        return sign_in.refused(error)
    if isinstance(error, httpx2.HTTPStatusError):  # its own text has the URL, and any token in it
        return _status(error.response.status_code, sign_in)
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        return describe(error.__cause__)
    return error.message if isinstance(error, MCPError) else describe(error)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _status(code: int, sign_in: SignIn) -> str:
    return f"HTTP {code}" + (f"; {sign_in.cure()}" if code in (401, 403) else "")


class McpConnection:
    def __init__(self, client: Client, launch: ConnectionSpec, sign_in: SignIn) -> None:
        self._sign_in = sign_in
        self._client = client
        self._launch = launch

    async def list_tools(self) -> list[Json]:
        """In the protocol's own shape."""
        tools: dict[str, Json] = {}
        cursors: list[str | None] = [None]
        while self._client.server_capabilities.tools is not None:
            page = await self._client.list_tools(cursor=cursors[-1])
            known = len(tools)
            for tool in page.tools:
                tools.setdefault(tool.name, tool.model_dump(by_alias=True, exclude_none=True))
            if len(tools) > MAX_TOOLS:
                raise CoordinatorError(f"it lists more than {MAX_TOOLS} tools")
            # Some servers give a cursor on their last page too, or ignore the one they are sent.
            if page.next_cursor in cursors or (page.tools and len(tools) == known):
                break
            if len(cursors) > MAX_TOOLS:
                break
            cursors.append(page.next_cursor)
        return [tool for name, tool in tools.items() if name]

    async def call(self, tool: str, arguments: Json) -> Json:
        timeout = self._launch.timeout
        arguments = loads(dumps(arguments))  # a lone surrogate would end the shared connection

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            patience.deadline = anyio.current_time() + timeout

        try:
            with anyio.move_on_after(timeout) as patience:
                result = await self._client.call_tool(tool, arguments, None, on_progress)
                return result.model_dump(mode="json", by_alias=True, exclude_none=True)
        except SessionNotFoundError as error:
            raise ConnectionLost("it forgot this session", may_have_run=False) from error
        except ConnectionClosedError as error:
            cause = cause_of(error, self._sign_in)
            if self._launch.transport != "http":  # there, each call has a connection of its own
                raise ConnectionLost(cause, may_have_run=True) from error
            raise CoordinatorError(f"{cause}. The call may have run.") from error
        except (MCPError, OAuthError) as error:
            raise CoordinatorError(cause_of(error, self._sign_in)) from error
        raise CoordinatorError(f"no answer or progress for {timeout:g} s. The call may have run.")


@asynccontextmanager
async def connect(
    launch: ConnectionSpec,
    guardian: Guardian,
    sign_in: SignIn,
    on_tools_changed: Callable[[], None],
) -> AsyncIterator[McpConnection]:
    statuses: list[int] = []
    auth = await sign_in.auth()

    async def on_response(response: httpx2.Response) -> None:
        statuses[:] = [response.status_code]

    async def on_message(message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            on_tools_changed()

    async def enter(stack: AsyncExitStack, mode: str) -> Client:
        transport: Transport
        if launch.transport == "stdio":
            transport = stdio_transport(launch, guardian)
        elif launch.transport == "sse":
            transport = sse_client(
                launch.url, dict(launch.headers), launch.timeout, 86_400, auth=auth
            )
        else:
            http = httpx2.AsyncClient(
                headers=launch.headers,
                auth=auth,
                timeout=httpx2.Timeout(None, connect=launch.timeout),
                event_hooks={"response": [on_response]},
            )
            transport = streamable_http_client(
                launch.url,
                http_client=await stack.enter_async_context(http),
                max_sse_event_size=MAX_MESSAGE,
                keep_open_on_network_error=True,
            )
        client = Client(
            transport,
            mode=mode,
            message_handler=on_message,
            client_info=Implementation(name=_NAME, version=version(_NAME)),
            validate_tool_results=False,
            cache=None,
            middleware=[mend_answers],
        )
        return await stack.enter_async_context(client)

    async with AsyncExitStack() as stack:
        # The handshake comes first, since some older servers die of the SDK's probe for a newer
        # protocol. Only a server that refuses the handshake is probed.
        for mode in ("legacy", "auto"):
            try:
                client = await enter(stack, mode)
                break
            except Exception as error:
                refusal = _first(error)
                if not isinstance(refusal, MCPError) or isinstance(refusal, ConnectionClosedError):
                    raise
                if mode == "auto" and statuses and statuses[0] > 400:
                    raise CoordinatorError(_status(statuses[0], sign_in)) from error
                if mode == "auto":
                    raise
        yield McpConnection(client, launch, sign_in)
