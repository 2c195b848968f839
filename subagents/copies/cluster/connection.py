"""Reaches the scheduler that the settings name, or starts a cluster on this machine."""

import asyncio
import importlib
import importlib.util
import ipaddress
import logging
import subprocess
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from coordinator import ConfigError, CoordinatorError, UsageError
from coordinator.errors import describe, needs_extra
from coordinator.transcript.codec import loads
from subagents.settings import ClusterSettings

_CONNECT_SECONDS = 10
_START_SECONDS = 60
_CLOSE_SECONDS = 5


def check_settings(settings: ClusterSettings) -> None:
    if not importlib.util.find_spec("distributed"):
        raise UsageError(needs_extra("Cluster isolation", "cluster"))
    if not (address := settings.address):
        return
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme not in ("tcp", "tls") or not parts.port or not parts.hostname:
            raise ValueError(address)
        if "@" in parts.netloc or parts.path or parts.query or parts.fragment:
            raise ValueError(address)  # Dask would read another host out of it than we do
    except ValueError:
        raise ConfigError(
            f"subagents.cluster.address must look like tls://host:8786, not {address!r}"
        ) from None
    if parts.scheme != "tls" and not _is_loopback(parts.hostname):
        raise ConfigError(
            f"Refused {address}: a scheduler that is not on loopback needs TLS. Use a tls:// "
            "address, and give Dask the certificates in distributed.comm.tls"
        )


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class ClusterConnection:
    def __init__(self, settings: ClusterSettings, env: Mapping[str, str]) -> None:
        """`env` is for a local cluster, and holds no key."""
        self.client: Any = None
        self._settings = settings
        self._env = env
        self._local: Process | None = None

    @property
    def usable(self) -> bool:
        return self.client is not None and self.client.status == "running"

    async def open(self) -> None:
        check_settings(self._settings)
        await self.close()
        if not (address := self._settings.address):
            self._local = await anyio.open_process(
                [sys.executable, "-P", "-m", "subagents.copies.cluster.local"],
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=self._env,
                start_new_session=True,
            )
        dask = await anyio.to_thread.run_sync(importlib.import_module, "distributed")
        # It writes to stderr, which belongs to the screen. What matters reaches us as an error.
        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module=r"distributed\.")
        security = None
        if not address:
            address, certificates = await self._local_address()
            security = dask.Security(require_encryption=True, **certificates)
        try:
            self.client = dask.Client(
                address,
                security=security,
                asynchronous=True,
                set_as_default=False,
                timeout=min(_CONNECT_SECONDS, self._settings.wait_seconds),
            )
            await asyncio.ensure_future(self.client)
        except Exception as error:
            cure = "; see distributed.comm.tls in Dask's settings" * address.startswith("tls")
            raise CoordinatorError(
                f"Cannot reach the Dask scheduler at {address}: {describe(error)}{cure}"
            ) from error

    async def _local_address(self) -> tuple[str, dict[str, str]]:
        assert self._local and self._local.stdout
        found = {"error": "it gave no answer"}
        with anyio.move_on_after(_START_SECONDS), suppress(anyio.IncompleteRead):
            lines = BufferedByteReceiveStream(self._local.stdout)
            found = loads(await lines.receive_until(b"\n", 1 << 16))
        if "error" in found:
            raise CoordinatorError(f"Cannot start a local cluster: {found['error']}")
        return found.pop("address"), found

    async def close(self) -> None:
        client, local, self.client, self._local = self.client, self._local, None, None
        if client is not None:
            with anyio.move_on_after(_CLOSE_SECONDS, shield=True), suppress(Exception):
                await asyncio.ensure_future(client.close())
        if local:
            # It ends when its input closes, and is killed if the deadline passes.
            with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
                await local.aclose()
