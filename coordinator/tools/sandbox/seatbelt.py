"""A sandbox's layers as a profile for macOS."""

import os
from collections.abc import Sequence

from coordinator.tools.sandbox.layers import DEVICES, Layers

PROGRAM = "/usr/bin/sandbox-exec"
_CS_DARWIN_USER_TEMP_DIR = 65537
_TERMINALS = r'(regex #"^/dev/(ttys[0-9]+|fd/[0-9]+|dtracehelper)$")'
_RULES = {
    "write": "(allow file-read-data file-write* {0}) (deny file-write-unlink {1})",
    "read": "(allow file-read-data {0}) (deny file-write* {0})",
    "none": "(deny file-read-data file-write* {0})",
}


def system_temp() -> str:
    """Where `mktemp` and Apple's tools write, whatever `$TMPDIR` says."""
    return os.path.realpath(os.confstr(_CS_DARWIN_USER_TEMP_DIR) or "/var/empty")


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
