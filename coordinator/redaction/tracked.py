"""Asks git which values are in committed files. Those are test data or defaults, not secrets."""

import os
import subprocess
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from coordinator.redaction.shapes import MOST_KEY_LINES, PRIVATE_KEY, find_shape

_GIT_SECONDS = 3


class TrackedFiles:
    """The committed files as of now, so that no agent can make a secret public by committing it."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.repository: Path | None = None
        self._env = env
        self._revision = f"HEAD@{{{int(time.time())}}}"

    def values_among(self, values: Collection[str]) -> set[str]:
        lines = {value for value in values if "\n" not in value}
        return lines & {*self._grep(lines, "-o").split("\n")} if lines else set()

    def values_shaped(self, prefix: str) -> set[str]:
        """All of one shape, so that git is asked once however many of them turn up."""
        after = MOST_KEY_LINES if prefix == PRIVATE_KEY else 0
        return {match.secret for match in find_shape(prefix, self._grep([prefix], f"-A{after}"))}

    def _grep(self, patterns: Collection[str], option: str) -> str:
        command = ["git", "-c", "core.fsmonitor=false", "grep", "--no-color", "-FhI", "-f", "-"]
        try:
            done = subprocess.run(
                [*command, option, "--no-line-number", "--no-column", self._revision, "--"],
                input=os.fsencode("\n".join(patterns)),
                capture_output=True,
                cwd=self.repository,
                env={**self._env, "GIT_NO_LAZY_FETCH": "1"},
                timeout=_GIT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired):
            return ""
        return os.fsdecode(done.stdout)
