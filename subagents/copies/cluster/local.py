"""The cluster that starts by itself: a scheduler and a worker in one process, on loopback.

It prints its address and the client's certificates as a line of JSON. It ends when its input
closes, so also when the coordinator is killed.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import anyio
import dask
from distributed import Scheduler, Security, Worker

from coordinator.disk import remove
from coordinator.errors import describe
from subagents.copies.cluster.worker import service_of

_LOOPBACK = "127.0.0.1"
_SETTINGS: dict[str, object] = {
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.idle-timeout": None,
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


async def _serve(folder: Path) -> None:
    dask.config.set({**_SETTINGS, "temporary-directory": str(folder)})
    security = Security.temporary()  # type: ignore[no-untyped-call]
    shared = {
        "host": _LOOPBACK,
        "protocol": "tls",
        "security": security,
        "dashboard": False,
        "dashboard_address": f"{_LOOPBACK}:0",
    }
    scheduler = await Scheduler(port=0, **shared)
    worker = await Worker(scheduler.address, name="local", memory_limit=0, **shared)
    for node in (scheduler, worker):
        node.http_server.stop()  # Dask opens one even with no dashboard
    names = ("tls_ca_file", "tls_client_cert", "tls_client_key")
    found = {"address": scheduler.address} | {name: getattr(security, name) for name in names}
    print(json.dumps(found), flush=True)
    await anyio.wait_readable(sys.stdin.fileno())
    service = service_of(worker)
    for link in list(service.tenants):
        await service.leave(link)


async def main() -> None:
    folder = Path(tempfile.mkdtemp(prefix="subagents-cluster-"))
    try:
        await _serve(folder)
    except Exception as error:
        print(json.dumps({"error": describe(error)}), flush=True)
    finally:
        try:
            remove(folder)
        finally:
            os._exit(0)  # Dask's own shutdown takes seconds, and has nothing left to save


if __name__ == "__main__":
    anyio.run(main)
