"""Finds the markers that skip a test or silence a checker, such as `it.skip` or `# noqa`."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from subagents.checks.cases import case_names, edit_new_cases
from subagents.checks.changed_files import ChangedFile
from subagents.checks.file_kinds import is_test
from subagents.checks.holds import Hold, HoldReason


class _Markers(NamedTuple):
    """One language's markers, as regular expressions."""

    extensions: str
    skip: Sequence[str] = ()
    silence: Sequence[str] = ()
    silence_file: Sequence[str] = ()
    """Markers that silence a whole file.

    They are counted separately, so that replacing a line's marker with one of these is noticed.
    """


_LANGUAGES = (
    _Markers(
        ".py .pyi",
        skip=(
            r"\bmark\.(skip|skipif|xfail)\b",
            r"\bpytest\.(skip|xfail|importorskip|exit)\(",
            r"@(unittest\.)?(skip|skipIf|skipUnless|expectedFailure)\b",
            r"\.skipTest\(|\braise (unittest\.)?SkipTest\b",
            r"\b__test__ *= *False|#\s*doctest: *\+SKIP",
        ),
        silence=(
            r"#\s*(type|pyright|ty|pyrefly): *ignore\b|#\s*pyre-(ignore|fixme)",
            r"#\s*(?i:noqa|nosec)\b|#\s*(pylint|pytype): *disable|#\s*pragma: *no cover",
            r"@(typing\.)?no_type_check\b",
        ),
        silence_file=(
            r"^#\s*type: *ignore\b|#\s*mypy: *(ignore.errors|disable.error.code|allow.|no.)",
            r"#\s*(ruff|flake8): *noqa|#\s*pylint: *skip-file|^#\s*pylint: *disable",
            r"#\s*pyright: *(basic|\w+ *= *false)",
        ),
    ),
    _Markers(
        ".js .jsx .mjs .cjs .ts .tsx .mts .cts .vue .svelte",
        skip=(
            r"\b(it|test|describe|suite|context)(\.\w+)?\.(skip|skipIf|only|todo|fixme|fail\w*)\b",
            r"^[ \t]*(xit|xtest|xdescribe|fit|fdescribe)[(.]|\b(this|t|ctx)\.(skip|todo)\(",
            r"\b(it|test|describe)\(.*\{ *(skip|todo|only): *(true|['\"])",
        ),
        silence=(
            r"@ts-(ignore|expect-error)\b|\$Flow(FixMe|Ignore|ExpectedError)",
            r"\b[eo][sx]lint-disable-(next-)?line|\b(biome|deno-lint)-ignore\s|\btslint:disable",
            r"\b(istanbul|c8|v8) ignore\b",
        ),
        silence_file=(
            r"@ts-nocheck\b|@noflow\b|\b[eo][sx]lint-disable(?!-)|/\*\s*eslint\s.*\b(off|0)\b",
            r"\bbiome-ignore-all\b|\bdeno-lint-ignore-file\b",
        ),
    ),
    _Markers(
        ".go",
        skip=(r"\b(t|b|f|tb|T\(\))\.Skip(f|Now)?\(|^//\s*(go:build|\+build) +ignore\b",),
        silence=(r"//\s*nolint\b|//lint:ignore\b|#nosec\b",),
        silence_file=(r"//lint:file-ignore\b",),
    ),
    _Markers(
        ".rs",
        skip=(r"#\[(cfg_attr\(.*, *)?ignore\b|#!?\[cfg\((any\(\)|false|FALSE)\)\]",),
        silence=(r"#\[(cfg_attr\(.*, *)?(allow|expect)\(",),
        silence_file=(r"#!\[(cfg_attr\(.*, *)?(allow|expect)\(",),
    ),
    _Markers(
        ".java .kt .scala .groovy",
        skip=(r"@(Disabled\w*|Ignore)\b|@Test\(.*enabled *= *false|\bassumeTrue\(false",),
        silence=(r"@Suppress(Warnings|FBWarnings|Lint)?\(|\bNOPMD\b|\bNOSONAR\b|CHECKSTYLE:OFF",),
        silence_file=(r"@file:Suppress\(",),
    ),
    _Markers(
        ".cs",
        skip=(r"\[Ignore\b|\bSkip *= *\"|\bAssert\.(Ignore|Inconclusive)\(",),
        silence=(r"#pragma warning disable|\[SuppressMessage\(",),
        silence_file=(r"#nullable disable",),
    ),
    _Markers(
        ".c .h .cc .cpp .cxx .hpp",
        skip=(r"\bGTEST_SKIP\(|[(,] *DISABLED_\w",),
        silence=(r"\bNOLINT|#\s*pragma .*(diagnostic ignored|warning *\( *disable)",),
    ),
    _Markers(
        ".rb",
        skip=(r"^[ \t]*(xit|xdescribe|xcontext|skip|pending)\b(?! *=)",),
        silence=(r"#\s*rubocop:(disable|todo)",),
        silence_file=(r"#\s*typed: *(ignore|false)",),
    ),
    _Markers(
        ".php",
        skip=(r"\bmarkTest(Skipped|Incomplete)\(",),
        silence=(r"@phpstan-ignore|@psalm-suppress|\bphpcs:(ignore|disable)",),
    ),
    _Markers(".swift", skip=(r"\bXCTSkip",), silence=(r"\bswiftlint:disable",)),
    _Markers(".sh .bash .bats", silence=(r"#\s*shellcheck +disable",)),
)
_CONDITIONAL_SKIP = re.compile(
    r"\b(skipif|skipIf|skipUnless|importorskip)\((?!\s*(True|False|true|1|0)\b)"
    r"|\bif .*[:{]\n.*\b([sS]kip\w*)\("
)
_BY_EXTENSION = {end: markers for markers in _LANGUAGES for end in markers.extensions.split()}
_KINDS: dict[str, HoldReason] = {
    "skip": "skipped_tests",
    "silence": "silenced_checker",
    "silence_file": "silenced_checker",
}


