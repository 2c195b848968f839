"""The system calls that confine a process on Linux: Landlock, namespaces and mounts.

The guardian loads this file by itself, so it uses only the standard library.
"""

import ctypes
import fcntl
import os
import socket
import stat
import struct
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)
_O_PATH = getattr(os, "O_PATH", 0)

# Calls added since Linux 5.1 have one number on all common architectures.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446

_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 24, 38
# With DAC_READ_SEARCH, SYS_MODULE, SYS_RAWIO, SYS_PTRACE, SYS_ADMIN or PERFMON, root could read
# other processes, or get behind a mount.
_CAPABILITIES = (2, 16, 17, 19, 21, 38)

_WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 2, 1 << 13, 1 << 14
_MAKE_AND_REMOVE, _MAKE_DEVICES = 0b1_1111_1111 << 4, 1 << 6 | 1 << 11
_SCOPE_SIGNAL = 1 << 1
SCOPES_SIGNALS = 6
"""The first version of Landlock that can."""

_SET_MODE_FILTER = 1
_FILTER_FLAGS = 1 << 2 | 1 << 3 | 1 << 5  # SPEC_ALLOW, NEW_LISTENER and WAIT_KILLABLE_RECV

_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 1
_MS_REC, _MS_SLAVE = 1 << 14, 1 << 19
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 1, 4
_READ_ONLY, _NO_DEVICES = 1, 4


def _call(function: str, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int) -> None:
    with suppress(OSError):  # only root may drop capabilities, and only root needs to
        _call("prctl", option, value, 0, 0, 0)


def landlock_version() -> int:
    try:
        return _call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def _restrict(handled: int, rules: Iterable[tuple[bytes, int]], scopes: int = 0) -> None:
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("QQQ", handled, 0, scopes), 24, 0)
    for path, rights in rules:
        try:
            # A rule for a link would be a rule for what it points to.
            fd = os.open(path, _O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        with suppress(OSError):  # without its rule a path is only denied
            if not stat.S_ISDIR(os.fstat(fd).st_mode):
                rights &= _READ_FILE | _WRITE_FILE | _TRUNCATE
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, fd), 0)
        os.close(fd)
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def restrict_files(writable: Sequence[bytes], readable: Sequence[bytes] | None) -> None:
    """Allow writes only beneath `writable` and, unless it is None, reads beneath `readable`."""
    changes = _WRITE_FILE | _MAKE_AND_REMOVE | _REFER | _TRUNCATE * (landlock_version() >= 3)
    rules = [(path, changes & ~_MAKE_DEVICES) for path in writable]
    rules += [(path, _READ_FILE) for path in readable or ()]
    for capability in _CAPABILITIES:
        prctl(_PR_CAPBSET_DROP, capability)
    _restrict(changes | _READ_FILE * (readable is not None), rules)


def restrict_signals() -> None:
    """From now on this process and its descendants can signal only each other, and not mount."""
    if landlock_version() >= SCOPES_SIGNALS:
        # Some kernels take a layer that is silent on renames between folders to forbid them.
        _restrict(_REFER, [(b"/", _REFER)], _SCOPE_SIGNAL)


def listen_to_calls(seccomp: int, program: Sequence[tuple[int, int, int, int]]) -> int:
    """Put a seccomp filter on this thread. Returns the descriptor on which it reports calls."""
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    return _call("syscall", seccomp, _SET_MODE_FILTER, _FILTER_FLAGS, described)


def enter_namespace() -> None:
    """Get mounts of this process's own. After a failure the process is of no further use."""
    user, group = os.geteuid(), os.getegid()
    # In a user namespace root would lose its rights over the files of other users.
    _call("unshare", _CLONE_NEWNS | (_CLONE_NEWUSER if user else 0))
    if user:
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb", 0) as file:
                file.write(text.encode())
    _call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)
    os.close(_clone(b"/dev/null", _READ_ONLY))  # a seccomp filter may refuse just the newer calls


def leave_network() -> None:
    """Get a network that has only a loopback. Call it after `enter_namespace`."""
    _call("unshare", _CLONE_NEWNET)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))


def _set_attributes(fd: int, path: bytes, attributes: int, flags: int) -> None:
    _call("syscall", _MOUNT_SETATTR, fd, path, flags, struct.pack("QQQQ", attributes, 0, 0, 0), 32)


