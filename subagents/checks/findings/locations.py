"""Finds the project files that a traceback or a compiler's notes name."""

import posixpath
import re

PATH = r'[^\s:"|]+(?: [^\s:"|]+){0,3}\.\w+'
"""A file's path, with up to three spaces in it."""
NUMBER = r"\d{1,9}"

# Each of these begins a line, and has two groups: a path and a line number.
_LOCATIONS = [
    rf'E? +File "([^"<\n]+)", line ({NUMBER})',  # Python
    r".*ImportError: cannot import name [^(\n]+\(([^()\n]+\.py)\)()$",
    rf" +at (?:[^(\n]*(?<= )\(|async )?({PATH}):({NUMBER}):\d+\)?$",  # Node and Rust
    rf" ❯ (?:\S+ )?({PATH}):({NUMBER}):\d+$",  # vitest
    rf"thread '[^'\n]*' (?:\(\d+\) )?panicked at ({PATH}):({NUMBER})",  # Rust
    rf" *(?:-->|:::) ({PATH}):({NUMBER})",  # cargo and ruff
    rf"[ \t]+(\S+\.go):({NUMBER})",
    rf"({PATH}):({NUMBER}):",  # pytest's frames and compilers' notes
]
_LOCATION = re.compile(f"(?m)^(?:{'|'.join(_LOCATIONS)})")
_INSTALLED = re.compile(r"(?:^|/)(?:node_modules|site-packages|dist-packages|lib/python3[\d.]*)/")


def project_path(path: str) -> str:
    """Normalise a relative path. Returns "" if the file is outside the project.

    The project's folder has been removed from the output by now, so an absolute path is outside.
    """
    if not path or path.startswith("/") or _INSTALLED.search(path):
        return ""
    return posixpath.normpath(path)


def locations_in(text: str) -> list[tuple[str, int]]:
    """The project files that `text` points to, in its order, each with a line number or 0."""
    locations = []
    for match in _LOCATION.finditer(text):
        printed_path, line = (group for group in match.groups() if group is not None)
        path = project_path(printed_path)
        if path:
            locations.append((path, int(line or 0)))
    return locations


def distinct(*paths: str) -> tuple[str, ...]:
    """The paths in their order, without repeats and without empty ones."""
    return tuple(dict.fromkeys(filter(None, paths)))