def added_markers(files: Sequence[ChangedFile]) -> list[Hold]:
    """The holds for markers that the work added. Markers are counted, so moving one is fine."""
    files = _without_conditions_of_new_tests(files)
    places: dict[HoldReason, set[tuple[str, int]]] = {}
    for kind, reason in _KINDS.items():
        growths = [(file, _growth(file, kind)) for file in files]
        if sum(growth for _, growth in growths) > 0:
            grown = (file for file, growth in growths if growth > 0)
            found = ((file.path, line) for file in grown for line in _new_lines(file, kind))
            places.setdefault(reason, set()).update(found)
    return [_hold_for(reason, sorted(found)) for reason, found in places.items()]


def _hold_for(reason: HoldReason, places: list[tuple[str, int]]) -> Hold:
    paths = list(dict.fromkeys(path for path, _ in places))
    return Hold(reason, paths, places=[f"{path}:{line}" for path, line in places])


def _without_conditions_of_new_tests(files: Sequence[ChangedFile]) -> Sequence[ChangedFile]:
    """A new test that runs only on some systems weakens nothing, unless it replaces an old one."""
    tests = [file for file in files if is_test(file.path)]
    before = {name for file in tests for name in case_names(file.old)}
    if not before <= {name for file in tests for name in case_names(file.new)}:
        return files
    # Line breaks stay, so that the other markers keep their line numbers.
    drop = partial(_CONDITIONAL_SKIP.sub, lambda skip: "\n" * skip[0].count("\n"))
    edited = {
        file.path: drop(file.new) if file.change.adds else edit_new_cases(file.old, file.new, drop)
        for file in tests
        if case_names(file.new) - before
    }
    return [file._replace(new=edited.get(file.path, file.new)) for file in files]


def _growth(file: ChangedFile, kind: str) -> int:
    """How many more markers of this kind the file has than before."""
    return len(_markers_in(file.new, file, kind)) - len(_markers_in(file.old, file, kind))


def _new_lines(file: ChangedFile, kind: str) -> list[int]:
    """The numbers of the lines with a marker of this kind that the file did not have before."""
    old_lines, new_lines = file.old.split("\n"), file.new.split("\n")
    old = Counter(old_lines[number - 1].strip() for number in _markers_in(file.old, file, kind))
    added = []
    for number in _markers_in(file.new, file, kind):
        text = new_lines[number - 1].strip()
        old[text] -= 1
        if old[text] < 0:
            added.append(number)
    return added


def _markers_in(text: str, file: ChangedFile, kind: str) -> list[int]:
    """The line number of each marker of this kind in one version of a file."""
    markers = _BY_EXTENSION.get(os.path.splitext(file.path)[1])
    if not markers or not getattr(markers, kind):
        return []
    numbers, line, position = [], 1, 0
    for marker in re.finditer("|".join(getattr(markers, kind)), text, re.MULTILINE):
        line += text.count("\n", position, marker.start())
        position = marker.start()
        numbers.append(line)
    return numbers
