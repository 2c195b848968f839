"""A job's output file. It is derived from the transcripts, so it can be rebuilt after any crash."""

import codecs
import contextlib
import io
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from coordinator import Json, StorageError, UsageError
from coordinator.files import atomic_write
from coordinator.transcript.codec import dumps, loads
from coordinator.vcs.authors import writing_output
from subagents.run.batches import merge_fields, result_line
from subagents.state.children import Child
from subagents.state.entries import RESULT_LINE_START


def check_path(path: Path, *, fresh: bool) -> None:
    """Refuse, before anything is spent, a file that cannot or must not be written."""
    if path.exists() and not path.is_file():
        raise UsageError(f"--out must be a regular file, and {path} is not")
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise UsageError(f"Cannot write {path}: its folder is missing or read-only")
    if path.exists() and not os.access(path, os.W_OK):
        raise UsageError(f"Cannot write {path}: it is read-only")
    if fresh and path.exists() and path.stat().st_size:
        raise UsageError(
            f"{path} exists. To continue the job that wrote it in this folder, add -c. To start a "
            "new job, remove the file or give another --out"
        )


def _without_links(path: str, flags: int) -> int:
    """Refuse to write through a symbolic link.

    A child may replace the file with a link, and this process is not in the child's sandbox.
    """
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)


def _still_holds(result: Json, member: Child) -> bool:
    done = result.get("status") == member.status == "done"
    saved = {"merged": result.get("merged", False), "held": result.get("held", [])}
    done = done and saved == merge_fields(member)
    return done and (len(member.runs) == 1 or result == result_line(member))


def update_merged(home: Path, path: Path, members: Sequence[Child]) -> None:
    """Update each line of the file to say whether its item is now merged or held."""
    merged = {member.id: merge_fields(member) for member in members}

    def updated(line: bytes) -> bytes:
        with contextlib.suppress(ValueError, LookupError, TypeError):  # `ResultsFile` reports it
            result = loads(line)
            fields = merged[result["id"]]
            if (result["merged"], result.get("held", [])) != (fields["merged"], fields["held"]):
                return dumps(result | fields) + b"\n"
        return line

    try:
        with contextlib.suppress(FileNotFoundError), open(path, "rb", opener=_without_links) as old:
            if any(updated(line) != line for line in old):
                old.seek(0)
                _replace(home, path, map(updated, old))
    except OSError as error:
        raise _failure(path, error) from error


class ResultsFile:
    """Writes a job's output file, appending a line as each item is done.

    `finish` adds the lines of the other items, and puts all lines in order.
    """

    def __init__(self, home: Path, path: Path, members: Sequence[Child]) -> None:
        self._home = home
        self._path = path
        self._growing = members
        """A fix adds members as it goes."""
        self._members = {member.id: member for member in members}
        self._written = self._rewrite(None)

    def add(self, member: Child) -> None:
        if member.status == "done" and member.id not in self._written:
            self._written.add(member.id)
            try:
                with (
                    writing_output(self._home, self._path),
                    open(self._path, "ab", opener=_without_links) as file,
                ):
                    file.write(dumps(result_line(member)) + b"\n")
            except OSError as error:
                raise _failure(self._path, error) from error

    def finish(self) -> None:
        self._members = {member.id: member for member in self._growing}
        self._rewrite([member.id for member in self._members.values() if member.run.settled])

    def _rewrite(self, ids: list[str] | None) -> set[str]:
        """Rewrite the file with one line for each of these children.

        Given None, it keeps only the lines that are still up to date. It works line by line, since
        all the reports together may not fit in memory.
        """
        try:
            with self._path.open("rb") if self._path.exists() else io.BytesIO() as old:
                starts, clean = self._read(old)
                ids = list(starts) if ids is None else ids
                if not (clean and ids == list(starts)):
                    lines = (self._line(id, old, starts.get(id)) for id in ids)
                    _replace(self._home, self._path, lines)
        except OSError as error:
            raise _failure(self._path, error) from error
        return set(ids)

    def _line(self, id: str, old: BinaryIO, start: int | None) -> bytes:
        if start is None:
            return dumps(result_line(self._members[id])) + b"\n"
        old.seek(start)
        return old.readline().rstrip() + b"\n"

    def _read(self, file: BinaryIO) -> tuple[dict[str, int], bool]:
        """Find where each child's line starts, and whether the file has only up-to-date lines.

        Outdated lines are left out. Content that this job did not write is an error.
        """
        starts, kept_bytes = dict[str, int](), 0
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        for number, line in enumerate(file, 1):
            try:
                result = loads(line)
                member = self._members[result["id"]]
            except (ValueError, LookupError, TypeError) as error:
                cut_off = isinstance(error, ValueError) and not line.endswith(b"\n")
                looks_like_ours = line.startswith(RESULT_LINE_START[: len(line)])
                if not line.strip() or (cut_off and looks_like_ours):
                    continue
                raise UsageError(
                    f"{self._path}, line {number}: this job did not write that line. Move the file "
                    "away, and run with -c to write the job's results again"
                ) from None
            if member.id not in starts and _still_holds(result, member):
                starts[member.id] = file.tell() - len(line)
                kept_bytes += len(line) * (line == line.rstrip() + b"\n")
        return starts, kept_bytes == file.tell()


def _replace(home: Path, path: Path, lines: Iterable[bytes]) -> None:
    with writing_output(home, path), atomic_write(path, 0o666) as file:
        with contextlib.suppress(FileNotFoundError):
            os.chmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
        file.writelines(lines)


def _failure(path: Path, error: OSError) -> StorageError:
    return StorageError(f"Cannot write {path}: {error.strerror}; -c writes it again")
