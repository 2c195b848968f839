"""A sandbox's layers as a profile for macOS."""

import os
import subprocess
from collections.abc import Sequence
from functools import cache

from coordinator.tools.sandbox.layers import DEVICES, Layers

PROGRAM = "/usr/bin/sandbox-exec"
_CS_DARWIN_USER_TEMP_DIR = 65537
_CS_DARWIN_USER_CACHE_DIR = 65538
_TERMINALS = r'(regex #"^/dev/(ttys[0-9]+|fd/[0-9]+|dtracehelper)$")'
_RULES = {
    "write": "(allow file-read-data file-write* {0}) (deny file-write-unlink {1})",
    "read": "(allow file-read-data {0}) (deny file-write* {0})",
    "none": "(deny file-read-data file-write* {0})",
}


def system_folders() -> list[str]:
    """The user's temp and cache folders in `/var/folders`, which no variable can move.

    `mktemp` and the `git` that comes with Xcode write in the first. clang keeps its compiled
    modules in the second.
    """
    found = []
    for name in (_CS_DARWIN_USER_TEMP_DIR, _CS_DARWIN_USER_CACHE_DIR):
        try:
            folder = os.confstr(name)
        except OSError:  # an account that nobody has logged in to may have none
            continue
        if folder:
            found.append(os.path.realpath(folder))
    return found


@cache
def is_in_another_sandbox() -> bool:
    """macOS lets no process that is in a sandbox enter a second one.

    Any other failure does not count, so that a bad profile stops commands and never frees them.
    """
    trial = command(["/usr/bin/true"], {}, scope_signals=False)
    done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return done.returncode != 0 and b"sandbox_apply" in done.stderr


def command(
    argv: Sequence[str], layers: Layers, *, scope_signals: bool, offline: bool = False
) -> list[str]:
    """The last rule that matches decides. Paths are parameters, so no name can become a rule."""
    rules = [
        "(version 1) (allow default) (deny file-write*)",
        f"(allow file-write* {_TERMINALS})",
        *(f'(allow file-write* (subpath "{device}"))' for device in DEVICES),
        "(deny process-info*) (allow process-info* (target same-sandbox))",
    ]
    if scope_signals:
        rules.append("(deny signal) (allow signal (target same-sandbox))")
    if offline:  # Seatbelt cannot tell the child's own servers from the user's
        rules.append('(deny network-outbound (remote ip "*:*"))')
        rules.append('(allow network-outbound (remote ip "localhost:*"))')
    parameters = []
    for number, (path, access) in enumerate(sorted(layers.items())):
        name = f'(param "P{number}")'
        rules.append(_RULES[access].format(f"(subpath {name})", f"(literal {name})"))
        parameters.append(f"-DP{number}={path}")
    return [PROGRAM, "-p", " ".join(rules), *parameters, "--", *argv]
