"""The workers that a host can use, as they join and leave."""

import asyncio
from contextlib import suppress

import anyio

from coordinator import CoordinatorError, Host
from coordinator.aio import Notifier
from coordinator.errors import describe
from coordinator.redaction import Secrets
from subagents.copies.cluster.connection import ClusterConnection
from subagents.copies.cluster.link import WorkerLink, WorkerLost
from subagents.copies.cluster.protocol import Hello, WorkerInfo
from subagents.settings import ClusterSettings

_POLL_SECONDS = 1
_GREETING_SECONDS = 5
"""How long a choice waits for a new worker's answer, when another worker would do."""


class Pool:
    def __init__(self, host: Host, settings: ClusterSettings, allow_unsandboxed: bool) -> None:
        self.secrets = host.secrets
        self._host = host
        self._settings = settings
        self._allow_unsandboxed = allow_unsandboxed
        keyless = Secrets(host.models.secrets, host.models.secret_variables)  # ignores passEnv
        self._connection = ClusterConnection(settings, keyless.environment(host.options.env))
        self._links: dict[str, WorkerLink] = {}
        self._greeting: dict[WorkerLink, float] = {}
        self._unfit: dict[str, str] = {}
        self._polls = 0
        self._changed = Notifier()
        self._connecting = anyio.Lock()
        self._failure: tuple[float, CoordinatorError] | None = None
        self._watching = anyio.CancelScope()

    async def choose(self) -> WorkerLink:
        """The worker with the fewest copies for its capacity. The caller now counts as one."""
        await self._connect()
        polls = self._polls
        with anyio.move_on_after(self._settings.wait_seconds):
            while True:
                await self._connect()
                now = anyio.current_time()
                greeted = all(now - since > _GREETING_SECONDS for since in self._greeting.values())
                loads = {
                    link: (link.copies + 1) / link.info.capacity
                    for link in self._links.values()
                    if link.info and not link.lost
                }
                if loads and greeted:
                    link = min(loads, key=loads.__getitem__)
                    link.copies += 1
                    return link
                # Not on an old list of workers: the user may just have replaced the worker.
                if self._unfit and not self._links and self._polls > polls:
                    raise CoordinatorError(next(iter(self._unfit.values())))
                with anyio.move_on_after(_POLL_SECONDS):
                    await self._changed.wait()
        raise CoordinatorError(
            f"No worker of the cluster answered within {self._settings.wait_seconds:g} s; "
            "start one, then resume"
        )

    async def _connect(self) -> None:
        asked = anyio.current_time()
        async with self._connecting:
            if self._connection.usable and not self._watching.cancel_called:
                return
            if self._failure and self._failure[0] >= asked:  # one attempt answers all who waited
                raise CoordinatorError(str(self._failure[1]))
            self._drop_all()
            try:
                await self._connection.open()
            except CoordinatorError as error:
                self._failure = anyio.current_time(), error
                raise
            self._watching = anyio.CancelScope()
            self._host.spawn(self._watch, self._watching)

    async def _watch(self, scope: anyio.CancelScope) -> None:
        client = self._connection.client
        with scope:
            while client.status == "running":
                with anyio.move_on_after(self._settings.lease_seconds), suppress(OSError):
                    self._set_workers(set(await asyncio.ensure_future(client.nthreads())))
                await anyio.sleep(_POLL_SECONDS)
            self._drop_all()

    def _set_workers(self, addresses: set[str]) -> None:
        self._polls += 1
        self._unfit = {address: why for address, why in self._unfit.items() if address in addresses}
        for address in self._links.keys() - addresses:
            self._links.pop(address).lose()
        for address in addresses - self._links.keys() - self._unfit.keys():
            link = self._links[address] = WorkerLink(self._connection.client, address)
            self._greeting[link] = anyio.current_time()
            self._host.spawn(self._hold, link)

    async def _hold(self, link: WorkerLink) -> None:
        host, lease = self._host, self._settings.lease_seconds
        names = sorted(host.models.secret_variables())
        timeout, passed = host.settings.bash_timeout, host.settings.pass_env
        hello = Hello(lease, timeout, names, passed, host.machine.denied)
        try:
            with anyio.fail_after(max(lease, 30)):  # a worker first has to import this package
                info: WorkerInfo = await link.ask("hello", hello)
            if not info.sandboxed and not self._allow_unsandboxed:
                raise CoordinatorError("it has no sandbox, and subagents.allowUnsandboxed is off")
            link.info = info
            self._announce(link)
            await link.keep(hello)
        except (WorkerLost, TimeoutError):
            pass
        except CoordinatorError as error:
            why = self._unfit[link.address] = f"Cannot use worker {link.name}: {describe(error)}"
            host.warn(why)
        finally:
            link.lose()
            if self._links.get(link.address) is link:
                del self._links[link.address]
            self._announce(link)

    def _announce(self, link: WorkerLink) -> None:
        self._greeting.pop(link, None)
        self._changed.notify()

    def _drop_all(self) -> None:
        self._watching.cancel()
        self._set_workers(set())

    async def close(self) -> None:
        async def leave(link: WorkerLink) -> None:
            with anyio.move_on_after(_GREETING_SECONDS), suppress(CoordinatorError):
                await link.ask("leave")

        self._watching.cancel()
        async with anyio.create_task_group() as tasks:
            for link in self._links.values():
                if link.info:
                    tasks.start_soon(leave, link)
        self._drop_all()
        await self._connection.close()