def _clone(path: bytes, attributes: int) -> int:
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
    tree = _call("syscall", _OPEN_TREE, _AT_FDCWD, path, flags)
    _set_attributes(tree, b"", attributes, _AT_EMPTY_PATH | _AT_RECURSIVE)
    return tree


def mount_overlays(
    overlays: Sequence[tuple[bytes, Sequence[bytes], bytes, bytes]],
    shown: Sequence[tuple[bytes, bytes]],
) -> None:
    """Each is a target with its lower, upper and work folders. `shown` are targets and sources."""
    opened = []

    def named(path: bytes) -> bytes:
        # A mount may come to cover the path, and options cannot hold every character.
        opened.append(os.open(path, _O_PATH))
        return b"/proc/self/fd/%d" % opened[-1]

    # Without `volatile`, each unmount would write out the whole file system.
    form = b"lowerdir=%b,upperdir=%b,workdir=%b,userxattr,volatile,index=off,metacopy=off"
    mounts = [
        (target, form % (b":".join(map(named, lower)), named(upper), named(work)))
        for target, lower, upper, work in overlays
    ]
    trees = [(target, _clone(source, _READ_ONLY)) for target, source in shown]
    for target, options in mounts:
        _call("mount", b"overlay", target, b"overlay", 0, options)
    for target, tree in trees:
        _call("syscall", _MOVE_MOUNT, tree, b"", _AT_FDCWD, target, _MOVE_MOUNT_F_EMPTY_PATH)
    for fd in (*opened, *(tree for _, tree in trees)):
        os.close(fd)


def _mount_throwaway(path: bytes, upper: bytes) -> None:
    """Cover a folder with an overlay that shows the same files, and writes to `upper`."""
    with open("/proc/self/mountinfo", "rb") as file:
        points = [line.split()[4].replace(b"\\040", b" ") for line in file]
    if any(point.startswith(path + b"/") for point in points):
        raise OSError("An overlay would hide what is mounted inside the folder")
    os.makedirs(upper, exist_ok=True)
    os.chmod(upper, stat.S_IMODE(os.stat(path).st_mode))
    work = upper + b"-" + os.urandom(6).hex().encode()  # a volatile overlay needs a new one
    os.mkdir(work)
    mount_overlays([(path, [path], upper, work)], [])


def mount_layers(layers: Sequence[tuple[bytes, str]], uppers: Mapping[bytes, bytes]) -> list[bool]:
    """Make everything read-only, then give each path its access, the outer ones first.

    Each path in `uppers` gets an overlay, or else stays read-only. Returns which of them got one.
    """
    # All are cloned first, since a layer covers what the layers inside it show again.
    trees: list[tuple[bytes, int | None]] = []
    for path, access in layers:
        with suppress(FileNotFoundError):
            if access != "none":
                trees.append((path, _clone(path, _READ_ONLY * (access != "write"))))
            elif stat.S_ISDIR(os.stat(path).st_mode):
                trees.append((path, None))
            else:  # not even root can open a device on such a mount
                trees.append((path, _clone(b"/dev/null", _READ_ONLY | _NO_DEVICES)))
    overlaid = set()
    for number, (path, tree) in enumerate(trees):
        if path in uppers and tree is not None:
            with suppress(OSError):
                _mount_throwaway(path, uppers[path])
                trees[number] = (path, _clone(path, 0))
                overlaid.add(path)
                os.close(tree)
    if (b"/", "write") not in layers:
        _set_attributes(_AT_FDCWD, b"/", _READ_ONLY, _AT_RECURSIVE)
    for path, tree in trees:
        if not os.path.lexists(path):  # it lies in a folder that has just been covered
            os.makedirs(os.path.dirname(path), exist_ok=True)
            is_folder = tree is None or stat.S_ISDIR(os.fstat(tree).st_mode)
            (os.mkdir if is_folder else os.mknod)(path)
        if tree is None:
            _call("mount", b"tmpfs", path, b"tmpfs", 0, b"mode=0755")
        else:
            _call("syscall", _MOVE_MOUNT, tree, b"", _AT_FDCWD, path, _MOVE_MOUNT_F_EMPTY_PATH)
            os.close(tree)
    for path, tree in trees:
        if tree is None:
            _set_attributes(_AT_FDCWD, path, _READ_ONLY, 0)
    return [path in overlaid for path in uppers]
