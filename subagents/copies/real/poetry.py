"""Lets Poetry find the user's virtual environments from a real copy.

Poetry names an environment after a hash of its project's path, so at a copy's path it finds none.
The copy gets a folder of links to the user's environments, under the names that Poetry expects.
"""

import os
from base64 import urlsafe_b64encode
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from coordinator.disk import read_if_there, remove
from coordinator.generated import poetry_environments
from subagents.copies.environment import Environment

_CHOICES = "envs.toml"
"""Says which Python `poetry env use` has chosen, by the environment's name."""


def link_environments(
    environment: Environment, copy: Path, tracked: Iterable[str], links: Path
) -> dict[str, str]:
    """Fill the folder `links`, and return the variables that send Poetry there, if it needs any."""
    users, names = Path(poetry_environments(environment.variables)), []
    with suppress(OSError):
        names = os.listdir(users)
    if not names:
        return {}
    remove(links)
    links.mkdir()
    choices = os.fsdecode(read_if_there(users / _CHOICES))
    for path in tracked:
        folder, _, file = path.rpartition("/")
        if file == "pyproject.toml":
            old, new = _hash_of(environment.top / folder), _hash_of(copy / folder)
            choices = choices.replace(old, new)
            for name in names:
                if f"-{old}-py" in name:
                    (links / name.replace(old, new)).symlink_to(users / name)
    if not os.listdir(links):
        return {}
    (links / _CHOICES).write_bytes(os.fsencode(choices))
    return {"POETRY_VIRTUALENVS_PATH": str(links)}


def _hash_of(project: Path) -> str:
    digest = sha256(os.fsencode(os.path.realpath(project))).digest()
    return urlsafe_b64encode(digest).decode()[:8]
