"""A folder that treats names as macOS does: it keeps their spelling, but ignores case and the
Unicode form when it looks one up. On Linux it is a FUSE mount, which this file also serves."""

import errno
import os
import subprocess
import sys
import time
import unicodedata
from contextlib import contextmanager

STAT = ("st_mode", "st_ino", "st_nlink", "st_uid", "st_gid", "st_size")


class CannotMount(Exception):
    """This system has no FUSE 2, or allows no mounts, as most containers do not."""


@contextmanager
def caseless_folder(parent, fusermount):
    backing, mounted = parent / "backing", parent / "mounted"
    backing.mkdir()
    mounted.mkdir()
    with subprocess.Popen([sys.executable, __file__, backing, mounted]) as server:
        try:
            while not os.path.ismount(mounted):
                if server.poll() is not None:
                    raise CannotMount
                time.sleep(0.02)
            yield mounted
        finally:
            subprocess.run([fusermount, "-uz", mounted], check=False)
            server.kill()


def fold(name):
    return unicodedata.normalize("NFD", name).casefold()


class Caseless:
    """The operations that fusepy asks for."""

    use_ns = True

    def __init__(self, backing):
        self.backing = backing

    def __call__(self, operation, *arguments):
        return getattr(self, operation)(*arguments)

    def real(self, path):
        if os.path.lexists(self.backing + path):
            return self.backing + path
        folder, name = os.path.split(path)
        folder = self.real(folder)
        same = [other for other in os.listdir(folder) if fold(other) == fold(name)]
        return os.path.join(folder, same[0] if same else name)

    def getattr(self, path, handle=None):
        info = os.fstat(handle) if handle else os.lstat(self.real(path))
        times = {f"st_{kind}time": getattr(info, f"st_{kind}time_ns") for kind in "amc"}
        return {name: getattr(info, name) for name in STAT} | times

    def readdir(self, path, _):
        return [".", "..", *os.listdir(self.real(path))]

    def rename(self, old, new):
        source, target = self.real(old), self.real(new)
        if source == target:  # only the spelling changes
            target = os.path.join(os.path.dirname(target), os.path.basename(new))
        os.rename(source, target)

    def open(self, path, flags):
        return os.open(self.real(path), flags)

    def create(self, path, mode):
        return os.open(self.real(path), os.O_RDWR | os.O_CREAT, mode)

    def read(self, _, size, offset, handle):
        return os.pread(handle, size, offset)

    def write(self, _, data, offset, handle):
        return os.pwrite(handle, data, offset)

    def release(self, _, handle):
        os.close(handle)

    def truncate(self, path, size, handle=None):
        os.truncate(handle or self.real(path), size)

    def utimens(self, path, times):
        os.utime(self.real(path), ns=times, follow_symlinks=False)

    def symlink(self, path, target):
        os.symlink(target, self.real(path))

    def link(self, *_):
        # Each name would be a file of its own to the kernel.
        raise OSError(errno.EPERM, "no hard links")

    def readlink(self, path):
        return os.readlink(self.real(path))

    def mknod(self, path, mode, device):
        os.mknod(self.real(path), mode, device)

    def mkdir(self, path, mode):
        os.mkdir(self.real(path), mode)

    def chmod(self, path, mode):
        os.chmod(self.real(path), mode)

    def rmdir(self, path):
        os.rmdir(self.real(path))

    def unlink(self, path):
        os.unlink(self.real(path))


if __name__ == "__main__":
    from fuse import FUSE

    uncached = {"entry_timeout": 0, "attr_timeout": 0, "negative_timeout": 0}
    options = {"foreground": True, "nothreads": True, "use_ino": True, "hard_remove": True}
    FUSE(Caseless(sys.argv[1]), sys.argv[2], **options, **uncached)
