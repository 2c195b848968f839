"""Knows the files in a git folder: which kind each one is, and whether its content is sound.

The formats are those of gitrepository-layout(5), gitformat-pack(5) and gitformat-index(5).
"""

import hashlib
import os
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from coordinator.disk import read_if_there
from coordinator.undo.listing import FileState, Listing
from coordinator.vcs.repository import first_line, is_top

_ID = "(?:[0-9a-f]{40}|[0-9a-f]{64})"
_LOOSE_OBJECT = re.compile(r"/objects/([0-9a-f]{2})/([0-9a-f]{38}|[0-9a-f]{62})$")
_PACK_FILE = re.compile(r"/objects/pack/[^/]+\.(pack|idx|rev|bitmap|mtimes)$")
_WITH_CHECKSUM = re.compile(r"/(index|sharedindex\.\w+|commit-graph|multi-pack-index)$")
_SETTINGS = re.compile(r"/(config|config\.worktree|commondir|gitdir|alternates|(hooks|info)/\w.*)$")
_REF = re.compile(rf"{_ID}|ref: refs/\S+")
_PACKED_REF_LINE = re.compile(rf"#.*|\^{_ID}|{_ID} refs/\S+".encode())
_LOG_LINE = re.compile(rf"{_ID} {_ID} .*".encode())
_CHUNK = 1 << 20


def is_object_file(path: str) -> bool:
    """Whether it holds objects. git names these files by their content, and never changes one."""
    return bool(_LOOSE_OBJECT.search(path) or _PACK_FILE.search(path))


def is_setting(folder: str, path: str) -> bool:
    """Whether it is a setting or a hook of the repository in `folder`."""
    inside = path.removeprefix(folder)
    return "/refs/" not in inside and bool(_SETTINGS.search(inside))


def backup_name(path: str, state: FileState) -> str:
    if is_object_file(path):  # git updates the time of an object when it would write it again
        return f"{state.size}_{hashlib.sha1(os.fsencode(path)).hexdigest()}"
    return state.name


def common_folders(listing: Listing) -> list[str]:
    """The folders that hold objects and refs: a repository's, and one for each submodule."""
    folders = (path.removesuffix("/HEAD") for path in listing if path.endswith("/HEAD"))
    return sorted(f for f in folders if f"{f}/objects" in listing and f"{f}/refs" in listing)


def folder_of(path: str, folders: Iterable[str]) -> str:
    """The innermost of the common folders that holds `path`, or "" if none does."""
    return max((each for each in folders if path.startswith(f"{each}/")), key=len, default="")


def read_refs(folder: str, files: Iterable[str], locate: Callable[[str], Path]) -> dict[str, str]:
    """The well-formed refs, by name. A value is an object's ID, or `ref: ` and another name.

    `files` may hold other files besides the loose refs. `locate` says where to read a file.
    """
    # Loose refs first: a `git gc` that is running moves them into the packed ones.
    loose = {
        path.removeprefix(f"{folder}/"): first_line(locate(path))
        for path in files
        if path.startswith(f"{folder}/refs/") and os.path.isfile(locate(path))
    }
    packed = {}
    lines = read_if_there(locate(f"{folder}/packed-refs")).splitlines()
    if all(map(_PACKED_REF_LINE.fullmatch, lines)):  # or else git reads none of them
        for line in lines:
            if line[:1] not in b"#^":
                value, name = os.fsdecode(line).split(" ")
                packed[name] = value
    return {name: value for name, value in (packed | loose).items() if _REF.fullmatch(value)}


def is_sound(folder: str, path: str, content: Path) -> bool:
    """Whether git could use `content` as the file at `path`.

    True if the file has no fixed format.
    """
    inside = path.removeprefix(folder)
    try:
        if not content.is_file():
            return False
        if path.endswith("/.git"):
            return content != Path(path) or is_top(content.parent)
        if re.match(r"(/worktrees/[^/]+)?/logs/", inside):
            lines = content.read_bytes().split(b"\n")
            return all(_LOG_LINE.fullmatch(line) for line in lines if line)
        if re.match(r"(/worktrees/[^/]+)?/(HEAD$|refs/)", inside):
            is_reftable_stub = inside.endswith("/refs/heads")
            return is_reftable_stub or bool(_REF.fullmatch(first_line(content)))
        if inside == "/packed-refs":
            return all(map(_PACKED_REF_LINE.fullmatch, content.read_bytes().splitlines()))
        loose = _LOOSE_OBJECT.search(inside)
        if loose:
            with content.open("rb") as file:
                return _has_id(file, loose[1] + loose[2])
        if _PACK_FILE.search(inside) or _WITH_CHECKSUM.search(inside):
            return _ends_in_checksum(content, "sha1") or _ends_in_checksum(content, "sha256")
    except (OSError, zlib.error):
        return False
    return True


def _has_id(file: BinaryIO, object_id: str) -> bool:
    digest = hashlib.new("sha1" if len(object_id) == 40 else "sha256")
    inflater = zlib.decompressobj()
    while not inflater.eof:
        data = inflater.unconsumed_tail or file.read(_CHUNK)
        inflated = inflater.decompress(data, _CHUNK)
        if not data and not inflated:
            return False
        digest.update(inflated)
    return digest.hexdigest() == object_id and not inflater.unused_data and not file.read(1)


def _ends_in_checksum(path: Path, hashing: str) -> bool:
    digest = hashlib.new(hashing)
    left = path.stat().st_size - digest.digest_size
    with path.open("rb") as file:
        is_index = file.peek(4).startswith(b"DIRC")
        while left > 0:
            digest.update(file.read(min(left, _CHUNK)))
            left -= _CHUNK
        checksum = file.read()
    # With `index.skipHash`, git writes zeros.
    return checksum == digest.digest() or (is_index and checksum == bytes(digest.digest_size))
