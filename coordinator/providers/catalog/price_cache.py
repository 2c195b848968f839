"""Keeps a model's listed price for a day, since loading the whole price table slows a start."""

import hashlib
import os
from contextlib import suppress
from datetime import date
from importlib.util import find_spec
from pathlib import Path

from coordinator.errors import ConfigError
from coordinator.files import stamp_of, write_private
from coordinator.transcript.codec import dumps, loads
from coordinator.transcript.messages import Json


class CachedPrice:
    """One model's file: a line with a checksum, and then the price in each service tier.

    The checksum also covers the day and the installed code. So a file that is damaged, or is
    outdated by a new day or an upgrade, counts as missing.
    """

    def __init__(self, cache: Path, model: str, day: date) -> None:
        self._path = cache / "prices" / _digest(model.encode(errors="replace"))
        table = find_spec("genai_prices")
        assert table
        # An upgrade of genai-prices rewrites the first file, and an upgrade of ours the second.
        stamps = [stamp_of(os.stat(file)) for file in (str(table.origin), __file__)]
        self._valid_for = f"{day} {stamps}".encode()

    def read(self) -> dict[str, Json] | None:
        with suppress(OSError):
            checksum, _, data = self._path.read_bytes().partition(b"\n")
            if checksum == self._checksum_of(data).encode():
                return dict(loads(data))
        return None

    def write(self, costs: dict[str, Json]) -> None:
        data = dumps(costs)
        with suppress(ConfigError):  # the next start then loads the table again
            write_private(self._path, [self._checksum_of(data), "\n", data.decode()])

    def _checksum_of(self, data: bytes) -> str:
        return _digest(self._valid_for + data)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
