"""All that a command's handler can reach."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import anyio

from coordinator.modes.rpc.seat import JobKind, Seat
from coordinator.rpc.records import RequestId
from coordinator.session.agent import AgentSession


@dataclass(frozen=True, slots=True)
class Context:
    id: RequestId | None
    seat: Seat
    release: Callable[[], None]
    """Lets the next command begin, which otherwise waits until this one has ended."""

    @property
    def session(self) -> AgentSession:
        return self.seat.session

    @contextmanager
    def long_job(self, kind: JobKind) -> Iterator[anyio.CancelScope]:
        with self.seat.jobs.track(kind) as scope:
            self.release()
            yield scope
