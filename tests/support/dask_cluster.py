"""A real Dask scheduler and worker processes on loopback, each worker with a folder of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def eventually(condition, seconds=60):
    """For what another process does, and announces to nobody."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class Cluster:
    def __init__(self, root):
        self.root = Path(root).resolve()
        self.processes = {}

    def __enter__(self):
        file = self.root / "scheduler.json"
        self._start("scheduler", "scheduler", "--port", "0", "--scheduler-file", file)

        def address():
            with suppress(OSError, ValueError):
                return json.loads(file.read_text())["address"]

        try:
            self.address = eventually(address)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def add_worker(self, name, capacity=2, **env):
        """It has `$WORKER` set to its name. `wait_for` tells when it has joined."""
        options = ["--name", name, "--nthreads", capacity, "--no-nanny", "--local-directory", "."]
        self._start(name, "worker", self.address, *options, WORKER=name, **env)

    def wait_for(self, *names):
        for name in names:
            eventually(lambda name=name: "Registered to" in (self.root / name / "log").read_text())

    def signal(self, name, number):
        self.processes[name].send_signal(number)

    def kill(self, name):
        self.signal(name, signal.SIGKILL)
        self.processes.pop(name).wait()

    def _start(self, name, role, *arguments, **env):
        folder = self.root / name
        folder.mkdir(parents=True)
        module = f"distributed.cli.dask_{role}"
        with (folder / "log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                [sys.executable, "-m", module, *map(str, arguments), *_LOOPBACK],
                cwd=folder,
                env={"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder), **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
