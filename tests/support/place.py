"""A scratch home and project, with ways to run the product in them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from coordinator import UI, Host, Options, Price
from tests.support.fork_server import Fork, can_fork, run_forked

BIN = Path(sys.executable).parent
PRICE = Price.flat(3, 15)


def alive(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def need_program(name):
    """A program's path. Without it the test is skipped, or in CI fails."""
    if path := shutil.which(name):
        return path
    import pytest  # only here, since it would slow each program that imports this module

    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


class RecordingUI(UI):
    """Keeps notices and questions. With an `answer`, somebody is there to confirm or decline."""

    def __init__(self, answer=None):
        self.interactive = answer is not None
        self.answer = answer
        self.notices = []
        self.questions = []

    async def confirm(self, title, message=""):
        self.questions.append(title)
        await anyio.lowlevel.checkpoint()
        return bool(self.answer)

    async def select(self, title, options):
        """A text as the `answer` picks the first option that holds it."""
        self.questions.append(title)
        if not isinstance(self.answer, str):
            return None
        return next((option for option in options if self.answer in option), None)

    def notify(self, message, level="info"):
        self.notices.append(message)


class Place:
    def __init__(self, root, *, forks=False):
        """With `forks`, commands start quickly where they can. See `fork_server.py`."""
        self._forks = forks
        self.root = Path(root).resolve()
        self.home, self.cwd = self.root / "home/.coordinator", self.root / "project"
        for folder in (self.home, self.cwd):
            folder.mkdir(parents=True, exist_ok=True)
        self.env = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home.parent),
            "COORDINATOR_HOME": str(self.home),
            "LANG": "C.UTF-8",
            "TMPDIR": tempfile.gettempdir(),
        }

    def write(self, path, content):
        """Write a file of the project (or at an absolute path); a dict is written as JSON."""
        path = self.cwd / path
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def host(self, ui=None, *, subagents=None, settings=None, **options):
        quick = {"retry": {"baseDelayMs": 0}, "subagents": subagents or {}} | (settings or {})
        options = Options(cwd=self.cwd, env=self.env, settings=quick, **options)
        return Host(options, ui or RecordingUI())

    @asynccontextmanager
    async def session(self, script, source=None, *, wakes=False, model=None, setup=None, **options):
        """A session whose model, and whose children's, is `script`. `model` sets its fields."""
        with anyio.fail_after(60):
            async with self.host(**options) as host:
                if setup:
                    host.add_extension(setup)
                scripted = host.models.add_scripted(script, **{"price": PRICE, **(model or {})})
                session = await host.open_session(source, model=scripted, wakes=wakes)
                session.host = host  # for the test alone: a session does not know its host
                yield session

    def run(self, command, *arguments, input="", **options):
        """Run `coordinator` or `subagents` to its end. The options are `subprocess.run`'s."""
        argv = [BIN / command, *map(str, arguments)]
        options = {"cwd": self.cwd, "env": self.env, **options}
        if self._forks and can_fork(**options):
            return run_forked(argv, input=input, **options)
        options = {"timeout": 300, **options}
        return subprocess.run(argv, input=input, capture_output=True, text=True, **options)

    def run_code(self, code, *arguments):
        """Run Python code in a process of its own, in which it can import `tests.support`."""
        return run_forked(["-c", code, *arguments], cwd=Path(__file__).parents[2], env=self.env)

    def start(self, command, *arguments, **options):
        """Start `coordinator` or `subagents`. The options are `subprocess.Popen`'s."""
        argv = [BIN / command, *map(str, arguments)]
        options = {"cwd": self.cwd, "env": self.env, **options}
        if self._forks and can_fork(**options):
            process = Fork(argv, **options)
            process.stdin.close()
            return process
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(argv, text=True, **(pipes | options))
