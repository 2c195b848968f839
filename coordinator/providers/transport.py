"""The SDK clients, and the loop that reads one streamed response."""

import gc
import importlib
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

import anyio

from coordinator.errors import describe
from coordinator.providers.builtin import host_of
from coordinator.providers.credentials import Access
from coordinator.providers.draft import Draft
from coordinator.providers.failures import Failure, read_failure
from coordinator.providers.sse import EventParser
from coordinator.providers.wire.base import Wire

MAX_CONNECTIONS = 100_000  # the transport reads None as 100; the rate gate is the real limit
CONNECT_SECONDS = 60
_CLOSE_SECONDS = 0.5
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_importing = threading.Lock()


class Connection:
    """One SDK client, shared by every request with the same address and credentials."""

    def __init__(self, sdk_name: str, url: str, access: Access) -> None:
        """Slow, since it imports the SDK: call it in a worker thread."""
        with _importing:
            # An SDK builds thousands of lasting classes, which the collector would scan in vain.
            collecting, first = gc.isenabled(), sdk_name not in sys.modules
            gc.disable()
            try:
                self._sdk = importlib.import_module(sdk_name)
                self._http = importlib.import_module("httpx2")
                self._client = self._build(url, access)
                if first:
                    gc.freeze()
            finally:
                if collecting:
                    gc.enable()
        self._host = host_of(url)
        self._urls: dict[str, str] = {}
        # The SDK deep-copies the default of each option that a request leaves out.
        self._options = {"headers": {}, "params": {}, "max_retries": 0}
        self._options["timeout"] = self._client.timeout
        if sdk_name == "openai":
            self._options["security"] = {"bearer_auth": True}  # never OPENAI_ADMIN_KEY

    def _build(self, url: str, access: Access) -> Any:
        import ssl

        sdk, http = self._sdk, self._http
        anthropic = sdk.__name__ == "anthropic"
        base = sdk.AsyncAnthropic if anthropic else sdk.AsyncOpenAI
        headers: dict[str, str] = {}
        # The SDK's own defaults hold headers from the process's environment, whoever the server is.
        client_type = type(base.__name__, (base,), {"default_headers": headers})
        plain = url.startswith("http://")
        transport = sdk.DefaultAioHttpClient(
            limits=http.Limits(max_connections=MAX_CONNECTIONS, keepalive_expiry=30),
            follow_redirects=False,  # a redirect would carry the key to another host
            trust_env=host_of(url) not in _LOOPBACK,
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else True,  # skips loading CAs
        )
        client = client_type(
            api_key=access.key,
            base_url=url.removesuffix("/v1") if anthropic else url,
            max_retries=0,
            timeout=http.Timeout(None, connect=CONNECT_SECONDS),
            http_client=transport,
            **({"open_telemetry": False} if anthropic else {}),
        )
        client._custom_headers = {}  # *_CUSTOM_HEADERS land here, and no argument turns that off
        usual = {"content-type": "application/json", "user-agent": client.user_agent}
        if anthropic:
            usual |= {"anthropic-version": "2023-06-01", **client.auth_headers}
            if host_of(url) != "api.anthropic.com":
                usual["x-api-key"] = access.key  # some compatible servers know no bearer token
        headers.update((name.lower(), value) for name, value in (*usual.items(), *access.headers))
        return client

    async def stream(
        self, wire: Wire, body: bytes, draft: Draft, idle: float, on_begin: Callable[[], None]
    ) -> None:
        """Fill `draft` with a whole reply, or raise Failure."""
        parser, reader = EventParser(), wire.reader(draft)
        response = None
        broken: Failure | None = None
        with anyio.move_on_after(idle) as timer:
            try:
                draft.sent = True
                response = await self._post(wire.path, body)
                size = 0
                async for chunk in response.aiter_bytes():
                    if not (events := parser.feed(chunk)):
                        continue
                    reader.read(events)
                    if not size and draft.begun:
                        on_begin()
                    if draft.ended:
                        # Reading on to the end lets the connection be used again.
                        grace = anyio.current_time() + _CLOSE_SECONDS
                        timer.deadline = min(timer.deadline, grace)
                    elif draft.size != size and idle != math.inf:
                        size = draft.size
                        deadline = anyio.current_time() + idle
                        if deadline - timer.deadline > idle / 100:  # moving a timer is not free
                            timer.deadline = deadline
                if events := parser.close():
                    reader.read(events)
            except (self._http.HTTPError, OSError) as error:
                broken = Failure(
                    f"Lost the connection to {self._host}: {_cause(error)}", "transient"
                )
            finally:
                if response is not None and not response.is_closed:
                    with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
                        await response.aclose()
        if draft.stop:
            return
        if timer.cancelled_caught and not draft.ended:
            raise Failure(f"{self._host} sent no content for {idle:g} s", "transient")
        raise (
            broken
            or parser.stray_failure()
            or Failure("The stream ended before the reply was complete", "transient")
        )

    async def _post(self, path: str, body: bytes) -> Any:
        if path not in self._urls:  # joined once, not by the SDK for each request
            base = self._client.base_url
            self._urls[path] = str(base.copy_with(path=base.path.rstrip("/") + path))
        try:
            return await self._client.post(
                self._urls[path],
                content=body,
                cast_to=self._http.Response,
                options=self._options,
                stream=True,
            )
        except self._sdk.APIStatusError as error:
            response = error.response
            raise read_failure(error.body, response.status_code, response.headers) from None
        except self._sdk.APIConnectionError as error:
            message = f"Cannot reach {self._host}: {_cause(error)}. Is its server running?"
            raise Failure(message, "transient", refused=True) from None

    async def aclose(self) -> None:
        await self._client.close()


def _cause(error: BaseException) -> str:
    """The SDK's wrappers say only "Connection error", or call a closed connection a timeout."""
    while error.__cause__ is not None and str(error.__cause__):
        error = error.__cause__
    return str(error) or describe(error)
