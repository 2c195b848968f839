"""Walks the parts of a folder that may have changed, and decides which subfolders to enter.

The watcher says which parts those are. If it cannot, the whole folder is walked.
"""

import os
import stat
from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from coordinator.errors import CoordinatorError
from coordinator.generated import GENERATED_NAMES
from coordinator.undo.coverage import IgnoreRules
from coordinator.vcs.paths import NEVER_ENTERED, look_at, parents_of, with_parents
from coordinator.vcs.spelling import Spelling
from coordinator.watcher import Watcher

MOST_FILES = 50_000

_TOP = ""
_MOST_PARTS = 1_000
"""With more changed parts than this, one walk of the whole folder is quicker."""


class TooLarge(CoordinatorError):
    """The folder is over a limit, so it cannot be scanned."""


@dataclass(slots=True)
class Walk:
    parts: set[str]
    """The paths that it covered, each with all that it holds."""
    former_folders: tuple[str, ...]
    """Those of the parts that were folders before. Each ends in a slash."""
    found: dict[str, os.stat_result] = field(default_factory=dict)
    entered: dict[str, bool] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)

    @property
    def is_whole(self) -> bool:
        return _TOP in self.parts

    def covered(self, paths: Collection[str]) -> set[str]:
        """The paths from earlier walks that this walk would have found if they still existed."""
        if self.is_whole:
            return set(paths)
        covered = {path for path in self.parts if path in paths}
        if self.former_folders:
            covered.update(path for path in paths if path.startswith(self.former_folders))
        return covered


