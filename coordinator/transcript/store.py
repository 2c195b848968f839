"""An append-only JSONL file that holds a tree of entries."""

import contextlib
import os
import random
import re
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from coordinator.errors import SessionError, SessionInUse, StorageError, cause_of
from coordinator.files import make_private_folder
from coordinator.locks import try_lock
from coordinator.text import counted
from coordinator.transcript.codec import dumps
from coordinator.transcript.entries import (
    VERSION,
    Entry,
    Header,
    iso_now,
    parse_entry,
    read_contents,
)
from coordinator.transcript.messages import Json, Message
from coordinator.transcript.usage import add_usage, is_usage, total_usage, usage_of

_ids = random.Random()  # not the shared generator, which an application may seed
_HEADER_START = b'{"type":"session"'


def folder_of(path: Path) -> Path:
    """Where the files that belong to a session lie: its children, reports and long outputs."""
    return path.with_suffix("") if path.suffix == ".jsonl" else path.with_name(f"{path.name}.d")


class Transcript:
    """A session's entries. No descriptor stays open between appends, so thousands can be live."""

    def __init__(
        self, path: Path, header: Header, entries: Iterable[Entry] = (), *, exclusive: bool = False
    ) -> None:
        self.path = path
        self.header = header
        self.entries = list(entries)
        self.by_id = {entry["id"]: entry for entry in self.entries}
        self.branch = self.path_to(self.entries[-1]["id"] if self.entries else None)
        """The entries from the root to the current leaf."""
        self.usage = total_usage(self.entries)
        """What all branches have used, kept up to date by each append."""
        self.damaged: list[int] = []
        self.saved = False
        """The file exists. It is created by the first entry that is not `lazy`."""
        self.unsynced: set[Path] = set()
        self.listeners: list[Callable[[Entry], None]] = []
        self.on_error: Callable[[StorageError], None] = lambda error: None
        """Told of each write or sync that fails."""
        self._exclusive = exclusive
        self._lock: int | None = None
        self._closed = False
        self._held = dumps(header) + b"\n"

    @classmethod
    def create(
        cls,
        path: Path,
        cwd: Path | str,
        *,
        id: str | None = None,
        parent: Path | None = None,
        program: str = "",
        exclusive: bool = False,
    ) -> Self:
        header: Header = {
            "type": "session",
            "version": VERSION,
            "id": id or str(uuid.uuid4()),
            "timestamp": iso_now(),
            "cwd": str(cwd),
        }
        if parent:
            header["parentSession"] = str(parent)
        if program:
            header["program"] = program
        return cls(path, header, exclusive=exclusive)

    @classmethod
    def load(cls, path: Path, *, exclusive: bool = False, lock: int | None = None) -> Self:
        """Read a file. `exclusive` makes this process its one writer until `close`, and so does
        a `lock` that another process has shared with it."""
        if path.is_symlink():
            path = path.resolve()  # its children lie beside the real file
        lock = _acquire(path) if exclusive else lock
        try:
            contents = read_contents(path)
            if contents.header is None and not contents.entries:
                raise SessionError(f"{path} is not a session file: it has no readable UTF-8 entry")
        except BaseException:
            if lock is not None:
                os.close(lock)
            raise
        header = contents.header or cls.create(path, "", id=path.stem.rpartition("_")[2]).header
        self = cls(path, header, contents.entries.values())
        self.damaged, self.saved, self._lock = contents.damaged, True, lock
        self._held = b"" if contents.ends_in_newline else b"\n"
        return self

    @classmethod
    def open(
        cls,
        path: Path,
        cwd: Path | str,
        *,
        id: str | None = None,
        parent: Path | None = None,
        exclusive: bool = False,
    ) -> Self:
        """Load the file if it holds anything, and start it otherwise."""
        if holds_entries(path):
            return cls.load(path, exclusive=exclusive)
        return cls.create(path, cwd, id=id, parent=parent, exclusive=exclusive)

    @property
    def id(self) -> str:
        return self.header["id"]

    @property
    def folder(self) -> Path:
        return folder_of(self.path)

    @property
    def leaf(self) -> str | None:
        return self.branch[-1]["id"] if self.branch else None

    @property
    def name(self) -> str | None:
        infos = (entry for entry in reversed(self.entries) if entry["type"] == "session_info")
        return next((info.get("name") or None for info in infos), None)

    @property
    def damage(self) -> str | None:
        """What to tell the user about lines that could not be read."""
        problems = []
        if self.damaged:
            lines = ", ".join(map(str, self.damaged[:10]))
            problems.append(f"skipped {counted(len(self.damaged), 'damaged line')} (line {lines})")
        replies = (entry["message"] for entry in self.entries if entry["type"] == "message")
        if bad := sum(m["role"] == "assistant" and not is_usage(m.get("usage")) for m in replies):
            problems.append(f"the usage of {counted(bad, 'reply', 'replies')} cannot be read")
        if not problems:
            return None
        return f"{self.path}: {' and '.join(problems)}; the rest is open, nothing rewritten"

    def path_to(self, entry_id: str | None) -> list[Entry]:
        if entry_id is not None and entry_id not in self.by_id:
            raise SessionError(f"Unknown entry: {entry_id}")
        path = []
        while entry_id is not None:
            path.append(entry := self.by_id[entry_id])
            entry_id = entry["parentId"]
        return path[::-1]

    def move_to(self, entry_id: str | None) -> None:
        """Make the next entry a child of this one. The move is saved by that entry."""
        self.branch = self.path_to(entry_id)

    def append(self, kind: str, /, *, lazy: bool = False, **fields: Any) -> Entry:
        """Save an entry under the leaf. If that fails, only what it cost is kept."""
        entry = self._new_entry(kind, fields)
        data = self._held + dumps(entry) + b"\n"
        if lazy and not self.saved:
            self._held = data
        else:
            try:
                self._write(data)
            except StorageError as error:
                self.on_error(error)
                self._keep_cost(entry)
                raise
            self._held = b""
        return self._add(entry)

    def _new_entry(self, kind: str, fields: Json) -> Entry:
        if self._closed:  # another process may have the file by now
            raise SessionError(f"Session {self.path} is closed; open it again to go on")
        entry_id = fields.pop("id", None)
        while entry_id is None or entry_id in self.by_id:
            entry_id = f"{_ids.getrandbits(32):08x}"
        head = {"type": kind, "id": entry_id, "parentId": self.leaf, "timestamp": iso_now()}
        return head | fields  # type: ignore[return-value]

    def _keep_cost(self, lost: Entry) -> None:
        """It counts at once, and reaches the file with the next write that succeeds."""
        if usage := usage_of(lost):
            source: Any = lost.get("message", lost)
            who = {key: source.get(key, "") for key in ("provider", "model")}
            entry = self._new_entry("usage", {"kind": "unsaved_reply", **who, "usage": usage})
            self._held += dumps(entry) + b"\n"
            self._add(entry)

    def _add(self, entry: Entry) -> Entry:
        self.entries.append(entry)
        self.branch.append(entry)
        self.by_id[entry["id"]] = entry
        add_usage(self.usage, usage_of(entry))
        for listener in self.listeners:
            listener(entry)
        return entry

    def append_message(self, message: Message) -> Entry:
        if message["role"] == "custom":
            fields = {k: v for k, v in message.items() if k not in ("role", "timestamp")}
            return self.append("custom_message", lazy=False, **fields)
        return self.append("message", message=message)

    def append_custom(self, custom_type: str, data: Json, *, lazy: bool = False) -> Entry:
        """Save an extension's state. The model never sees it."""
        return self.append("custom", lazy=lazy, customType=custom_type, data=data)

    def rewrite_if_removed(self) -> None:
        """Save it anew if its file is gone, as after `git clean` in a folder that holds it."""
        if not self.saved or self._closed or os.path.lexists(self.path):
            return
        if self._lock is not None:
            os.close(self._lock)
            self._lock, self._exclusive = None, True
        self._held = b"".join(dumps(line) + b"\n" for line in (self.header, *self.entries))
        self.saved = False
        self._write(self._held)
        self._held = b""

    def share_lock(self) -> int:
        """A descriptor that keeps other writers out for as long as any process has it open."""
        assert self._lock is not None
        return os.dup(self._lock)

    def close(self) -> None:
        self._closed = True
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _write(self, data: bytes) -> None:
        try:
            if not self.saved:
                self._start_file()
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            written = 0
            try:
                while written < len(data):
                    written += os.write(descriptor, memoryview(data)[written:])
            except OSError:
                with contextlib.suppress(OSError):
                    os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
                raise
            finally:
                os.close(descriptor)
        except OSError as error:
            raise StorageError(f"Cannot save {self.path}: {cause_of(error)}") from error
        self.unsynced.add(self.path)

    def _start_file(self) -> None:
        # A new name survives a power cut only once the folder that holds it is synced.
        made = make_private_folder(self.path.parent)
        self.unsynced.update(path.parent for path in (*made, self.path))
        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            if self._exclusive and self._lock is None:
                self._lock = _acquire(self.path)
            if os.fstat(descriptor).st_size:
                if holds_entries(self.path):
                    raise StorageError(f"Cannot save {self.path}: another process has created it")
                os.ftruncate(descriptor, 0)
        finally:
            os.close(descriptor)
        self.saved = True


