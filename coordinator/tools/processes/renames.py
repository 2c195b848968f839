"""Lets commands rename a folder that lies in a lower layer of an overlay.

For an ordinary user overlayfs answers `EXDEV`, which `mv` copes with, but not `git mv` or most
programs. So a seccomp filter pauses each rename, while a thread moves such a folder's files to the
upper layer. The guardian loads this file by itself, so it uses only the standard library.
"""

import errno
import os
import stat
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coordinator.tools.processes import seccomp
else:
    import seccomp

_AT_FDCWD = -100
_INT = 0xFFFFFFFF
_PATH_MAX = 4096


def assist() -> None:
    """For what this thread starts from now on. Call it once Landlock confines the thread."""
    seccomp.intercept(["rename", "renameat"], _prepare)


def _prepare(pid: int, call: str, arguments: list[int]) -> int:
    folder, address = (_AT_FDCWD, arguments[0]) if call == "rename" else arguments[:2]
    with suppress(OSError, OverflowError, RecursionError):  # the kernel will say why
        _lift(_path_of(pid, folder, address))
    return 0


def _path_of(pid: int, folder: int, address: int) -> bytes:
    name = seccomp.read_memory(pid, address, _PATH_MAX).partition(b"\0")[0]
    folder &= _INT
    start = b"cwd" if folder == _AT_FDCWD & _INT else b"fd/%d" % folder
    return os.path.join(b"/proc/%d/%b" % (pid, start), name).rstrip(b"/")


def _lift(path: bytes) -> None:
    """If it is a folder, leave nothing of it in a lower layer."""
    if stat.S_ISDIR(os.lstat(path).st_mode):
        path = os.path.realpath(path)
        aside = b"%b/.renaming-%b" % (os.path.dirname(path), os.urandom(6).hex().encode())
        try:
            _move(path, aside)
        finally:
            if os.path.lexists(aside):
                _move(aside, path)


def _move(old: bytes, new: bytes) -> None:
    try:
        os.rename(old, new)
    except OSError as error:
        # After a failure halfway, the way back leads into a folder that is not empty.
        if error.errno not in (errno.EXDEV, errno.ENOTEMPTY):
            raise
        info = os.lstat(old)
        os.makedirs(new, exist_ok=True)
        for name in os.listdir(old):
            _move(old + b"/" + name, new + b"/" + name)
        os.rmdir(old)
        os.chmod(new, stat.S_IMODE(info.st_mode))
        os.utime(new, ns=(info.st_atime_ns, info.st_mtime_ns))
