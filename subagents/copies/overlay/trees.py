"""A git tree in memory. Changing it costs only as much as the changes, unlike an index."""

import hashlib
import os
import zlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from coordinator.files import atomic_write
from coordinator.vcs.git import GitError
from coordinator.vcs.paths import parents_of
from coordinator.vcs.store import SUBMODULE, Store, Version

FOLDER = "40000"
_BLOCK = 1 << 20


class Objects:
    """Writes loose objects, which spares a process for each save. See gitformat-loose(5)."""

    def __init__(self, store: Store, hashing: str) -> None:
        self._folder = store.folder / "objects"
        self._hashing = hashing

    def add(self, kind: str, file: BinaryIO, known: str = "") -> str:
        """Returns its name. `known` is one that the store has."""
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.new(self._hashing)
        for block in _blocks(kind, file, size):
            digest.update(block)
        name = digest.hexdigest()
        if name != known and not (path := self._folder / name[:2] / name[2:]).exists():
            self._write(path, _blocks(kind, file, size), name)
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
        if not (block := file.read(min(size, _BLOCK))):
            raise GitError("A file shrank while it was being saved")
        size -= len(block)
        yield block


class GitTree:
    """It never changes. One made from it shares the folders that are the same."""

    def __init__(self, name: str, folders: MutableMapping[str, dict[str, Version]]) -> None:
        self.name = name
        self._folders = folders

    @classmethod
    async def read(cls, store: Store, name: str) -> "GitTree":
        folders: dict[str, dict[str, Version]] = {"": {}}
        git = store.over(store.folder, store.folder / "no-index")
        for line in await git.paths("ls-tree", "-r", "-t", "-z", name):
            header, _, path = line.partition("\t")
            mode, _, blob = header.split()
            folder, _, base = path.rpartition("/")
            folders.setdefault(folder, {})[base] = Version(mode.lstrip("0"), blob)
        return cls(name, folders)

    def get(self, path: str) -> Version | None:
        folder, _, name = path.rpartition("/")
        return self._folders.get(folder, {}).get(name)

    def has_file(self, path: str) -> bool:
        found = self.get(path)
        return found is not None and found.mode not in (FOLDER, SUBMODULE)

    def files_named(self, name: str) -> list[str]:
        paths = (os.path.join(at, name) for at, held in self._folders.items() if name in held)
        return list(filter(self.has_file, paths))

    def changed(
        self, removed: Iterable[str], written: Mapping[str, Version], objects: Objects
    ) -> "GitTree":
        """Without the files and folders `removed`, and then with those `written`."""
        own: dict[str, dict[str, Version]] = {}

        def opened(folder: str) -> dict[str, Version]:
            if folder not in own:
                own[folder] = dict(self._folders.get(folder, {}))
            return own[folder]

        def drop(path: str) -> None:
            folder, _, name = path.rpartition("/")
            if (old := opened(folder).pop(name, None)) and old.mode == FOLDER:
                for inner in list(opened(path)):
                    drop(f"{path}/{inner}")

        for path in filter(self.get, [*removed, *written]):
            drop(path)
        for path, version in written.items():
            folder, _, name = path.rpartition("/")
            opened(folder)[name] = version
        if not own:
            return self
        for folder in sorted({p for f in own for p in (f, *parents_of(f)) if p}, reverse=True):
            above, _, name = folder.rpartition("/")
            if opened(folder):
                opened(above)[name] = Version(FOLDER, self._save(folder, own[folder], objects))
            elif (old := opened(above).get(name)) and old.mode == FOLDER:
                del own[above][name]
        return GitTree(self._save("", opened(""), objects), ChainMap(own, self._folders))

    def _save(self, folder: str, entries: Mapping[str, Version], objects: Objects) -> str:
        lines = sorted(
            (os.fsencode(name + "/" * (mode == FOLDER)), os.fsencode(f"{mode} {name}\0"), blob)
            for name, (mode, blob) in entries.items()
        )
        data = b"".join(start + bytes.fromhex(blob) for _, start, blob in lines)
        old = self.get(folder)
        return objects.add("tree", BytesIO(data), old.blob if old else self.name)