def holds_entries(path: Path) -> bool:
    """False for a file that is missing, empty, or was cut off before its header was complete."""
    try:
        with path.open("rb") as file:
            line = file.readline(1 << 16)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise SessionError(f"Cannot read {path}: {error.strerror}") from error
    if b"\n" in line or b"}" in line:
        return True
    return not _HEADER_START.startswith(line[: len(_HEADER_START)])


def has_writer(path: Path) -> bool:
    """Whether some process has the session open for writing."""
    try:
        os.close(_acquire(path, shared=True))
    except SessionInUse:
        return True
    return False


def _owner_of(path: Path) -> Path | None:
    """The session in whose folder a child's file lies. None for any other file."""
    folder = path.parent
    candidates = Path(f"{folder}.jsonl"), Path(str(folder).removesuffix(".d"))
    owner = next((p for p in candidates if p.is_file() and folder_of(p) == folder), None)
    return owner if owner and _is_child(path) else None


def _is_child(path: Path) -> bool:
    """A child has a parent and is named by its ID alone. A fork's name also has the time."""
    try:
        with path.open("rb") as file:
            line = file.readline(1 << 16)
    except OSError:
        return False
    header: Json = dict(parse_entry(line) or {})
    if header.get("type") == "session":
        return "parentSession" in header and header.get("id") == path.stem
    # With a damaged header, only the name can tell.
    return line.endswith(b"\n") and re.fullmatch(r"[0-9a-f-]{36}", path.stem) is not None


def _acquire(path: Path, *, shared: bool = False) -> int:
    """Lock a session. Returns the descriptor that holds the lock."""
    # A child's file is written by whoever holds the session that owns it.
    while owner := _owner_of(path):
        path = owner
    try:
        descriptor = try_lock(path, shared=shared)
        if descriptor is None and not shared:
            # `has_writer` holds the lock for an instant, which must not turn a writer away.
            time.sleep(0.02)
            descriptor = try_lock(path)
    except OSError as error:
        raise SessionError(f"Cannot read {path}: {error.strerror}") from error
    if descriptor is not None:
        return descriptor
    cure = "close it there first, or if it is detached, end it with `subagents stop`"
    raise SessionInUse(f"Session {path} is already in use by another process; {cure}")