class Walker:
    def __init__(self, top: str, home: Path, rules: IgnoreRules, entered: dict[str, bool]) -> None:
        self._top = top
        self._home = os.path.relpath(os.path.realpath(home), top)
        self._rules = rules
        self._watcher = Watcher()
        self._exclude = ""
        self._sorted_tracked: list[str] = []
        self._for_next_walk: set[str] = set()
        self._for_users_walk: set[str] = set()
        """Folders that stay left out until no command is running, but then may be entered."""
        self.tracked: frozenset[str] = frozenset()
        self.entered = entered
        """For each folder that was found, whether walks enter it."""
        self.left_out: set[str] = set()
        self.repositories: set[str] = set()
        """The folders in which a walk has found a `.git`."""

    def set_tracked(self, paths: Collection[str]) -> None:
        """Set the files that git tracks. They are covered even in an ignored folder."""
        tracked = frozenset(paths)
        self._for_next_walk |= tracked ^ self.tracked
        self.tracked, self._sorted_tracked = tracked, sorted(paths)

    def reset(self) -> None:
        """Stop watching. The next walk covers the whole folder."""
        self._watcher.reset()

    def walk(self, *, by_user: bool) -> tuple[Walk, set[str]]:
        """Walk what may have changed.

        Also returns the folders whose value in `entered` has changed.
        """
        parts = self._changed_parts(by_user)
        walk = Walk(parts, tuple(f"{path}/" for path in parts if path in self.entered))
        self._visit(walk, by_user)
        left_out = {path for path, enters in walk.entered.items() if not enters}
        self._visit_left_out(walk, left_out, by_user)
        self._for_next_walk = set(walk.unreadable)

        before = {path: self.entered.pop(path) for path in walk.covered(self.entered)}
        self.entered.update(walk.entered)
        self.left_out.difference_update(before)
        self.left_out.update(left_out)
        return walk, {path for path, _ in before.items() ^ walk.entered.items()}

    def _changed_parts(self, by_user: bool) -> set[str]:
        changed = self._watcher.changes([self._top])
        last_exclude, self._exclude = self._exclude, self._rules.read_exclude()
        paths = self._for_next_walk
        if by_user:
            paths, self._for_users_walk = paths | self._for_users_walk, set()
        if changed is None or self._exclude != last_exclude:
            return {_TOP}
        paths |= {whole[len(self._top) + 1 :] for whole in changed}
        parts = set(map(self._part_for, paths))
        outermost = {path for path in parts if parts.isdisjoint(parents_of(path))}
        return {_TOP} if _TOP in parts or len(outermost) > _MOST_PARTS else outermost

    def _part_for(self, path: str) -> str:
        """What must be walked again when `path` has changed."""
        for folder in reversed(list(parents_of(path))):
            if not self.entered.get(folder):
                return folder
        folder, _, name = path.rpartition("/")
        # These two decide what is ignored in their folder.
        return folder if name in (".gitignore", ".git") else path

    def _visit(self, walk: Walk, by_user: bool) -> None:
        waiting: list[tuple[str, bool]] = []

        def consider(path: str, new_rules: bool) -> None:
            enters = None if new_rules else self.entered.get(path)
            if enters is None or (by_user and not enters):
                enters = path != self._home and not self._rules.leaves_out(path)
            walk.entered[path] = enters
            if enters:
                waiting.append((f"{path}/", new_rules))

        if walk.is_whole:
            self._watcher.watch(self._top)
            waiting.append((_TOP, False))
        else:
            for path in self._look_at(walk.parts, walk):
                consider(path, new_rules=False)
        while waiting:
            folder, new_rules = waiting.pop()
            try:
                inner = self._list(folder, walk.found)
            except OSError:
                walk.unreadable.add(folder[:-1])
                # Or what it holds would count as new once a command has made it readable.
                walk.entered[folder[:-1]] = self.entered.get(folder[:-1], False)
                continue
            present = f"{folder}.gitignore" in walk.found
            new_rules |= self._rules.refresh(folder, by_user=by_user, present=present)
            for path in inner:
                consider(path, new_rules)

    def _visit_left_out(self, walk: Walk, folders: set[str], by_user: bool) -> None:
        """Look at the tracked files in folders that are not entered."""
        tracked = []
        for folder in folders - {self._home}:
            if os.path.basename(folder) not in GENERATED_NAMES and not by_user:
                self._for_users_walk.add(folder)
            start = bisect_left(self._sorted_tracked, f"{folder}/")
            end = bisect_left(self._sorted_tracked, f"{folder}0")  # 0 comes after the slash
            tracked += self._sorted_tracked[start:end]
        self._watch(with_parents(tracked))
        walk.found |= look_at(self._top, map(Spelling(self._top).on_disk, tracked))

    def _look_at(self, paths: Collection[str], walk: Walk) -> list[str]:
        """Add the paths to what was found, and return the folders among them."""
        self._watch(path for path in paths if os.path.basename(path) not in NEVER_ENTERED)
        found = look_at(self._top, map(Spelling(self._top).on_disk, paths))
        walk.found |= found
        return [path for path, info in found.items() if stat.S_ISDIR(info.st_mode)]

    def _watch(self, paths: Iterable[str]) -> None:
        for path in sorted(paths):  # each folder before what it holds
            self._watcher.watch(f"{self._top}/{path}")

    def _list(self, folder: str, found: dict[str, os.stat_result]) -> list[str]:
        """Add what the folder holds to `found`, and return the folders among that."""
        inner, whole = [], f"{self._top}/{folder}"
        descriptor = os.open(whole, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with os.scandir(descriptor) as entries:
                for entry in entries:
                    name = entry.name
                    if name in NEVER_ENTERED:
                        if name == ".git":
                            self.repositories.add(folder)
                        continue
                    if name not in GENERATED_NAMES or not entry.is_dir(follow_symlinks=False):
                        self._watcher.watch(whole + name)
                    try:
                        info = found[folder + name] = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    if stat.S_ISDIR(info.st_mode):
                        inner.append(folder + name)
                    if len(found) > MOST_FILES:
                        raise TooLarge(f"it holds over {MOST_FILES:,} files")
        finally:
            os.close(descriptor)
        return inner
