"""The process that starts every command, so that none can outlive the coordinator.

It runs as a script with the standard library and `landlock` alone. For each command it forks a
keeper, which adopts all that the command leaves behind and holds one end of a socket. When the
other end closes, because the coordinator asks or dies, the keeper ends its descendants. A command
is thus watched from before it exists.

The coordinator sends the guardian one byte with four descriptors: that socket, stdin, stdout and
stderr. On the socket the keeper says `ready`, gets a marshalled request, and says `started` or
`failed <why>`. Later it says `<exit code> done` or, if background jobs remain, `<exit code> busy`.
It closes the socket when no descendant is left.
"""

import contextlib
import ctypes
import marshal
import os
import select
import signal
import socket
import stat
import sys
import time
from collections.abc import Collection
from typing import Any

GRACE = 1.0
"""Seconds between SIGTERM and SIGKILL."""

_PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER = 24, 36
# With SYS_MODULE, SYS_RAWIO, SYS_PTRACE, SYS_ADMIN or PERFMON, root could read other processes.
_CAPABILITIES = (16, 17, 19, 21, 38)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _confine(writable: list[bytes]) -> None:
    from landlock import FSAccess, Ruleset  # type: ignore[import-untyped, unused-ignore]

    changes = FSAccess.all() & ~(
        FSAccess.EXECUTE | FSAccess.READ_FILE | FSAccess.READ_DIR | FSAccess.IOCTL_DEV
    )
    ruleset = Ruleset(changes)
    in_folder = changes & ~(FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK)
    for path in writable:
        try:
            folder = stat.S_ISDIR(os.stat(path).st_mode)
        except OSError:
            continue
        ruleset.allow(path, rules=in_folder if folder else changes & FSAccess.all_file())
    for capability in _CAPABILITIES:
        _prctl(_PR_CAPBSET_DROP, capability)
    ruleset.apply()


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
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)

    def run(self, stdio: list[int]) -> None:
        self.say("ready")
        with self.channel.makefile("rb") as stream:
            request = marshal.loads(stream.read(int.from_bytes(stream.read(8))))
        try:
            self.start(request, stdio)
        except Exception as error:
            self.say("failed " + " ".join(str(error).split()))
            return
        try:
            self.say("started")
            self.watch()
        finally:
            self.end()

    def start(self, request: dict[str, Any], stdio: list[int]) -> None:
        os.chdir(request["cwd"])
        if request["writable"] is not None:
            _confine(request["writable"])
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

    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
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
        keeper = Keeper(socket.socket(fileno=fds[0]))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        keeper.run(fds[1:])
    finally:
        os._exit(0)


if __name__ == "__main__":
    with contextlib.suppress(ImportError):
        import landlock  # noqa: F401  (once here, not in every keeper)
    serve(socket.socket(fileno=0))
    os._exit(0)
