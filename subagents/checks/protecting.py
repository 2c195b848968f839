"""Files that a child may not change, as globs in the form of `.gitignore` lines."""

import os
from collections.abc import Iterable, Sequence

from pathspec import GitIgnoreSpec

from coordinator import UsageError
from coordinator.generated import PYTHON_CACHE


def clean_globs(globs: Sequence[str], folder: str) -> list[str]:
    """Refuses one that could match nothing, since that would protect nothing."""
    cleaned = []
    for given in globs:
        glob = given.strip().removeprefix(folder) if given.startswith(folder + os.sep) else given
        glob = glob[1:] if glob.startswith("./") else glob
        if not glob.strip() or glob[0] in "#~" or ".." in glob.split("/") or "{" in glob:
            raise UsageError(
                f"Cannot protect {given!r}: give one glob for each pattern inside the working "
                "folder, such as tests/ or *_test.go"
            )
        cleaned.append(glob)
    try:
        GitIgnoreSpec.from_lines(cleaned)
    except ValueError as error:
        raise UsageError(f"Cannot protect that: {error}") from error
    return cleaned


def protected_among(paths: Iterable[str], globs: Sequence[str]) -> list[str]:
    """Running the tests leaves caches beside them, which are no change to the tests."""
    spec = GitIgnoreSpec.from_lines(globs)
    return [p for p in paths if spec.match_file(p) and PYTHON_CACHE not in p.split("/")]
