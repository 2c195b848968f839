"""One GET, which follows redirects and connects only to addresses that were checked."""

import socket
import ssl
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiohttp
import anyio
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from coordinator.errors import UsageError
from coordinator.providers.failures import Failure
from coordinator.providers.http.certificates import tls_context
from coordinator.providers.http.proxies import proxy_for
from coordinator.providers.http.transport import network_cause
from coordinator.text import one_line
from coordinator.tools.web.addresses import is_allowed, public_addresses

MAX_DOWNLOAD = 4 << 20
MAX_REDIRECTS = 5
_LONGEST_URL = 8000
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {
    "User-Agent": "subagent-coordinator",
    "Accept": "text/markdown, text/html;q=0.9, text/plain;q=0.9, */*;q=0.5",
}


class Download(NamedTuple):
    url: URL
    status: int
    content_type: str
    charset: str | None
    body: bytes
    """Longer than `MAX_DOWNLOAD` if it was cut off."""
    redirect: str | None


class _Pinned(AbstractResolver):
    """A second look-up could give another answer than the one that was checked."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self._addresses = addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        pass


async def download(address: str, allowed: Sequence[str]) -> Download:
    url = _parse(address if "://" in address else f"https://{address}", URL())
    if "://" not in address and url.port != 443 and is_allowed(url, allowed):
        url = url.with_scheme("http")  # `localhost:3000`
    for _ in range(MAX_REDIRECTS + 1):
        try:
            answer = await _get(url, allowed)
        except (aiohttp.ClientError, OSError) as error:
            raise UsageError(f"Cannot fetch from {url.host}: {_cause(error)}") from None
        except Failure as failure:
            raise UsageError(str(failure)) from None
        if answer.redirect is None:
            return answer
        url = _parse(answer.redirect, url)
    raise UsageError(f"Gave up after {MAX_REDIRECTS} redirects, the last to {url.host}.")


def _parse(address: str, base: URL) -> URL:
    try:
        url = base.join(URL(address)).with_fragment(None)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.raw_host or len(address) > _LONGEST_URL:
        raise UsageError(f"{one_line(address)} is not an http:// or https:// address.")
    if url.user or url.password:
        raise UsageError("An address cannot hold a user name or password.")
    return url


async def _get(url: URL, allowed: Sequence[str]) -> Download:
    proxy, target, resolver = proxy_for(url), url, None
    options: dict[str, Any] = {"headers": _HEADERS, "proxy": proxy, "allow_redirects": False}
    if not is_allowed(url, allowed):
        addresses = await public_addresses(url)
        if proxy:
            # Given the name, the proxy would look it up again, and from inside its own network.
            target = url.with_host(min(addresses, key=lambda address: ":" in address))
            options["headers"] = _HEADERS | {"Host": url.host_port_subcomponent or ""}
            options["server_hostname"] = url.raw_host if url.scheme == "https" else None
        else:
            resolver = _Pinned(addresses)
    tls: ssl.SSLContext | bool = True
    if any(hop and hop.scheme == "https" for hop in (url, proxy)):
        tls = await anyio.to_thread.run_sync(tls_context)
    async with (
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=resolver, ssl=tls),
            timeout=aiohttp.ClientTimeout(),
            max_field_size=1 << 16,  # content security policies outgrow the default
        ) as session,
        session.get(target, **options) as response,
    ):
        redirect = response.headers.get("Location") if response.status in _REDIRECTS else None
        body = bytearray()
        while redirect is None and len(body) <= MAX_DOWNLOAD:
            if not (chunk := await response.content.read(1 << 16)):
                break
            body += chunk
        kind = response.content_type
        return Download(url, response.status, kind, response.charset, bytes(body), redirect)


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return (
            f"the proxy answered HTTP {error.status}. If it takes only names, the user can list "
            "this host in the webFetchAllow setting."
        )
    return network_cause(error)
