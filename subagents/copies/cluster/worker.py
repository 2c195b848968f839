"""A worker's side: it serves each coordinator for as long as that one renews its lease."""

import asyncio
import logging
import os
import pickle
import shutil
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio

from coordinator import CoordinatorError, ToolResult
from coordinator.aio import Notifier
from coordinator.disk import remove
from coordinator.errors import describe
from coordinator.redaction import FoundSecrets, Secrets
from coordinator.tools.machine import Machine
from subagents.copies.cluster.copies import Mirrors, WorkerCopies
from subagents.copies.cluster.protocol import VERSION, CallProgress, Hello, Verdict, WorkerInfo


@dataclass(slots=True)
class _RunningCall:
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    news: Notifier = field(default_factory=Notifier)
    over: asyncio.Event = field(default_factory=asyncio.Event)
    updates: list[ToolResult] = field(default_factory=list)
    value: Any = None
    error: str | None = "The call was cancelled"

    def update(self, partial: ToolResult) -> None:
        self.updates.append(partial)
        self.news.notify()


class Tenant:
    """One coordinator's copies and calls on this worker."""

    def __init__(self, service: "WorkerService", folder: Path, hello: Hello) -> None:
        names = hello.key_variables
        keys = [os.environ[name] for name in names if name in os.environ]
        secrets = Secrets(lambda: keys, lambda: names, hello.pass_env, FoundSecrets(os.environ))
        self.machine = Machine(os.environ, secrets, bash_timeout=hello.bash_timeout)
        self.machine.denied = hello.denied
        self._service = service
        self._folder = folder
        self._copies = WorkerCopies(
            self.machine,
            secrets.environment(os.environ),
            folder,
            service.mirrors,
            service.slots,
            service.capacity,
        )
        self._lease = hello.lease
        self._expires = time.monotonic() + hello.lease
        self._calls: dict[str, _RunningCall] = {}
        self._seen: set[str] = set()

    async def renew(self) -> None:
        self._expires = time.monotonic() + self._lease

    async def until_expired(self) -> None:
        while (left := self._expires - time.monotonic()) > 0:
            await anyio.sleep(left)

    async def begin(self, call: str, operation: str, *arguments: Any) -> CallProgress:
        if call in self._seen:
            raise CoordinatorError(f"Call {call} was sent twice, and is not run again")
        self._seen.add(call)
        running = self._calls[call] = _RunningCall()
        if operation == "call":
            arguments = (*arguments, running.update)
        self._service.spawn(self._run(running, getattr(self._copies, operation)(*arguments)))
        return await self.poll(call)

    async def _run(self, running: _RunningCall, work: Coroutine[Any, Any, Any]) -> None:
        try:
            with running.scope:
                running.value, running.error = await work, None
        except Exception as error:
            running.error = describe(error)
        finally:
            running.over.set()
            running.news.notify()

    async def poll(self, call: str) -> CallProgress:
        """Wait until the call has output to show, or is over."""
        running = self._calls[call]
        await running.news.wait_for(lambda: running.updates or running.over.is_set())
        updates, running.updates = running.updates, []
        if running.over.is_set():
            self._calls.pop(call, None)
            if running.error is not None:
                raise CoordinatorError(running.error)
        return CallProgress(updates, running.over.is_set(), running.value)

    async def cancel(self, call: str) -> None:
        self._seen.add(call)  # it may have overtaken its call
        if running := self._calls.pop(call, None):
            running.scope.cancel()
            await running.over.wait()

    async def end(self) -> None:
        for running in self._calls.values():
            running.scope.cancel()
        for call in list(self._calls):
            await self.cancel(call)
        await self._copies.close_all()
        await self.machine.aclose()
        await anyio.to_thread.run_sync(remove, self._folder)


class WorkerService:
    """What all coordinators share on one worker."""

    def __init__(self, name: str, capacity: int, folder: Path) -> None:
        self.mirrors = Mirrors(folder / "mirrors")
        self.slots = anyio.Semaphore(capacity)
        self.tenants: dict[str, Tenant] = {}
        self._name = name
        self.capacity = capacity
        self._folder = folder
        self._tasks: set[asyncio.Task[None]] = set()
        folder.mkdir(mode=0o700, exist_ok=True)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Dask owns the loop, so no task group of ours can span its calls."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def hello(self, link: str, hello: Hello) -> WorkerInfo:
        if not shutil.which("git"):
            raise CoordinatorError("git is not on its PATH")
        if link not in self.tenants:
            self.tenants[link] = Tenant(self, self._folder / link, hello)
            self.spawn(self._expire(link))
        return WorkerInfo(self._name, self.capacity, self.tenants[link].machine.sandboxed)

    async def _expire(self, link: str) -> None:
        await self.tenants[link].until_expired()
        await self.leave(link)

    async def leave(self, link: str) -> None:
        if tenant := self.tenants.pop(link, None):
            await tenant.end()


def service_of(dask_worker: Any) -> WorkerService:
    if not hasattr(dask_worker, "subagents_service"):
        folder = Path(dask_worker.local_directory).resolve() / "subagents"
        service = WorkerService(str(dask_worker.name), dask_worker.state.nthreads, folder)
        dask_worker.subagents_service = service
        # Dask would log a line for each call and each renewal.
        logging.getLogger("distributed.worker").addFilter(lambda r: r.args != (serve.__name__,))
    found: WorkerService = dask_worker.subagents_service
    return found


async def serve(version: str, link: str, request: bytes, dask_worker: Any) -> bytes:
    """The one function that Dask runs here. Its signature holds across versions."""
    try:
        answer = await _answer(version, link, request, dask_worker)
    except Exception as error:
        answer = "error", describe(error)
    return pickle.dumps(answer)


async def _answer(version: str, link: str, request: bytes, dask_worker: Any) -> tuple[Verdict, Any]:
    if version != VERSION:
        return "error", f"it has subagent-coordinator {VERSION}, and the coordinator has {version}"
    service, (operation, *arguments) = service_of(dask_worker), pickle.loads(request)
    if operation in ("hello", "leave"):
        return "ok", await getattr(service, operation)(link, *arguments)
    try:
        return "ok", await getattr(service.tenants[link], operation)(*arguments)
    except Exception:
        if link in service.tenants:
            raise
        return "expired", None
