"""Files that a child may not change, as globs in the form of `.gitignore` lines."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from coordinator import UsageError
from coordinator.generated import PYTHON_CACHE, is_dependency


def clean_globs(globs: Sequence[str], folder: str) -> list[str]:
    """Normalise the globs. One that can never match is refused, since it would protect nothing."""
    cleaned = []
    for given in globs:
        glob = given.strip().removeprefix(folder) if given.startswith(folder + os.sep) else given
        glob = glob[1:] if glob.startswith("./") else glob
        if not glob.strip() or glob[0] in "#~" or ".." in glob.split("/") or "{" in glob:
            raise UsageError(
                f"Cannot protect {given!r}: give a glob inside the working folder, such as tests/ "
                f"or *_test.go. In place of {{a,b}}, give two globs"
            )
        cleaned.append(glob)
    try:
        GitIgnoreSpec.from_lines(cleaned)
    except ValueError as error:
        raise UsageError(f"Cannot protect that: {error}") from error
    return cleaned


def require_folders(globs: Sequence[str], top: str) -> None:
    """Refuse a glob that names a folder which does not exist. That is most likely a typing error.

    A glob with no slash may name a file that must not be added, such as `conftest.py`.
    """
    for glob in globs:
        folder, _, name = glob.rpartition("/")
        if not folder.strip("*/") or glob.startswith("!"):
            continue
        # As in `.gitignore`, only a slash before the end ties a pattern to the top.
        pattern = f"/{folder.lstrip('/')}/" if name else glob
        if not _has_folder(top, GitIgnoreSpec.from_lines([pattern.removesuffix("**/")])):
            raise UsageError(f"Cannot protect {glob!r}: there is no folder {folder}/ in {top}")


def _has_folder(top: str, spec: GitIgnoreSpec) -> bool:
    for parent, folders, _ in os.walk(top):
        if any(spec.match_file(f"{os.path.relpath(Path(parent, name), top)}/") for name in folders):
            return True
        folders[:] = [f for f in folders if f != ".git" and not is_dependency(Path(parent, f))]
    return False


def protected_among(paths: Iterable[str], globs: Sequence[str]) -> list[str]:
    """The paths that the globs protect, leaving out the caches that running the tests creates."""
    spec = GitIgnoreSpec.from_lines(globs)
    return [p for p in paths if spec.match_file(p) and PYTHON_CACHE not in p.split("/")]
