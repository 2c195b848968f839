"""Tells from a command's output what the sandbox refused, for the child and for the user."""

import os
import re
import stat

from coordinator.tools.sandbox.layers import access_to
from coordinator.tools.sandbox.policy import GIT_CURE, Sandbox
from coordinator.tools.sandbox.visibility import SandboxRefusal

_DENIAL = r"(?:[Pp]ermission denied|[Oo]peration not permitted|[Rr]ead-only file system)"
_ANY_DENIAL = re.compile(rf"{_DENIAL}(?! \(publickey)|EACCES|EROFS|readonly database")
_TOOL_DENIAL = re.compile(rf"^[\w./-]{{1,80}}: .{{1,500}}: {_DENIAL}$")
_MISSING = re.compile(r"No such file or directory|ENOENT")
_KILL = re.compile(r"(?<![\w./-])(p?kill|killall)[: ]")
_ABSOLUTE_PATH = re.compile(r"(?<![\w./])/[\w.@+-]+/[\w./@+-]{1,200}")
_NOT_EXECUTABLE = 126
_NEEDS_CREDENTIALS = re.compile(
    r"(?i)\(publickey|host key verification|could not read (username|from remote)|failed to sign"
    r"|load public key|credentials|authenticat|unauthorized|auth login|E401|ENEEDAUTH|^sudo: "
    r"|\nsudo: |bad owner or permissions"
)

_WRAPPER_RULE = re.compile(r"^sandbox\[([a-z-]+)\]: ", re.MULTILINE)
_CURES = {
    "git-data": GIT_CURE,
    "container-mount": (
        "A child tried to mount its private copy into a container, which would have got your own "
        'files instead. To allow it, set "namespaces": false in the subagents settings.'
    ),
}
"""The advice for each rule that `wrapper.sh` names when it refuses a command."""

_NO_NETWORK = re.compile(
    r"Network is unreachable|Connection refused|ENETUNREACH|ECONNREFUSED|EAI_AGAIN|dns error"
    r"|name resolution|Could not resolve host|(Couldn't|Could not|Failed to) connect|UnknownHost"
)
THROWN_AWAY = (
    "You are read-only, so what your commands write in the project is thrown away when you finish. "
    "Only your own commands see it"
)
IN_COPY = (
    "You are read-only. If a test or a build has to write in the project, run it in a throwaway "
    "copy: in-copy 'COMMAND'"
)


def may_need_to_write(output: str) -> bool:
    """Node reports a folder that it could not make as missing, so that error counts too."""
    return bool(_ANY_DENIAL.search(output)) or "ENOENT" in output


def network_refusal_in(output: str) -> SandboxRefusal | None:
    """For a command that was kept off the network."""
    if not _NO_NETWORK.search(output):
        return None
    return SandboxRefusal(
        "Being read-only, your commands reach only the servers that they start themselves",
        "A read-only child may have tried to use the network; subagents.readonlyNetwork allows it.",
    )


def refusal_in(
    output: str, code: int | None, sandbox: Sandbox, enforced: bool
) -> SandboxRefusal | None:
    """Find what the sandbox refused. The message is empty if the output explains itself.

    Our wrappers name their rule. The operating system does not, so for its refusals this reads
    the error that the program printed.
    """
    for rule in reversed(_WRAPPER_RULE.findall(output)):
        if rule in _CURES:
            return SandboxRefusal("", _CURES[rule])
    if not enforced:
        return None
    lines = output.split("\n")[::-1]
    # After a success, most such lines would be quoted text.
    denial = next(filter((_ANY_DENIAL if code else _TOOL_DENIAL).search, lines), "")
    line = denial or (next(filter(_MISSING.search, lines), "") if code else "")
    named = _ABSOLUTE_PATH.search(line.partition(": ")[2] or line)
    real = os.path.realpath(named[0]) if named else None
    if real and access_to(real, (visibility := sandbox.visibility()).layers) == "none":
        return visibility.refusal(real)
    # No setting of the sandbox makes a file executable, or lets the user connect to a socket.
    if not denial or code == _NOT_EXECUTABLE or (real and _is_socket(real)):
        return None
    if _KILL.search(denial) and not real:
        return SandboxRefusal(
            "You can signal only the processes that you started",
            "The sandbox kept a child from signalling a process that is not its own.",
        )
    return SandboxRefusal(
        f"The sandbox may have refused a write. {sandbox.rule()} Put scratch files in $TMPDIR. "
        "If the task needs another place, say so in your report",
        sandbox.cure(real),
    )


def hint_for_foreground(output: str, code: int | None, sandbox: Sandbox) -> str:
    """Tell the foreground agent of `unsandboxed`, if the sandbox may have made a command fail."""
    needs_more = code and _NEEDS_CREDENTIALS.search(output)
    if not (needs_more or refusal_in(output, code, sandbox, enforced=True)):
        return ""
    return (
        f"The sandbox may have caused this. {sandbox.rule()}. You cannot read credentials, change "
        "git's hooks or signal others' processes. If the task needs more, run the command again "
        "with the reason in `unsandboxed`, and the user is asked"
    )


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except OSError:
        return False
