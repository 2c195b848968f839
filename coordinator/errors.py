"""The exception tree. Each message is one line that names the cause and, if known, the cure."""

import errno
import os
import shlex
from contextlib import suppress
from pathlib import Path

FREE_SPACE = "Free some disk space and try again; `subagents prune` shows what is ours"


class CoordinatorError(Exception):
    """A failure to show to the user or the model as it is, without a traceback."""


class UsageError(CoordinatorError):
    """The command line or a call asks for something that cannot be done."""


class ConfigError(CoordinatorError):
    """A settings file or another resource cannot be read."""


class ModelError(CoordinatorError):
    """A model is unknown, ambiguous or has no key."""


class UnknownModel(ModelError):
    """No model has that name. `problem` is the message without the cure."""

    def __init__(self, problem: str, cure: str) -> None:
        super().__init__(f"{problem}: {cure}")
        self.problem = problem


class SessionError(CoordinatorError):
    """A session cannot be found, opened or changed."""


class SessionInUse(SessionError):
    """Another writer has the session open."""


class StorageError(SessionError):
    """A transcript cannot be written, so the run must stop."""


class LimitReached(CoordinatorError):
    """A request does not fit the budget."""


FAILURES = (Exception, SystemExit)
"""What an extension's code may raise without ending the program."""


def needs_extra(what: str, extra: str) -> str:
    """Plain pip would miss the environment of a pipx install, which is the README's."""
    return (
        f"{what} needs the extra {extra}: in the clone, run pipx install --force '.[{extra}]', "
        f"or in a virtual environment pip install '.[{extra}]'"
    )


def describe(error: BaseException) -> str:
    """One line for any exception."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = str(error) if isinstance(error, CoordinatorError) else f"{type(error).__name__}: {error}"
    if isinstance(error, OSError):
        text = _with_cure(text, error)
    return " ".join(text.split())


def cause_of(error: OSError) -> str:
    """The system's words for an error, and the cure if one is known."""
    return _with_cure(error.strerror or str(error), error)


def _with_cure(text: str, error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{text}. {FREE_SPACE}"
    for path in (error.filename2, error.filename):
        if error.errno == errno.EACCES and isinstance(path, str | os.PathLike):
            taken = _owned_by_another(os.path.abspath(path))
            if taken:
                cure = f"sudo chown -R $USER {shlex.quote(taken)}"
                return f"{text}. Another user owns {taken}; to take it over, run `{cure}`"
    return text


def _owned_by_another(path: str) -> str:
    """The part of `path` that `sudo` or a container has made in a folder of the user's, if any."""
    found = ""
    for place in (Path(path), *Path(path).parents):
        with suppress(OSError):
            if place.lstat().st_uid == os.geteuid():
                return found
            found = str(place)
    return ""
