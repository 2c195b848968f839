"""Runs a Python program in a fork of a process that has already imported the product.

Imports are most of a short command's time. A fork skips them, and is still a process of its own,
with its own folder, variables, pipes and exit code.
"""

import atexit
import gc
import importlib
import os
import pickle
import pkgutil
import runpy
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

_PRELOADED = [
    "aiohttp",
    "anyio._backends._asyncio",
    "coordinator.cli",
    "coordinator.export.command",
    "coordinator.host",
    "coordinator.modes.print",
    "coordinator.modes.process",
    "coordinator.providers.http.transport",
    "coordinator.tools.bash",
    "coordinator.tools.edit",
    "coordinator.tools.find",
    "coordinator.tools.grep",
    "coordinator.tools.write",
    "coordinator.undo.*",
    "subagents.checks.*",
    "subagents.cli",
    "subagents.commands.children.printing",
    "subagents.commands.jobs.running",
    "subagents.copies.overlay.*",
    "subagents.extension",
    "subagents.isolation.*",
    "subagents.merging.*",
    "subagents.run.*",
    "subagents.run.child.*",
    "subagents.run.planning.*",
]
"""What most commands need. A `*` stands for the package's modules."""
_LANGUAGE = "C.UTF-8"
_READ_AT_START = ("PYTHON", "LC_", "SSL_", "TZ")
"""Python, or a preloaded module, reads the variables that start like this only once."""
_TIMEOUT = 300
_NUMBER = struct.Struct("i")
_starting = threading.Lock()


def can_fork(cwd, env, **other_options):
    """Whether a fork behaves as a newly started Python with these options of `Popen` would."""
    if other_options or env.get("LANG") != _LANGUAGE:
        return False
    return not any(name.startswith(_READ_AT_START) for name in env)


class Fork:
    """`python ARGUMENTS` as a running process. Use it like a `subprocess.Popen` with text pipes.

    The arguments start with a script's path, or with `-c` and code.
    """

    def __init__(self, arguments, *, cwd, env):
        self.args = [str(argument) for argument in arguments]
        self.returncode = None
        stdin, to_stdin = os.pipe()
        from_stdout, stdout = os.pipe()
        from_stderr, stderr = os.pipe()
        self.stdin = os.fdopen(to_stdin, "w", encoding="utf-8")
        self.stdout = os.fdopen(from_stdout, encoding="utf-8")
        self.stderr = os.fdopen(from_stderr, encoding="utf-8")
        self._channel, far_end = socket.socketpair()
        self._channel.settimeout(_TIMEOUT)
        with far_end:  # macOS may discard a socket that is closed before it has arrived
            with _starting:
                socket.send_fds(_server(), [b"."], [far_end.fileno(), stdin, stdout, stderr])
            for descriptor in (stdin, stdout, stderr):
                os.close(descriptor)
            self.pid = self._receive_number()
        self._channel.sendall(pickle.dumps((self.args, str(cwd), dict(env))))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pipe in (self.stdout, self.stderr, self.stdin):
            with suppress(BrokenPipeError):
                pipe.close()
        self.wait()

    def poll(self):
        if self.returncode is None and select.select([self._channel], [], [], 0)[0]:
            self.wait()
        return self.returncode

    def wait(self, timeout=_TIMEOUT):
        """Unlike `Popen.wait`, it kills the process if it has to give up."""
        if self.returncode is None:
            self._channel.settimeout(timeout)
            try:
                self.returncode = self._receive_number()
            except BaseException:
                self.kill()
                raise
            self._channel.close()
        return self.returncode

    def communicate(self, input="", timeout=_TIMEOUT):
        with self, ThreadPoolExecutor() as threads:
            threads.submit(self._send_input, input)
            output, errors = threads.submit(self.stdout.read), threads.submit(self.stderr.read)
            self.wait(timeout)
            return output.result(), errors.result()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _send_input(self, text):
        if not self.stdin.closed:
            with suppress(BrokenPipeError), self.stdin:
                self.stdin.write(text)

    def _receive_number(self):
        return _NUMBER.unpack(self._channel.recv(_NUMBER.size))[0]


def run_forked(arguments, *, cwd, env, input=""):
    """Run a `Fork` to its end, like `subprocess.run` with its output captured as text."""
    process = Fork(arguments, cwd=cwd, env=env)
    output, errors = process.communicate(input)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


@cache
def _server():
    """Start the server, and return its socket. It ends when that is closed."""
    control, far_end = socket.socketpair()
    with far_end:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(far_end.fileno())],
            pass_fds=[far_end.fileno()],
            cwd="/",
            env={"LANG": _LANGUAGE},
            # Python sets up its streams for what they are now, and each fork gets pipes.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    assert control.recv(1), process.communicate()[1].decode()
    atexit.register(process.communicate)
    atexit.register(control.close)  # runs first
    return control


def _preload():
    """Do once what each command would: import the product, and build its pydantic models."""
    from pydantic import BaseModel

    from subagents.tool.handler import subagent_tool

    for name in _PRELOADED:
        module = importlib.import_module(name.removesuffix(".*"))
        if name.endswith(".*"):
            for inner in pkgutil.iter_modules(module.__path__):
                importlib.import_module(f"{module.__name__}.{inner.name}")
    models = BaseModel.__subclasses__()
    for model in models:
        models += model.__subclasses__()
        model.model_rebuild(raise_errors=False)
    subagent_tool(runners=False)
    gc.freeze()


def _serve(control):
    """Fork for each request. Returns, in the fork alone, the request's socket and its pipes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system reaps the forks
    control.sendall(b".")
    while descriptors := socket.recv_fds(control, 1, 4)[1]:
        if os.fork() == 0:
            control.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return socket.socket(fileno=descriptors[0]), descriptors[1:]
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _fork_and_report(channel, pipes):
    """Returns in a new fork. This process stays to send that one's ID, and then its exit code."""
    pid = os.fork()
    if pid == 0:
        return
    for pipe in pipes:
        os.close(pipe)
    channel.sendall(_NUMBER.pack(pid))
    channel.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
    os._exit(0)


def _run_request(channel, pipes):
    with channel, channel.makefile("rb") as request:
        arguments, cwd, env = pickle.load(request)
    for number, pipe in enumerate(pipes):
        os.dup2(pipe, number)
        os.close(pipe)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    # It draws a random name for its process when it is imported.
    importlib.reload(sys.modules["coordinator.tools.leftovers"])
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        sys.path.insert(0, "")
        exec(arguments[1], {"__name__": "__main__"})
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    _preload()
    channel, pipes = _serve(socket.socket(fileno=int(sys.argv[1])))
    _fork_and_report(channel, pipes)
    _run_request(channel, pipes)
