"""A guardian for one child, whose commands share its mounts and can signal nobody else."""

import os
import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

from coordinator.errors import CoordinatorError
from coordinator.tools.processes.client import Guardian, ProcessTree, framed

Mounts: TypeAlias = Mapping[str, str]
"""The access that each path is mounted with."""


class EnclosureSpec(NamedTuple):
    """What one child's commands are to run in."""

    layers: Mounts | None = None
    """None asks for no namespace."""
    uppers: Mapping[str, str] = {}
    """For each layer whose writes are thrown away, the folder that takes them."""
    offline: bool = False

    def request(self) -> dict[str, Any]:
        layers = self.layers
        return {
            "layers": layers and [(os.fsencode(path), layers[path]) for path in sorted(layers)],
            "uppers": {os.fsencode(path): os.fsencode(self.uppers[path]) for path in self.uppers},
            "offline": self.offline,
        }


class Enclosure(NamedTuple):
    """The guardian of one child's commands."""

    control: ProcessTree
    pid: int
    spec: EnclosureSpec
    mounts: set[bytes]
    overlaid: list[str]
    """Those of the spec's `uppers` that got their overlay."""
    offline: bool
    """Whether its commands really are kept off the network."""

    def submit(self, fds: list[int]) -> None:
        socket.send_fds(self.control.channel, [b"."], fds)

    def fits(self, spec: EnclosureSpec) -> bool:
        if self.control.gone() or spec != self.spec:
            return False
        # A mount vanishes when a process outside replaces what it covers, as git does its files.
        return spec.layers is None or self.mounts <= _mounts(self.pid)


def _mounts(pid: int) -> set[bytes]:
    with suppress(OSError), open(f"/proc/{pid}/mountinfo", "rb") as file:
        return {b" ".join(line.split()[:6]) for line in file}
    return set()


async def start_enclosure(
    guardian: Guardian, outer: Enclosure | None, request: Mapping[str, Any]
) -> Enclosure | None:
    """None if it can have no namespace."""
    async with guardian.starts:
        ours, theirs = socket.socketpair()
        with ExitStack() as unless_started:
            control = ProcessTree(unless_started.enter_context(ours))
            with theirs:
                (outer or guardian).submit([theirs.fileno()])
            await control.send(framed(request))
            word, _, rest = (await control.answer(0)).partition(" ")
            if word == "unavailable":
                return None
            if word != "started":
                cause = rest or "no process could be started"
                raise CoordinatorError(f"Cannot set up the sandbox: {cause}")
            unless_started.pop_all()
    pid, offline, *mounted = map(int, rest.split())
    paths = map(os.fsdecode, request.get("uppers", ()))
    overlaid = list(compress(paths, mounted))
    return Enclosure(control, pid, EnclosureSpec(), _mounts(pid), overlaid, bool(offline))
