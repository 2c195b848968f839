"""Tells which paths have changed since it was last asked, so that a caller need not look at all.

It uses Linux's inotify. The kernel queues an event before the call that caused it returns, and the
queue is read only when someone asks. So there is no thread and no delay, and an answer covers all
that has happened before the question. The usual libraries watch on a thread and deliver later.

Whenever the events may be incomplete, the answer is "anything may have changed". On other systems
that is the only answer.
"""

import ctypes
import errno
import fcntl
import os
import re
import select
import struct
import sys
import termios
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

LOCAL_FILE_SYSTEMS = frozenset(
    {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
)
"""Only this kernel changes these. With NFS, FUSE or a VM's shared folder, it may not be told."""

TRUSTED_SECONDS = 60
"""A write through a memory map has no event until the file is closed, so trust runs out."""

WATCH_LIMIT = Path("/proc/sys/fs/inotify/max_user_watches")
_SHARE_OF_LIMIT = 4
"""A watcher takes at most a quarter, since the user's editor and servers need watches too."""

# See inotify(7).
_MODIFY, _ATTRIB, _CLOSE_WRITE = 0x2, 0x4, 0x8
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_DELETE_SELF, _MOVE_SELF = 0x400, 0x800
_OVERFLOW, _DONT_FOLLOW = 0x4000, 0x2000000
_CHANGES = _MODIFY | _ATTRIB | _CLOSE_WRITE | _DELETE_SELF | _MOVE_SELF
_CHANGES_INSIDE = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_MASK = _CHANGES | _CHANGES_INSIDE | _DONT_FOLLOW
_EVENT = struct.Struct("iIII")

_libc = ctypes.CDLL(None, use_errno=True)

_Identity: TypeAlias = tuple[int, int, str]
"""A device, an inode and a real path."""


class Watcher:
    """Call `changes`. Then call `watch` for each file and folder just before you look at it.

    A folder's watch covers the names in it. A file needs its own as well, or a write through
    another of its hard links would be missed. Only one thread may use a watcher at a time.
    """

    def __init__(self) -> None:
        self._inotify: int | None = None
        self._mount_table: int | None = None
        self._paths: dict[int, tuple[str, ...]] = {}
        """By watch. A file can have several names, and keeps its old one after a move."""
        self._most_watches = 0
        self._roots: dict[str, _Identity | None] = {}
        self._trusted_until = 0.0

    @property
    def is_watching(self) -> bool:
        return self._inotify is not None

    def changes(self, roots: Sequence[str]) -> set[str] | None:
        """The paths that may have changed since the last call. A folder stands for all it holds.

        None means that anything may have changed, and that all watches are gone.
        `roots` are the whole paths under which everything that is watched lies. Nothing is watched
        if one of them leads through a link.
        """
        # No event tells that a folder above a root was moved.
        identities = {root: _identity(root) for root in roots}
        if identities == self._roots and time.monotonic() < self._trusted_until:
            if not self.is_watching:
                return None
            changed = self._read_events()
            if changed is not None and not self._have_mounts_changed():
                return changed
        self.reset()
        self._roots, self._trusted_until = identities, time.monotonic() + TRUSTED_SECONDS
        if sys.platform == "linux" and roots:
            try:
                self._start(roots)
            except OSError:
                self._stop()
        return None

    def watch(self, path: str) -> None:
        """Report later changes of what is now at this whole path. A link is not followed."""
        if self._inotify is None:
            return
        watch = _libc.inotify_add_watch(self._inotify, os.fsencode(path), _MASK)
        if watch < 0:
            # If it appears or becomes readable, its folder's watch will tell.
            if ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                self._stop()
            return
        names = self._paths.get(watch, ())
        if path not in names:
            self._paths[watch] = (*names, path)
        if len(self._paths) > self._most_watches:
            self._stop()

    def reset(self) -> None:
        """Give up all watches. The next answer is that anything may have changed."""
        self._stop()
        self._trusted_until = 0.0

    def _start(self, roots: Sequence[str]) -> None:
        self._most_watches = int(WATCH_LIMIT.read_text()) // _SHARE_OF_LIMIT
        self._mount_table = os.open("/proc/self/mountinfo", os.O_RDONLY)
        with open(self._mount_table, "rb", closefd=False) as file:
            mounts = dict(map(_parse_mount, file))
        if all(os.path.realpath(root) == root and _is_local(root, mounts) for root in roots):
            descriptor = _libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
            if descriptor >= 0:  # or else the user has too many of them
                self._inotify = descriptor

    def _stop(self) -> None:
        for descriptor in (self._inotify, self._mount_table):
            if descriptor is not None:
                os.close(descriptor)
        self._inotify = self._mount_table = None
        self._paths = {}

    def _have_mounts_changed(self) -> bool:
        assert self._mount_table is not None
        poll = select.poll()
        poll.register(self._mount_table, select.POLLPRI)
        return bool(poll.poll(0))

    def _read_events(self) -> set[str] | None:
        """None if the kernel has dropped some."""
        assert self._inotify is not None
        changed = set()
        for watch, mask, name in _queued_events(self._inotify):
            if mask & _OVERFLOW:
                return None
            for path in self._paths.get(watch, ()):
                changed.add(f"{path}/{name}" if name else path)
        return changed


def _queued_events(inotify: int) -> Iterator[tuple[int, int, str]]:
    """The watch, mask and name of each event that is in the queue now."""
    # Reading until the queue is empty might never end, beside a program that keeps writing.
    (size,) = struct.unpack("i", fcntl.ioctl(inotify, termios.FIONREAD, bytes(4)))
    data = os.read(inotify, size) if size else b""
    offset = 0
    while offset < len(data):
        watch, mask, _, length = _EVENT.unpack_from(data, offset)
        offset += _EVENT.size + length
        yield watch, mask, os.fsdecode(data[offset - length : offset].rstrip(b"\0"))


def _identity(path: str) -> _Identity | None:
    with suppress(OSError):
        info = os.lstat(path)
        return info.st_dev, info.st_ino, os.path.realpath(path)
    return None


def _parse_mount(line: bytes) -> tuple[str, str]:
    """A mount point, with a final slash, and its kind of file system. See proc_pid_mountinfo(5)."""
    point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4])
    kind = line.partition(b" - ")[2].split(b" ")[0]
    return os.path.join(os.fsdecode(point), ""), os.fsdecode(kind)


def _is_local(root: str, mounts: dict[str, str]) -> bool:
    """Whether the file system that holds `root` is local, and so are all mounted inside it."""
    folder = os.path.join(root, "")
    holder = max((point for point in mounts if folder.startswith(point)), key=len, default="")
    inside = [point for point in mounts if point.startswith(folder)]
    return all(mounts.get(point) in LOCAL_FILE_SYSTEMS for point in (holder, *inside))
