"""What a child may not read: one rule, for its file tools and for the operating system."""

import fcntl
import os
import re
import sys
from collections.abc import Iterable

from coordinator.errors import CoordinatorError
from coordinator.tools.sandbox.layers import Layers, access_to, nearest, within

_PROCESS = re.compile(r"/proc/\d+(/|$)")


class SandboxRefusal(CoordinatorError):
    """What the sandbox forbids. `cure` is one line for the user."""

    def __init__(self, message: str, cure: str) -> None:
        super().__init__(message)
        self.cure = cure


class Visibility:
    """True for the moment at which it was made. All paths have their links resolved."""

    def __init__(
        self,
        credentials: Iterable[str],
        hidden: Iterable[str],
        readable: Iterable[str],
        needed: Iterable[str],
    ) -> None:
        """`needed` stays readable beneath what is hidden, and `readable` also in its place."""
        self.originals = list(hidden)
        rules: Layers = dict.fromkeys(needed, "read")
        rules |= dict.fromkeys([*credentials, *self.originals], "none")
        rules |= dict.fromkeys(readable, "read")
        self.layers: Layers = {}
        self.complete = True
        """False if a rule was left out, as its path does not exist yet."""
        for path, access in sorted(rules.items()):
            if access == access_to(path, self.layers):
                continue
            if os.path.exists(path):
                self.layers[path] = access
            else:
                self.complete = False

    def hides(self, real: str) -> bool:
        # File tools run in the coordinator, whose memory and environment hold the keys.
        return bool(_PROCESS.match(real)) or access_to(real, self.layers) == "none"

    def check(self, real: str) -> None:
        if self.hides(real):
            raise self.refusal(real)

    def check_open(self, fd: int) -> None:
        """A command can swap a link in after `check`, and macOS ignores a name's case."""
        if sys.platform == "darwin":
            self.check(os.fsdecode(fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")))
        elif sys.platform == "linux":
            self.check(os.readlink(f"/proc/self/fd/{fd}").removesuffix(" (deleted)"))

    def refusal(self, real: str) -> SandboxRefusal:
        place = nearest(real, self.layers)
        if any(within(real, original) for original in self.originals):
            return SandboxRefusal(
                f"{real} belongs to the original project. You work in a private copy of it: use "
                "paths relative to your working directory.",
                "An isolated child used the original project's path, and was pointed to its copy.",
            )
        if not place or _PROCESS.match(real):
            return SandboxRefusal(
                f"{real} belongs to a process, which your file tools may not read.",
                "A child tried to read a process's files in /proc, and was refused.",
            )
        return SandboxRefusal(
            f"{place} may hold credentials, and is hidden from you. If the task needs it, "
            "say so in your report.",
            f"The sandbox hid {place} from a child; to allow it, add it to subagents.readable.",
        )
