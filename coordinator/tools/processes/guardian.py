"""The process that starts every command, so that none can outlive the coordinator.

It runs as a script with the standard library and a few files beside it. For each command it
forks a keeper, which adopts all that the command leaves behind and holds one end of a socket. When
the other end closes, because the coordinator asks or dies, the keeper ends its descendants. A
command is thus watched from before it exists.

The coordinator sends the guardian one byte with four descriptors: that socket, stdin, stdout and
stderr. On the socket the keeper says `ready`, gets a marshalled request, and says `started` or
`failed <why>`. Later it says `<exit code> done` or, if background jobs remain, `<exit code> busy`.
It closes the socket when no descendant is left.

A byte with one socket asks for an enclosure: a guardian for one child, whose commands share its
mounts and can signal each other but nobody else. It gets a marshalled request, says
`started <pid>`, `unavailable` if it can have no namespace, or `failed <why>`, and then serves on
that socket. One that is asked for `overlays` only holds those mounts, for the enclosures that it
starts in turn: Landlock would forbid theirs. After `started <pid>` comes a 1 or a 0 for each of the
request's `uppers`, which tells whether that folder got its overlay.
"""

import contextlib
import marshal
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coordinator.tools.processes import connections, linux, renames
else:
    import connections
    import linux
    import renames

GRACE = 1.0
"""Seconds between SIGTERM and SIGKILL."""

_PR_SET_CHILD_SUBREAPER = 36
_NICENESS = 10
_FIRST_TO_GO = b"1000"
# Opened before any enclosure exists, since /proc is read-only inside one.
_PROC = os.open("/proc", os.O_RDONLY) if os.path.isdir("/proc/self") else None


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        linux.prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _lower_priority() -> None:
    """Let the user's programs have the processor first, and outlast us when memory runs out."""
    with contextlib.suppress(OSError):
        os.nice(_NICENESS)
    if _PROC is not None:
        with contextlib.suppress(OSError):
            score = os.open("self/oom_score_adj", os.O_WRONLY, dir_fd=_PROC)
            os.write(score, _FIRST_TO_GO)
            os.close(score)


def _request(channel: socket.socket) -> Any:
    with channel.makefile("rb") as stream:
        return marshal.loads(stream.read(int.from_bytes(stream.read(8))))


def _failure(error: Exception) -> str:
    return "failed " + " ".join(str(error).split())


def _parents() -> dict[int, int]:
    if sys.platform != "linux":
        with os.popen("exec /bin/ps -axo pid=,ppid=,ucomm=") as table:
            rows = [line.split() for line in table]
        return {int(row[0]): int(row[1]) for row in rows if row[2:] != ["ps"]}
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", 0) as file:
            parents[int(name)] = int(file.read(512).rpartition(b")")[2].split()[1])
    return parents


def _descendants(spare: Collection[int] = ()) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in _parents().items():
        if pid not in spare:
            children.setdefault(parent, []).append(pid)
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, ())
    return found[1:]


def _reap() -> tuple[dict[int, int], bool]:
    """The status of each child that has ended, and whether others remain."""
    ended = {}
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    except ChildProcessError:
        return ended, False
    return ended, True


def _send(number: int, pids: list[int]) -> bool:
    """Whether any of the processes, or groups if negative, got the signal."""
    reached = False
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)
            reached = True
    return reached


