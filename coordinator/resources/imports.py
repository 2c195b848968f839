"""The `@path` lines of a context file."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from coordinator.errors import ConfigError
from coordinator.files import read_text
from coordinator.tools.sandbox.denied import DeniedPaths

MAX_DEPTH = 5
MAX_IMPORTED = 256_000
"""Characters, for one context file."""
_IMPORT = re.compile(
    r"^[ \t]*(```|~~~)(?s:.*?)(?:^[ \t]*\1|\Z)|`[^`\n]+`|<!--(?s:.*?)(?:-->|\Z)"
    r"|(?<![^\s(*])@(?P<path>(?:\\ |[^\s`])+)",
    re.MULTILINE,
)
"""Its first three choices match code and comments, which import nothing."""
_PLAINLY_A_FILE = re.compile(r"(\.\.?|~)/.*|.*\.md")


class ImportExpander:
    def __init__(
        self,
        user_home: Path,
        may_read: Callable[[Path], bool],
        denied: DeniedPaths,
        warn: Callable[[str], None],
        seen: set[Path],
    ) -> None:
        """The paths that `may_read` gets, and those in `seen`, have their links resolved."""
        self._user_home = user_home
        self._may_read = may_read
        self._denied = denied
        self._warn = warn
        self._seen = seen
        self._room = MAX_IMPORTED

    def read(
        self, path: Path, text: str | None = None, depth: int = 0
    ) -> Iterator[tuple[Path, str]]:
        """The file, or the `text` that stands for it, and then all that it imports, each once."""
        if (real := Path(os.path.realpath(path))) in self._seen:
            return
        try:
            is_import_or_link = depth > 0 or real != path
            if is_import_or_link and self._denied.denies_reading(str(real)):
                raise ConfigError(f"{path}: the project denies reading it")
            if text is None:
                text = (read_text(path) or "").strip()
            if depth > MAX_DEPTH:
                raise ConfigError(f"{path}: imports can be nested at most {MAX_DEPTH} deep")
            if depth and len(text) > self._room:
                raise ConfigError(
                    f"{path}: all imports together can have at most {MAX_IMPORTED:,} characters"
                )
        except ConfigError as error:
            self._warn(f"Skipped {error}")
            return
        self._seen.add(real)
        self._room -= len(text) if depth else 0
        if text:
            yield path, text
        for match in _IMPORT.finditer(text) if "@" in text else ():
            if match["path"] and (target := self._target(match["path"], path, real.parent)):
                yield from self.read(target, depth=depth + 1)

    def _target(self, written: str, source: Path, beside: Path) -> Path | None:
        name = written.partition("#")[0].rstrip(".,;:!?)*\0").replace("\\ ", " ")
        for folder in dict.fromkeys([source.parent, beside]):
            path = self._user_home / name[2:] if name.startswith("~/") else folder / name
            if os.path.isfile(path):
                if self._may_read(real := Path(os.path.realpath(path))):
                    return real
                self._warn(f"Skipped @{name} in {source}: it is outside the project's files")
                return None
        if _PLAINLY_A_FILE.fullmatch(name) and not os.path.isdir(path):  # not @alice or @types/node
            self._warn(f"Skipped @{name} in {source}: there is no such file")
        return None
