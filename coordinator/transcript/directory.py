"""The folder of saved sessions: naming new files, and finding and summarising old ones."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from coordinator.errors import SessionError
from coordinator.text import one_line
from coordinator.transcript.entries import Entry, iso_now, parse_entry
from coordinator.transcript.messages import text_of
from coordinator.transcript.store import Transcript

_PEEK = 32_768


class SessionSummary(NamedTuple):
    path: Path
    id: str
    cwd: str
    modified: float
    size: int
    name: str | None
    first_message: str
    damaged: bool
    program: str = ""

    @property
    def title(self) -> str:
        return one_line(self.name or self.first_message or "(no messages)")


def summarize(path: Path) -> SessionSummary:
    """Read only the two ends of a file, so that the cost does not grow with the session."""
    try:
        with path.open("rb", buffering=0) as file:
            stat = os.fstat(file.fileno())
            lines = file.read(_PEEK).split(b"\n")
            if stat.st_size > _PEEK:
                file.seek(max(_PEEK, stat.st_size - _PEEK))
                lines += file.read().split(b"\n")
    except OSError:
        return SessionSummary(path, _id_in_name(path), "", 0, 0, None, "", damaged=True)
    first = parse_entry(lines[0])
    header = dict(first) if first and first["type"] == "session" else {}
    infos = (parse_entry(line) for line in reversed(lines) if b'"session_info"' in line)
    name = next((info.get("name") for info in infos if info and "name" in info), None)
    prompts = (_user_text(parse_entry(line)) for line in lines if b'"user"' in line)
    return SessionSummary(
        path=path,
        id=str(header.get("id") or _id_in_name(path)),
        cwd=str(header.get("cwd", "")),
        modified=stat.st_mtime,
        size=stat.st_size,
        name=name if isinstance(name, str) else None,
        first_message=next(filter(None, prompts), ""),
        damaged=not header,
        program=str(header.get("program", "")),
    )


def keep_name_findable(transcript: Transcript) -> None:
    """Repeat a session's name at its end, if the file has grown past where `summarize` looks."""
    name = transcript.name
    if name and transcript.saved and summarize(transcript.path).name != name:
        transcript.append("session_info", name=name)


def _user_text(entry: Entry | None) -> str:
    message = entry.get("message") if entry and entry["type"] == "message" else None
    return text_of(message["content"])[:500] if message and message["role"] == "user" else ""


def _id_in_name(path: Path) -> str:
    return path.stem.rpartition("_")[2]


@dataclass(frozen=True, slots=True)
class SessionDirectory:
    """The sessions of one working folder."""

    folder: Path
    cwd: Path
    root: Path | None = None
    """Holds the folders of all working folders; searched for an ID that is not found here."""

    @staticmethod
    def under(root: Path, cwd: Path) -> "SessionDirectory":
        # The digest keeps /a/b-c and /a-b/c apart.
        digest = hashlib.sha256(os.fsencode(cwd)).hexdigest()[:8]
        label = re.sub(r"[^A-Za-z0-9._]+", "-", str(cwd)).strip("-")[-80:]
        return SessionDirectory(root / f"{label}-{digest}", cwd, root)

    def create(
        self, cwd: str | None = None, parent: Path | None = None, program: str = "", id: str = ""
    ) -> Transcript:
        session_id = id or str(uuid.uuid4())
        path = self.folder / f"{re.sub('[:.]', '-', iso_now())}_{session_id}.jsonl"
        return Transcript.create(
            path, cwd or self.cwd, id=session_id, parent=parent, program=program, exclusive=True
        )

    def paths(self) -> list[Path]:
        """Newest first."""
        try:
            with os.scandir(self.folder) as scan:
                files = [item for item in scan if item.name.endswith(".jsonl") and item.is_file()]
                files.sort(key=lambda item: (item.stat().st_mtime_ns, item.name), reverse=True)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise SessionError(f"Cannot read {self.folder}: {error.strerror}") from error
        return [Path(item.path) for item in files]

    def summaries(self) -> list[SessionSummary]:
        return [summarize(path) for path in self.paths()]

    def latest(self, *, programs: bool = False) -> Path | None:
        """The newest conversation; with `programs`, or the newest session that a program drives."""
        return next(self.recent(programs=programs), None)

    def recent(self, *, programs: bool = False) -> Iterator[Path]:
        """The conversations, newest first; with `programs`, also the sessions of programs."""
        for summary in map(summarize, self.paths()):
            # A shared `--session-dir` also holds the sessions of other working folders.
            here = self.root or summary.cwd in ("", str(self.cwd)) or not Path(summary.cwd).is_dir()
            if here and (programs or not summary.program):
                yield summary.path

    def find(self, reference: str) -> Path:
        """The file for a path, an ID or the start of an ID. A path need not exist yet."""
        path = self.cwd / os.path.expanduser(reference)
        if os.sep in reference or reference.endswith(".jsonl") or path.is_file():
            return path
        paths = self.paths()
        found = [path for path in paths if _id_in_name(path).startswith(reference)]
        if not found:
            found = [path for path in paths if summarize(path).id.startswith(reference)]
        if not found and self.root:
            others = self.root.glob("*/*.jsonl")
            found = [path for path in others if _id_in_name(path).startswith(reference)]
        if not found:
            raise SessionError(f"No session matches {reference!r} in {self.folder}")
        if len(found) > 1:
            ids = ", ".join(map(_id_in_name, found[:5]))
            raise SessionError(f"{len(found)} sessions match {reference!r}; give more of: {ids}")
        return found[0]
