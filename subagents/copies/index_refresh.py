"""Tells a copy's git which files are unchanged, so that `git status` there need not read them all.

The index comes from the user, so the times and inodes in it match no file of the copy. git's own
`update-index --refresh` would read every file to learn what we already know. The format is in
gitformat-index(5).
"""

import hashlib
import os
import stat
import struct
from collections.abc import Callable, Mapping
from pathlib import Path

from coordinator.disk import read_if_there
from coordinator.vcs.changes import Version

_HEADER = struct.Struct(">4sII")
_STAT = struct.Struct(">10I")
_FLAGS = struct.Struct(">H")
_HAS_MORE_FLAGS = 0x4000
_STAGE = 0x3000
_PLAIN_VERSIONS = (2, 3)
"""Version 4 compresses its paths. It is left as it is, which only makes git slower."""


def refresh_index(
    index: Path,
    hashing: str,
    versions: Mapping[str, Version],
    look: Callable[[str], os.stat_result | None],
) -> None:
    """`look` gives the `lstat` of a file that is certain to have its content in `versions`."""
    data = bytearray(read_if_there(index))
    if len(data) < _HEADER.size:
        return
    signature, version, count = _HEADER.unpack_from(data)
    hash_size = hashlib.new(hashing).digest_size
    if signature != b"DIRC" or version not in _PLAIN_VERSIONS:
        return
    entry = _HEADER.size
    for _ in range(count):
        blob_at = entry + _STAT.size
        flags_at = blob_at + hash_size
        (flags,) = _FLAGS.unpack_from(data, flags_at)
        path_at = flags_at + _FLAGS.size * (2 if flags & _HAS_MORE_FLAGS else 1)
        path_end = data.index(0, path_at)
        path = os.fsdecode(bytes(data[path_at:path_end]))
        known = versions.get(path)
        if known and known.blob == data[blob_at:flags_at].hex() and not flags & _STAGE:
            info = look(path)
            if info and stat.S_ISREG(info.st_mode):
                mode = _STAT.unpack_from(data, entry)[6]
                _STAT.pack_into(data, entry, *_fields(info, mode))
        entry += (path_end - entry + 8) // 8 * 8  # one to eight zeros end an entry
    data[-hash_size:] = hashlib.new(hashing, data[:-hash_size]).digest()
    index.write_bytes(data)


def _fields(info: os.stat_result, mode: int) -> list[int]:
    times = *divmod(info.st_ctime_ns, 10**9), *divmod(info.st_mtime_ns, 10**9)
    rest = info.st_dev, info.st_ino, mode, info.st_uid, info.st_gid, info.st_size
    return [number & 0xFFFFFFFF for number in (*times, *rest)]
