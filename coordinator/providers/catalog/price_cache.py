"""Keeps a model's listed price for a day, since loading the whole price table slows a start."""

import hashlib
import os
from contextlib import suppress
from datetime import date
from importlib.util import find_spec
from pathlib import Path

from coordinator.files import atomic_write, make_private_folder, stamp_of
from coordinator.transcript.codec import dumps, loads
from coordinator.transcript.messages import Json


class CachedPrice:
    """One model's file: a line with a checksum, and then the price in each service tier.

    The checksum also covers the day and the installed code. So a file that is damaged, or is
    outdated by a new day or an upgrade, counts as missing.
    """

    def __init__(self, cache: Path, model: str, day: date) -> None:
        self._path = cache / "prices" / _digest(model.encode(errors="replace")).decode()
        table = find_spec("genai_prices")
        assert table
        stamps = [stamp_of(os.stat(file)) for file in (str(table.origin), __file__)]
        self._valid_for = f"{day} {stamps}".encode()

    def read(self) -> dict[str, Json] | None:
        with suppress(OSError):
            checksum, _, data = self._path.read_bytes().partition(b"\n")
            if checksum == _digest(self._valid_for + data):
                return dict(loads(data))
        return None

    def write(self, costs: dict[str, Json]) -> None:
        data = dumps(costs)
        with suppress(OSError):
            make_private_folder(self._path.parent)
            with atomic_write(self._path, 0o600, sync=False) as file:
                file.write(_digest(self._valid_for + data) + b"\n" + data)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest()[:32].encode()
