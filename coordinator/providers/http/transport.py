"""Posts a request and reads its streamed response. It imports aiohttp, so it is loaded late."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import aiohttp
import anyio
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from coordinator.aio import Lull
from coordinator.errors import describe
from coordinator.providers.failures import Failure, read_failure
from coordinator.providers.http.batching import ReadBatcher
from coordinator.providers.http.certificates import tls_context
from coordinator.providers.http.proxies import proxy_for
from coordinator.providers.wire.base import Decoder
from coordinator.providers.wire.sse import EventParser
from coordinator.transcript.codec import dumps, loads
from coordinator.transcript.messages import Json

CONNECT_SECONDS = 60
_KEEP_ALIVE_SECONDS = 30
_CLOSE_SECONDS = 0.5
_MAX_HEADER_BYTES = 1 << 16
_IDLE_PERIODS = 12
"""How many idle timeouts a reply may last on keep-alives alone: by default an hour. A gateway
that has lost its upstream can send them for ever."""
_MAX_ERROR_BYTES, _ERROR_SECONDS = 1 << 20, 5
_USUAL_HEADERS = {"user-agent": "subagent-coordinator"}
_NETWORK_ERRORS = (aiohttp.ClientError, OSError)


class _Body(aiohttp.Payload):
    """Joined only while it is written, so that a waiting request holds no copy of its prompt."""

    def __init__(self, pieces: list[bytes]) -> None:
        super().__init__(pieces, content_type="application/json")
        self._pieces = pieces

    @property
    def size(self) -> int:
        return sum(map(len, self._pieces))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._pieces).decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        await writer.write(b"".join(self._pieces))


class Endpoint:
    """The connections to one address, shared by every request with the same credentials."""

    def __init__(self, base_url: str, path: str, headers: Mapping[str, str]) -> None:
        """May read certificates from disk: call it in a worker thread."""
        url = URL(base_url)
        self._headers = _USUAL_HEADERS | {name.lower(): value for name, value in headers.items()}
        if url.user or url.password:
            login = aiohttp.encode_basic_auth(url.user or "", url.password or "")
            self._headers["authorization"] = login
        prefix = url.raw_path.rstrip("/")
        if path.startswith("/v1/"):
            prefix = prefix.removesuffix("/v1")
        self._url = url.with_user(None).with_path(prefix + path, encoded=True, keep_query=True)
        self._host = url.host
        self._proxy = proxy_for(url)
        secure = any(hop and hop.scheme == "https" for hop in (url, self._proxy))
        self._tls = tls_context() if secure else None
        self._session: aiohttp.ClientSession | None = None
        self._batcher = ReadBatcher()
        self.lull = Lull()

    async def stream(
        self, body: list[bytes], decoder: Decoder, idle: float, on_begin: Callable[[], None]
    ) -> None:
        """Feed `decoder` a whole reply, or raise Failure."""
        parser, builder = self._parser(), decoder.builder
        response = None
        broken: Failure | None = None
        size, content_at = 0, anyio.current_time()
        with self._batcher.stream(), anyio.move_on_after(idle) as timer:
            try:
                builder.sent = True
                response = await self._post(body)
                builder.headers = response.headers
                while chunk := await response.content.readany():
                    if self.lull.on:
                        await self.lull.wait()
                    if events := parser.feed(chunk):
                        decoder.read(events)
                        if not size and builder.begun:
                            on_begin()
                    now = anyio.current_time()
                    if builder.ended:
                        if response.content.at_eof():
                            break
                        # Reading on to the end lets the connection be used again.
                        timer.deadline = min(timer.deadline, now + _CLOSE_SECONDS)
                        continue
                    if builder.size != size:
                        size, content_at = builder.size, now
                    deadline = min(now + idle, content_at + idle * _IDLE_PERIODS)
                    if deadline > timer.deadline + idle / 100:  # moving a timer is not free
                        timer.deadline = deadline
                    if self._batcher.should_pause(chunk):
                        await self._batcher.pause(response)
                if events := parser.close():
                    decoder.read(events)
            except _NETWORK_ERRORS as error:
                broken = Failure(
                    f"Lost the connection to {self._host}: {network_cause(error)}", "transient"
                )
            finally:
                if response is not None:
                    response.release()  # closes the connection if the response is not at its end
        if builder.stop:
            return
        if timer.cancelled_caught and not builder.ended:
            waited = max(idle, round(timer.deadline - content_at))
            raise Failure(f"{self._host} sent no content for {waited:g} s", "transient")
        raise (
            broken
            or parser.stray_failure()
            or Failure("The stream ended before the reply was complete", "transient")
        )

    async def fetch(self, body: Json | None, seconds: float) -> Any:
        """The JSON that answers a POST of `body`, or a GET. Raises Failure or ValueError."""
        with anyio.move_on_after(seconds), suppress(*_NETWORK_ERRORS):
            pieces = None if body is None else [dumps(body)]
            async with await self._request(self._url, self._headers, pieces) as response:
                return loads(await response.read())
        raise Failure(f"{self._host} did not answer", "transient")

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    def _parser(self) -> EventParser:
        return EventParser()

    async def _post(self, body: list[bytes]) -> aiohttp.ClientResponse:
        return await self._request(self._url, self._headers, body)

    async def _request(
        self, url: URL, headers: Mapping[str, str], body: list[bytes] | None
    ) -> aiohttp.ClientResponse:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,  # the rate gate is the limit
                keepalive_timeout=_KEEP_ALIVE_SECONDS,
                ssl=self._tls or True,
            ),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )
        try:
            response = await self._session.request(
                "POST" if body else "GET",
                url,
                data=_Body(body) if body else None,
                headers=headers,  # a session's own headers would go to the proxy too
                proxy=self._proxy,
                allow_redirects=False,  # a redirect would carry the key to another host
            )
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error) from None
        if 300 <= response.status < 400 and "location" in response.headers:
            response.release()
            raise _redirected(response.status, response.headers["location"])
        if response.status >= 300:
            raise read_failure(await _error_text(response), response.status, response.headers)
        return response

    def _unreachable(self, error: Exception) -> Failure:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            problem = error.certificate_error
            message = (
                f"The TLS certificate of {error.host} is not trusted: "
                f"{getattr(problem, 'verify_message', problem)}. "
                "For a private certificate authority, set SSL_CERT_FILE to its certificate"
            )
            return Failure(message, "fatal", refused=True)
        if type(error) is aiohttp.ClientResponseError:
            return Failure(
                f"{self._host}: {network_cause(error)}; check its address", "fatal", refused=True
            )
        if not self._proxy:
            message = f"Cannot reach {self._host}: {network_cause(error)}. Is its server running?"
            return Failure(message, "transient", refused=True)
        route = f"Cannot reach {self._host} through the proxy {self._proxy.host}:{self._proxy.port}"
        if isinstance(error, aiohttp.ClientHttpProxyError) and error.status == 407:
            message = f"{route}: HTTP 407 (check the user and password in the proxy's address)"
            return Failure(message, "fatal", refused=True)
        return Failure(f"{route}: {network_cause(error)}", "transient", refused=True)


def _redirected(status: int, location: str) -> Failure:
    # A query or a login in the address may hold a token.
    target = re.sub(r"[?#].*|(?<=//)[^/?#]*@", "", location)
    message = f"HTTP {status}: the server redirects to {target}"
    cure = "redirects are not followed: correct the provider's base URL"
    return Failure(message, "fatal", refused=True, status=status, cure=cure)


async def _error_text(response: aiohttp.ClientResponse) -> str:
    """As much of an error's body as arrives. Its status counts even if that is nothing."""
    body = b""
    try:
        with anyio.move_on_after(_ERROR_SECONDS), suppress(*_NETWORK_ERRORS):
            while len(body) < _MAX_ERROR_BYTES and (chunk := await response.content.readany()):
                body += chunk
    finally:
        response.release()
    return body.decode(errors="replace")


def network_cause(error: BaseException) -> str:
    """The innermost reason. aiohttp's own texts quote addresses, with any password in them."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"HTTP {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"the answer is not HTTP ({error.message})"
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return f"no connection within {CONNECT_SECONDS} s"
    while error.__cause__ is not None and str(error.__cause__):
        error = error.__cause__
    return str(error) or describe(error)
