"""Reading and writing the files that people edit."""

import json
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from coordinator.errors import ConfigError
from coordinator.text import explain_invalid
from coordinator.transcript.messages import Json
from coordinator.transcript.store import make_private_folder

Shape = TypeVar("Shape", bound=BaseModel)

MAX_FILE_BYTES = 8 << 20

_STRING = r'("(?:\\.|[^"\\\n])*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*")
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[}\]])")


def read_text(path: Path) -> str | None:
    """A UTF-8 file's text, with no BOM and plain line ends; None if there is no such file."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is over {MAX_FILE_BYTES >> 20} MB")
        return path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from error


def read_json(path: Path, *, comments: bool = False) -> Json:
    """A file's JSON object, which is empty for a missing or blank file."""
    text = read_text(path) or ""
    if comments:
        text = _LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text))
    try:
        value = json.loads(text) if text.strip() else {}
    except json.JSONDecodeError as error:
        where = f"{path}, line {error.lineno}, column {error.colno}"
        raise ConfigError(f"{where}: {error.msg}; fix the JSON or remove the file") from error
    except (RecursionError, ValueError) as error:
        raise ConfigError(f"{path}: a value is nested too deeply or is too long") from error
    if not isinstance(value, dict):
        raise ConfigError(f"{path}, line 1: expected a JSON object, in braces")
    return value


def validate(shape: type[Shape], value: object, where: Path | str) -> Shape:
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        raise ConfigError(f"{where}: {explain_invalid(error)}") from error


def write_json(path: Path, value: Json) -> None:
    write_private(path, [json.dumps(value, indent=2), "\n"])


def write_private(path: Path, parts: Iterable[str]) -> None:
    """Replace a file in one step, with mode 0600. A symlink keeps pointing at it."""
    path = path.resolve()
    try:
        make_private_folder(path.parent)
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with open(descriptor, "w", encoding="utf-8") as file:
                file.writelines(parts)
            os.replace(draft, path)
        except BaseException:
            os.unlink(draft)
            raise
    except OSError as error:
        raise ConfigError(f"Cannot save {path}: {error.strerror}") from error
