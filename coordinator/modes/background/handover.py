"""Moves a session from the app to a process with no terminal, and back."""

import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path

import anyio

from coordinator.errors import CoordinatorError, UsageError
from coordinator.host import Host
from coordinator.modes.background.records import POLL_SECONDS, JobFiles, JobRecord, claim
from coordinator.resources.options import Options
from coordinator.session.agent import AgentSession
from coordinator.session.leaving import has_turn_to_finish, restore_queues
from coordinator.transcript.codec import dumps, loads
from coordinator.transcript.directory import summarize
from coordinator.transcript.messages import Json
from coordinator.transcript.store import has_writer

_PATHS = ("cwd", "session_dir")
_PATH_LISTS = ("extension_paths", "skill_paths", "prompt_paths")


def _encode(options: Options) -> Json:
    """The session has saved its model and its cap, which may have changed since the start."""
    options = replace(options, model=None, provider=None, thinking=None, max_cost=None)
    data = {field.name: getattr(options, field.name) for field in fields(options)}
    del data["env"]
    data |= {name: data[name] and str(data[name]) for name in _PATHS}
    return data | {name: list(map(str, data[name])) for name in _PATH_LISTS}


def decode_options(data: Json) -> Options:
    data = data | {name: data[name] and Path(data[name]) for name in _PATHS}
    data |= {name: list(map(Path, data[name])) for name in _PATH_LISTS}
    return Options(**data)


class Successor:
    """The process that will go on with a session. It shares the session's lock from its start, so
    nobody can come between. It begins once this process lets go of it, or ends."""

    def __init__(self, host: Host, session: AgentSession) -> None:
        self.session = session
        self._host = host
        self._channel, theirs = socket.socketpair()
        self._asked, self._heard = 0, b""
        self._lock = session.transcript.share_lock()
        try:
            self._process = subprocess.Popen(
                # With -P, a folder `coordinator` in the project is not imported.
                [sys.executable, "-P", "-m", "coordinator.modes.background.successor"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[self._lock],
                cwd=host.cwd,
                env=host.options.env,
                start_new_session=True,
            )
        finally:
            theirs.close()
            os.close(self._lock)

    async def prepare(self) -> None:
        """Raises if it could not go on as this process would."""
        host = self._host
        await self._ask(
            {
                "options": _encode(host.options),
                "session": str(self.session.transcript.path),
                "lock": self._lock,
                "trusted": list(map(str, host.trusted_folders)),
            }
        )

    async def start(self) -> None:
        """Once the session is closed here. Returns when it is at work there."""
        with self._channel:
            await self._ask({"consents": sorted(self._host.consents)})

    def cancel(self) -> None:
        self._process.kill()
        self._process.wait()
        self._channel.close()

    async def _ask(self, message: Json) -> None:
        """The wait for the answer before may have been cancelled, so all answers are counted."""
        self._asked += 1
        with suppress(OSError):
            self._channel.sendall(dumps(message) + b"\n")
            while self._heard.count(b"\n") < self._asked:
                await anyio.wait_readable(self._channel)
                if not (chunk := self._channel.recv(1 << 16)):
                    break
                self._heard += chunk
        errors = [loads(line)["error"] for line in self._heard.splitlines()]
        if any(errors) or len(errors) < self._asked:
            cause = "".join(errors) or "its new process ended"
            raise CoordinatorError(f"The session was not detached: {cause}")


async def open_or_take_back(host: Host, source: Path | str | None) -> AgentSession:
    """Open a session for a user who stays. One that is detached comes back with its work."""
    if source is None:
        return await host.open_session(wakes=True)
    path = host.directory.find(source) if isinstance(source, str) else host.cwd / source
    files = JobFiles(host.home, summarize(path).id)
    record = files.read()
    if not record or record["kind"] != "session" or not _is_about(record, path):
        return await host.open_session(path, wakes=True)
    with claim(files.taker, f"Another process is taking session {record['id'][:8]} back"):
        if detached := files.alive:
            _require_extensions(host, record)
            await host.load_resources()  # what cannot load must fail while the work still goes on
            await _wait_for_session(files, path, host.ui.notify)
        session = await host.open_session(path, wakes=True)
    files.remove()
    if detached and await take_over(host, session):
        host.spawn(_wake, session)
    return session


async def take_over(host: Host, session: AgentSession) -> bool:
    """Set to work again the children that were at work. False if it was not handed over."""
    if handed_over := restore_queues(session):
        session.quiet = False
        await host.extensions.run(lambda api: api.on_take_over, session)
    return handed_over


async def _wake(session: AgentSession) -> None:
    if has_turn_to_finish(session) or session.queues:
        session.wake()


def _is_about(record: JobRecord, path: Path) -> bool:
    """A copy of a session's file has its ID too."""
    return Path(record["session"]).resolve() == path.resolve()


def _require_extensions(host: Host, record: JobRecord) -> None:
    """One may be a guard, and the children would go on without it."""
    given = {str((host.cwd / path).resolve()) for path in host.options.extension_paths}
    if missing := [path for path in record["extensions"] if path not in given]:
        flags = shlex.join(word for path in missing for word in ("-e", path))
        raise UsageError(
            f"This detached session was started with {flags}; add that to this command"
        )


async def _wait_for_session(files: JobFiles, path: Path, on_wait: Callable[[str], None]) -> None:
    files.send("hand_over")
    said = False
    while files.alive:
        record = files.read()
        if record and record["state"] == "stopping" and not said:
            said = True
            on_wait(f"Taking the session back. {record['text']}.")
        await anyio.sleep(POLL_SECONDS)
    with anyio.move_on_after(1):  # its lock goes just after its pipe
        while has_writer(path):
            await anyio.sleep(POLL_SECONDS / 10)
