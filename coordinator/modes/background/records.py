"""What each job and detached session tells other processes, and how they reach it.

Each has a record and, while it runs, a named pipe. Only its own process holds that pipe open, so
the pipe says whether it lives and takes its orders, and no process ID is ever trusted.
"""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict, cast

from coordinator.errors import SessionInUse
from coordinator.files import atomic_write, make_private_folder
from coordinator.locks import try_lock
from coordinator.transcript.codec import dumps, loads

State: TypeAlias = Literal[
    "running", "asking", "stuck", "stopping", "done", "failed", "limited", "stopped", "died"
]
Order: TypeAlias = Literal["stop", "stop_now", "hand_over"]
POLL_SECONDS = 0.1
_KEPT_SECONDS = 7 * 24 * 3600


class JobRecord(TypedDict):
    """A view for other processes. Nothing that continues the work depends on it."""

    id: str
    kind: str
    """`job`, or `session` for one that was detached from the app."""
    title: str
    cwd: str
    session: str
    output: str | None
    extensions: list[str]
    pid: int
    """For people alone."""
    started: float
    ended: float | None
    state: State
    text: str
    """What it is doing or asking, or how it ended."""
    done: int
    failed: int
    total: int | None
    running: int
    children: list[str]
    cost: float | None
    costText: str
    """It also says if the cost is an estimate, or unknown."""
    maxCost: float | None
    secondsLeft: float | None


class JobFiles:
    def __init__(self, home: Path, id: str) -> None:
        self.folder = home / "jobs"
        name = id.encode().hex() if "/" in id else id  # a session's header may say anything
        self.pipe = self.folder / f"{name}.pipe"
        self.log = self.folder / f"{name}.log"
        """What a detached process would have printed."""
        self.taker = self.folder / f"{name}.taker"
        """Locked by the process that waits to take the session."""
        self._record = self.folder / f"{name}.json"

    @contextmanager
    def listening(self) -> Iterator[int]:
        """For the holder of the session's lock. Yields the pipe."""
        make_private_folder(self.folder)
        self.pipe.unlink(missing_ok=True)
        os.mkfifo(self.pipe, 0o600)
        descriptor = os.open(self.pipe, os.O_RDWR)  # as a writer too, it never meets the end
        try:
            yield descriptor
        finally:
            self.pipe.unlink(missing_ok=True)
            os.close(descriptor)

    @property
    def alive(self) -> bool:
        return self._write(b"")

    def send(self, order: Order) -> bool:
        """False if its process is gone."""
        return self._write(f"{order}\n".encode())

    def _write(self, data: bytes) -> bool:
        try:
            descriptor = os.open(self.pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENXIO):
                return False
            raise
        with suppress(BrokenPipeError):
            os.write(descriptor, data)
        os.close(descriptor)
        return True

    def save(self, record: JobRecord) -> None:
        with atomic_write(self._record, 0o600, sync=False) as file:
            file.write(dumps(record))

    def read(self) -> JobRecord | None:
        record = self._read()
        if not record or record["ended"] or self.alive:
            return record
        # It saves its end before it closes its pipe, and may just have done both.
        if (record := self._read()) and not record["ended"] and not self.alive:
            record.update({"state": "died", "text": "Its process died.", "children": []})
            record.update({"running": 0, "secondsLeft": None})
            with suppress(FileNotFoundError):
                record["ended"] = self._record.stat().st_mtime
        return record

    def _read(self) -> JobRecord | None:
        with suppress(FileNotFoundError, ValueError):
            record = loads(self._record.read_bytes())
            if isinstance(record, dict) and record.keys() >= JobRecord.__required_keys__:
                return cast(JobRecord, record)
        return None

    def remove(self) -> None:
        for path in (self._record, self.pipe, self.log):
            path.unlink(missing_ok=True)


def list_jobs(home: Path) -> list[JobRecord]:
    """Newest first. It forgets those that ended a week ago, or whose session is gone."""
    records = []
    for path in (home / "jobs").glob("*.json"):
        files = JobFiles(home, path.stem)
        if not (record := files.read()):
            continue
        ended = record["ended"]
        if ended and (time.time() - ended > _KEPT_SECONDS or not os.path.exists(record["session"])):
            if not files.alive:
                files.remove()
        else:
            records.append(record)
    return sorted(records, key=lambda record: -record["started"])


@contextmanager
def claim(path: Path, refusal: str) -> Iterator[None]:
    """Hold a lock file, which exists no longer than that. Raises SessionInUse if another does."""
    make_private_folder(path.parent)
    while True:
        descriptor = try_lock(path, create=True)
        if descriptor is None:
            raise SessionInUse(refusal)
        if os.fstat(descriptor).st_nlink:
            break
        os.close(descriptor)  # its last holder removed it between the opening and the locking
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)


def is_claimed(path: Path) -> bool:
    try:
        descriptor = try_lock(path, shared=True)
    except OSError:
        return False
    if descriptor is None:
        return True
    os.close(descriptor)
    return False
