"""What a workflow's script has been told, and in which order. It lies in the workflow's own file.

A child's result is not here but in its report, and its anchor names the call that started it.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from coordinator import Json, Transcript, custom_data
from subagents.run.request import LIMITS

_NOT_CONTENT = ("name", *LIMITS)
_RESULT = "subagents.workflow_result"
_TOLD = "subagents.workflow_told"


class Keys:
    """A call is known by its content and its count among equal calls, so an edit can move it."""

    def __init__(self) -> None:
        self._seen = Counter[str]()

    def next(self, function: str, arguments: Json) -> str:
        given = {k: v for k, v in arguments.items() if v is not None and k not in _NOT_CONTENT}
        digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:20]
        self._seen[name := f"{function}-{digest}"] += 1
        return f"{name}-{self._seen[name]}"


class Journal:
    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.results: dict[str, Any] = {}
        """Of the calls that start no child."""
        self.told: dict[str, tuple[int, int]] = {}
        """For each answer, the group in which the script got it and its place there.

        A script that collects results as they come builds its next task in that order. A replay
        in another would make that a new call, to be paid for again.
        """
        self._groups = 0
        for entry in transcript.entries:
            if data := custom_data(entry, _RESULT):
                self._take_result(data)
            elif data := custom_data(entry, _TOLD):
                self._take_group(data["keys"])

    def save_result(self, key: str, result: object) -> None:
        data = {"key": key, "result": result}
        self.transcript.append_custom(_RESULT, data)
        self._take_result(data)

    def save_told(self, keys: list[str]) -> None:
        self.transcript.append_custom(_TOLD, {"keys": keys})
        self._take_group(keys)

    def _take_result(self, data: Json) -> None:
        self.results[data["key"]] = data["result"]

    def _take_group(self, keys: Iterable[str]) -> None:
        self._groups += 1
        self.told |= {key: (self._groups, place) for place, key in enumerate(keys)}
