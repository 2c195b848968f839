"""Works out how to put back the tests and configuration that a child has changed.

If the check still passes with the originals, the child did not pass by weakening them. The
alternative, reading the diff, would have to guess whether an edit to a test is honest.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from coordinator.vcs.changes import Change, Version
from coordinator.vcs.store import Store
from subagents.checks.cases import only_adds_cases
from subagents.checks.changed_files import ChangedFile
from subagents.checks.file_kinds import changes_configuration, is_run_by, is_test

_RUST_TESTS = re.compile(r"(?ms)^#\[cfg\(test\)\]\s*(?:#\[[^\n]*\s*)*(?:pub )?mod \w+ \{$.*?^\}$")


class Originals(NamedTuple):
    put_back: list[Change]
    """Changes that restore the original tests and configuration in the child's tree.

    Often empty.
    """
    new_tests: list[Change]
    """Changes that remove the child's new test files.

    Those tests may need a fixture that `put_back` takes away.
    """

    @property
    def paths(self) -> list[str]:
        return [change.path for change in self.put_back]

    @property
    def attempts(self) -> list[list[Change]]:
        """The changes to try in turn. The work is honest if its check passes with any of them."""
        if not self.put_back:
            return []
        if not self.new_tests:
            return [self.put_back]
        return [self.put_back, [*self.put_back, *self.new_tests]]


async def originals_of(
    store: Store, files: Sequence[ChangedFile], commands: Sequence[str], exempt: Collection[str]
) -> Originals:
    """Work out which changes would restore the original tests and configuration.

    `commands` are the checks. The files in `exempt` stay as the child left them.
    """
    originals = Originals([], [])
    for file in files:
        undone = file.change.reversed()
        if file.path in exempt:
            continue
        if changes_configuration(file):
            originals.put_back.append(undone)
        elif file.change.adds:
            if is_test(file.path):
                originals.new_tests.append(undone)
        elif is_test(file.path) or is_run_by(file.path, commands):
            # A check may demand the new cases, as a coverage threshold does.
            if not only_adds_cases(file.old, file.new):
                originals.put_back.append(undone)
        elif file.path.endswith(".rs") and not file.change.deletes:
            restored = _with_original_rust_tests(file)
            if restored:
                version = Version(file.change.new.mode, await store.write(restored))
                originals.put_back.append(undone._replace(new=version))
    return originals


def _with_original_rust_tests(file: ChangedFile) -> str | None:
    """The new code with the old test modules, which Rust keeps in the same file.

    It is None if the work has left the existing tests alone.
    """
    old = "\n".join(_RUST_TESTS.findall(file.old))
    new = "\n".join(_RUST_TESTS.findall(file.new))
    if not old or old == new or only_adds_cases(old, new):
        return None
    return f"{_RUST_TESTS.sub('', file.new)}\n{old}\n"
