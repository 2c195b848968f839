"""Measures a command with all the processes that it starts. Linux only.

`measure` runs this file as a small launcher, since a process's peak memory begins at that of its
parent. The launcher adopts orphans, so that detached workers are counted and ended too.
"""

import contextlib
import ctypes
import json
import os
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

PR_SET_CHILD_SUBREAPER = 36
MB = 1 << 20


class Measurement(NamedTuple):
    started: float
    """On the system's monotonic clock."""
    cpu: float
    wall: float
    peak_mb: float
    code: int | None
    """None after a timeout."""
    output: str
    errors: str


def measure(command, *, timeout, client=None, linger=0, **options):
    """`client(process)` talks to the command over pipes, and returns the output that matters.

    Processes that outlive the command get `linger` seconds to finish, and their work is counted.
    """
    limits = [str(timeout), str(linger)]
    with (
        tempfile.TemporaryFile("w+") as report,
        tempfile.TemporaryFile("w+", errors="replace") as out,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(
            [sys.executable, "-IS", __file__, str(report.fileno()), *limits, *command],
            stdin=subprocess.PIPE if client else subprocess.DEVNULL,
            stdout=subprocess.PIPE if client else out,
            stderr=errors,
            pass_fds=[report.fileno()],
            text=True,
            **options,
        ) as launcher,
    ):
        if client:
            with contextlib.suppress(BrokenPipeError):  # its exit code will say why
                out.write(client(launcher))
        launcher.communicate()
        for file in (report, out, errors):
            file.seek(0)
        if launcher.returncode:
            raise SystemExit(f"Cannot measure {command[0]}: {errors.read()}")
        return Measurement(*json.load(report), out.read(), errors.read())


def allow_many_files():
    """Raise the soft limit, since each stream holds a descriptor at both ends."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def cpu_seconds(pid):
    """What a live process has used so far, with the children that it has waited for."""
    return sum(map(int, _stat(pid)[11:15])) / os.sysconf("SC_CLK_TCK")


def descendants(spare=()):
    """The resident bytes of each descendant of this process, except the trees of `spare`."""
    children = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            fields = _stat(pid)
            children.setdefault(int(fields[1]), []).append((pid, int(fields[21])))
    found, pending = {}, [os.getpid()]
    while pending:
        for pid, pages in children.get(pending.pop(), ()):
            if pid not in spare:
                found[pid] = pages * resource.getpagesize()
                pending.append(pid)
    return found


def _stat(pid):
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def _watch(pid, deadline):
    """Wait for the process; return whether it exited in time, and the tree's peak memory."""
    handle, peak = os.pidfd_open(pid), 0
    while not select.select([handle], [], [], 0.1)[0]:
        peak = max(peak, sum(descendants().values()))
        if time.monotonic() > deadline:
            return False, peak
    return True, peak


def _reap():
    """End what is left of the tree; return its CPU seconds, largest process and exit codes."""
    cpu, largest, codes = 0.0, 0, {}
    while left := descendants():
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for pid in left:
            with contextlib.suppress(ChildProcessError):
                _, status, usage = os.wait4(pid, 0)
                cpu += usage.ru_utime + usage.ru_stime
                largest = max(largest, usage.ru_maxrss * 1024)
                codes[pid] = os.waitstatus_to_exitcode(status)
    return cpu, largest, codes


def _launch(report, timeout, linger, *command):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    started = time.monotonic()
    process = subprocess.Popen(command)
    try:
        exited, peak = _watch(process.pid, started + float(timeout))
        wall = time.monotonic() - started
        while any(descendants().values()) and time.monotonic() < started + wall + float(linger):
            time.sleep(0.1)
    finally:
        cpu, largest, codes = _reap()
        process.returncode = codes[process.pid]
    figures = started, cpu, wall, max(peak, largest) / MB, process.returncode if exited else None
    os.write(int(report), json.dumps(figures).encode())


if __name__ == "__main__":
    _launch(*sys.argv[1:])
