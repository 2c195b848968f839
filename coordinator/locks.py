"""Locks between processes. The kernel releases a lock with its holder, so none can go stale."""

import fcntl
import os
from pathlib import Path


def try_lock(path: Path, *, shared: bool = False, create: bool = False) -> int | None:
    """Lock a file or folder without waiting. Returns None if another holder is in the way.

    Otherwise it returns a descriptor, and closing that releases the lock. With `create`, a missing
    file is made.
    """
    flags = os.O_WRONLY | os.O_CREAT if create else os.O_RDONLY
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