class Keeper:
    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        self.leader = 0
        self.signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        _adopt_orphans()

    def run(self, stdio: list[int]) -> None:
        self.say("ready")
        request = _request(self.channel)
        try:
            self.start(request, stdio)
        except Exception as error:
            self.say(_failure(error))
            return
        try:
            self.say("started")
            self.watch()
        finally:
            self.end()

    def start(self, request: dict[str, Any], stdio: list[int]) -> None:
        os.chdir(request["cwd"])
        if request["low_priority"]:
            _lower_priority()
        if _PROC is not None:
            os.close(_PROC)
        if request["writable"] is not None:
            linux.restrict_files(request["writable"], request["readable"])
        if request["in_overlay"]:
            renames.assist()
        elif request["has_throwaway"]:
            with contextlib.suppress(OSError):  # most commands rename no folder
                renames.assist()
        self.leader = os.posix_spawn(
            request["argv"][0],
            request["argv"],
            request["env"],
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(stdio)],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        for fd in stdio:
            os.close(fd)

    def say(self, line: str) -> None:
        with contextlib.suppress(OSError):
            self.channel.sendall(line.encode(errors="replace") + b"\n")

    def occupied(self) -> bool:
        """Reap what has ended, and tell whether anything is left."""
        ended, left = _reap()
        # macOS gives orphans to launchd, so only their group tells of them.
        left = left or (sys.platform != "linux" and _send(0, [-self.leader]))
        if self.leader in ended:
            self.say(
                f"{os.waitstatus_to_exitcode(ended[self.leader])} {'busy' if left else 'done'}"
            )
        return left

    def watch(self) -> None:
        """Return when nothing is left, or all must end. Discards background jobs' output."""
        watched = [self.channel.fileno(), self.signals]
        while self.occupied():
            for fd in select.select(watched, [], [], None if sys.platform == "linux" else 0.5)[0]:
                if fd == self.signals:
                    if set(os.read(fd, 512)) != {signal.SIGCHLD}:
                        return
                elif fd == self.channel.fileno():
                    message, pipes, _, _ = socket.recv_fds(self.channel, 1, 2)
                    if not message:
                        return
                    watched += pipes
                elif not os.read(fd, 1 << 16):
                    watched.remove(fd)

    def emptied_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.occupied():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            if select.select([self.signals], [], [], min(left, 0.05))[0]:
                os.read(self.signals, 512)
        return True

    def end(self) -> None:
        if not self.occupied():
            return
        everyone = _descendants()
        strays = [pid for pid in everyone if _group(pid) != self.leader]
        _send(signal.SIGTERM, [-self.leader, *strays])
        _send(signal.SIGCONT, everyone)
        self.emptied_within(GRACE)
        if sys.platform != "linux":
            _send(signal.SIGKILL, strays)
        while self.occupied() and _send(signal.SIGKILL, [-self.leader, *_descendants()]):
            self.emptied_within(0.05)


def _group(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def serve(control: socket.socket) -> None:
    keepers: set[int] = set()

    def reap(*_: object) -> None:
        ended = _reap()[0]
        keepers.difference_update(ended)
        if any(ended.values()):  # a keeper was killed, and what it kept has come to us
            _send(signal.SIGKILL, _descendants(spare=keepers))

    _adopt_orphans()
    signal.signal(signal.SIGCHLD, reap)
    while fds := socket.recv_fds(control, 1, 4)[1]:
        # Blocked so that `reap` never sees a keeper that is not yet in the set.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        with contextlib.suppress(OSError):  # out of processes: this command fails, not all
            keepers.add(os.fork() or _keep(control, fds))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for fd in fds:
            os.close(fd)


def _keep(control: socket.socket, fds: list[int]) -> int:
    try:
        control.close()
        for fd in fds:
            os.set_inheritable(fd, False)
        if len(fds) == 1:
            _enclose(socket.socket(fileno=fds[0]))
            os._exit(0)
        keeper = Keeper(socket.socket(fileno=fds[0]))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        keeper.run(fds[1:])
    finally:
        os._exit(0)


def _go_offline(has_namespace: bool) -> bool:
    """Leave commands only their own loopback. Returns False if the system has no way to."""
    if has_namespace:
        with contextlib.suppress(OSError):
            linux.leave_network()
            return True
    with contextlib.suppress(OSError):
        connections.restrict(_descendants)
        return True
    return False


def _enclose(control: socket.socket) -> None:
    request = _request(control)
    layers, overlays = request.get("layers"), request.get("overlays")
    try:
        if layers is not None or overlays:
            try:
                linux.enter_namespace()
                if overlays:
                    linux.mount_overlays(overlays, request["shown"])
            except OSError:
                control.sendall(b"unavailable\n")
                return
        overlaid = [] if layers is None else linux.mount_layers(layers, request["uppers"])
        if not overlays:
            linux.restrict_signals()
        offline = request.get("offline", False) and _go_offline(has_namespace=layers is not None)
    except OSError as error:
        control.sendall(f"{_failure(error)}\n".encode(errors="replace"))
        return
    numbers = " ".join(str(int(number)) for number in [os.getpid(), offline, *overlaid])
    control.sendall(f"started {numbers}\n".encode())
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    with contextlib.suppress(OSError):
        serve(control)
    # Keepers that went to the guardian would pass for what a killed keeper had kept.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    while _reap()[1]:
        signal.sigwait([signal.SIGCHLD])


if __name__ == "__main__":
    serve(socket.socket(fileno=0))
    os._exit(0)
