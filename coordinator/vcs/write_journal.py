"""Where the writer keeps its lock and its journal for a folder.

Every session asks whether a write was cut off, so this is apart from the writer and quick to load.
"""

import hashlib
import os
from pathlib import Path

WRITES = "writes"
"""The folder in the home that holds the log of authors, and a folder for each written project."""


def journal_path(home: Path, top: Path) -> Path:
    """It exists while files in `top` are being replaced. Its folder is the writer's lock."""
    return home / WRITES / hashlib.sha256(os.fsencode(top)).hexdigest()[:16] / "journal.json"
