"""A coordinator's lease on one worker. A lost lease is never renewed; the pool makes a new one."""

import asyncio
import hashlib
import pickle
import re
import uuid
from collections import defaultdict
from contextlib import suppress
from typing import Any

import anyio

from coordinator import CoordinatorError, OnUpdate
from coordinator.vcs.store import Store
from subagents.copies.cluster.protocol import VERSION, CallProgress, Hello, WorkerInfo
from subagents.copies.cluster.worker import serve
from subagents.copies.git_view import GitView

_CANCEL_SECONDS = 15


class WorkerLost(CoordinatorError):
    """The worker died, was cut off, or has ended our lease."""


class WorkerLink:
    def __init__(self, client: Any, address: str) -> None:
        self.address = address
        self.info: WorkerInfo | None = None
        """Set once the worker is fit to use."""
        self.copies = 0
        self.lost = False
        self._client = client
        self._id = uuid.uuid4().hex[:12]
        self._pending: set[asyncio.Future[Any]] = set()
        self._sending: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._holdings: dict[str, set[str]] = {}

    @property
    def name(self) -> str:
        return self.info.name if self.info else self.address

    def lose(self) -> None:
        self.lost = True
        for request in self._pending:
            request.cancel()

    async def ask(self, operation: str, *arguments: object) -> Any:
        if self.lost:
            raise WorkerLost(f"Lost worker {self.name}")
        data = pickle.dumps((operation, *arguments))
        # A task of its own, since Dask's clean-up does not expect anyio's repeated cancellation.
        request = asyncio.ensure_future(
            self._client.run(serve, VERSION, self._id, data, workers=[self.address])
        )
        self._pending.add(request)
        request.add_done_callback(self._forget)
        await asyncio.wait([request])
        failure = None if request.cancelled() else request.exception()
        # The scheduler passes on only the text of an error in loading the function.
        if failure and re.match("ModuleNotFoundError|ImportError", str(failure)):
            raise CoordinatorError(f"it lacks subagent-coordinator {VERSION}: {failure}")
        verdict, value = "expired", None
        if not request.cancelled() and not failure:
            verdict, value = pickle.loads(request.result()[self.address])
        if verdict == "error":
            raise CoordinatorError(value)
        if verdict == "expired":
            self.lose()
            raise WorkerLost(f"Lost worker {self.name}") from failure
        return value

    def _forget(self, request: "asyncio.Future[Any]") -> None:
        self._pending.discard(request)
        if not request.cancelled():
            request.exception()  # or asyncio would report one that no caller waited for

    async def run(
        self, operation: str, *arguments: object, on_update: OnUpdate | None = None
    ) -> Any:
        """Have the worker do something once. Cancelling this cancels it there."""
        call = uuid.uuid4().hex
        try:
            progress: CallProgress = await self.ask("begin", call, operation, *arguments)
            while True:
                for update in progress.updates:
                    if on_update:
                        on_update(update)
                if progress.finished:
                    return progress.value
                progress = await self.ask("poll", call)
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(CoordinatorError):
                await self.ask("cancel", call)
            raise

    async def keep(self, hello: Hello) -> None:
        """Renew the lease until the worker fails to answer in time; Dask would take minutes."""
        while True:
            with anyio.fail_after(hello.lease):
                await anyio.sleep(hello.lease / 4)
                await self.ask("renew")

    async def supply(self, store: Store, git: GitView, tree: str) -> str:
        """Send what the worker lacks of the tree and the history. Returns its mirror's name."""
        depth = hashlib.sha256(git.hashing.encode() + git.shallow).hexdigest()[:8]
        mirror = f"{store.folder.parent.name}-{depth}"
        tips = {line.split()[0].decode() for line in git.refs.splitlines()}
        async with self._sending[mirror]:
            if mirror not in self._holdings:
                self._holdings[mirror] = await self.run("holdings", mirror)
            held = self._holdings[mirror]
            if wanted := {tree, git.head, *git.staged, *tips} - held - {""}:
                pack = await store.pack(wanted, await store.present(held))
                await self.run("receive", mirror, git.hashing, git.shallow, wanted, pack)
                held |= wanted
        return mirror
