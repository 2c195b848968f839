"""Runs a Python program in a fork of a process that has already imported the product.

Imports are most of a short command's time. A fork skips them, and is still a process of its own,
with its own folder, variables, pipes and exit code.
"""

import atexit
import gc
import importlib
import os
import pickle
import runpy
import signal
import socket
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
    "pkgutil",
    "subagents.cli",
    "subagents.commands.children.printing",
    "subagents.commands.jobs.running",
    "subagents.extension",
    "subagents.isolation.lifecycle",
]
_LANGUAGE = "C.UTF-8"
_READ_AT_START = ("PYTHON", "LC_", "SSL_", "TZ")
"""Python, or a preloaded module, reads the variables that start like this only once."""
_TIMEOUT = 300
_starting = threading.Lock()


def can_fork(env):
    """Whether a fork with these variables behaves as a newly started Python would."""
    return env.get("LANG") == _LANGUAGE and not any(name.startswith(_READ_AT_START) for name in env)


def run_forked(arguments, *, cwd, env, input=""):
    """Run `python ARGUMENTS` to its end, like `subprocess.run` with its output captured as text.

    The arguments start with a script's path, or with `-c` and code.
    """
    arguments = [str(argument) for argument in arguments]
    (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = (os.pipe() for _ in range(3))
    channel, far_end = socket.socketpair()
    with _starting:
        socket.send_fds(_server(), [b"."], [far_end.fileno(), stdin, stdout, stderr])
    for descriptor in (stdin, stdout, stderr):
        os.close(descriptor)
    with channel, channel.makefile() as answers, ThreadPoolExecutor() as threads:
        channel.settimeout(_TIMEOUT)
        with far_end:  # macOS may discard a socket that is closed before it has arrived
            pid = int(answers.readline())
        channel.sendall(pickle.dumps((arguments, str(cwd), dict(env))))
        threads.submit(_write, to_stdin, input)
        output, errors = threads.submit(_read, from_stdout), threads.submit(_read, from_stderr)
        try:
            code = int(answers.readline())
        except BaseException:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            raise
        return subprocess.CompletedProcess(arguments, code, output.result(), errors.result())


def _write(descriptor, text):
    with suppress(BrokenPipeError), open(descriptor, "w", encoding="utf-8") as pipe:
        pipe.write(text)


def _read(descriptor):
    with open(descriptor, encoding="utf-8") as pipe:
        return pipe.read()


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

    for module in _PRELOADED:
        importlib.import_module(module)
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
    channel.sendall(b"%d\n" % pid)
    channel.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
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
