"""Names and writes git objects without running git, since a process costs more than the work."""

import hashlib
import os
import struct
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from coordinator.errors import cause_of
from coordinator.files import atomic_write
from coordinator.vcs.git import GitError

_BLOCK = 1 << 20


class Objects:
    """Writes loose objects into a git folder, and syncs each. See gitformat-loose(5)."""

    def __init__(self, folder: Path, hashing: str) -> None:
        self._folder = folder
        self._hashing = hashing

    def add(self, kind: str, file: BinaryIO, known: str = "") -> str:
        """Save an object, and return its name. `known` names one that is saved already."""
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.new(self._hashing)
        for block in _blocks(kind, file, size):
            digest.update(block)
        name = digest.hexdigest()
        if name != known and not is_loose(self._folder, name):
            try:
                self._write(Path(_loose_path(self._folder, name)), _blocks(kind, file, size), name)
            except OSError as error:
                raise GitError(f"Cannot save in {self._folder}: {cause_of(error)}") from error
        return name

    def _write(self, path: Path, blocks: Iterable[bytes], name: str) -> None:
        path.parent.mkdir(exist_ok=True)
        digest, packer = hashlib.new(self._hashing), zlib.compressobj(1)
        with atomic_write(path, 0o444) as file:
            for block in blocks:
                digest.update(block)
                file.write(packer.compress(block))
            file.write(packer.flush())
            if digest.hexdigest() != name:
                raise GitError("A file changed while it was being saved")


def _blocks(kind: str, file: BinaryIO, size: int) -> Iterator[bytes]:
    yield f"{kind} {size}\0".encode()
    file.seek(0)
    while size:
        block = file.read(min(size, _BLOCK))
        if not block:
            raise GitError("A file shrank while it was being saved")
        size -= len(block)
        yield block


def is_loose(folder: Path, name: str) -> bool:
    """Whether a git folder has this object in a file of its own, and not only in a pack."""
    return name.isalnum() and os.path.isfile(_loose_path(folder, name))


def _loose_path(folder: Path, name: str) -> str:
    return f"{folder}/objects/{name[:2]}/{name[2:]}"


def blob_header(size: int) -> bytes:
    """What git hashes before a file's content."""
    return b"blob %d\0" % size


def blob_name(content: bytes) -> str:
    """The name of a content in a store that hashes with SHA-1."""
    return hashlib.sha1(blob_header(len(content)) + content).hexdigest()


def pack_of(contents: Collection[bytes]) -> bytes:
    """See gitformat-pack(5). One pack costs one process and one sync, however many files."""
    pack = bytearray(struct.pack(">4sII", b"PACK", 2, len(contents)))
    for content in contents:
        byte, size = 0x30 | len(content) & 0x0F, len(content) >> 4
        while size:
            pack.append(byte | 0x80)
            byte, size = size & 0x7F, size >> 7
        pack.append(byte)
        pack += zlib.compress(content, 1)
    return bytes(pack + hashlib.sha1(pack).digest())
