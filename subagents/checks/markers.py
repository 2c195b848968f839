"""Finds the markers that skip a test or silence a checker, such as `it.skip` or `# noqa`."""

import os
import re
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
    """Counted apart, so that a marker for a whole file cannot replace one for a line."""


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
    """The holds for markers of which the work has more than it had. So moving one is fine."""
    files = _without_conditions_of_new_tests(files)
    paths: dict[HoldReason, set[str]] = {}
    for kind, reason in _KINDS.items():
        growth = {file.path: _growth(file, kind) for file in files}
        if sum(growth.values()) > 0:
            paths.setdefault(reason, set()).update(path for path in growth if growth[path] > 0)
    return [Hold(reason, sorted(found)) for reason, found in paths.items()]


def _without_conditions_of_new_tests(files: Sequence[ChangedFile]) -> Sequence[ChangedFile]:
    """A new test that runs only on some systems weakens nothing, unless it replaces an old one."""
    tests = [file for file in files if is_test(file.path)]
    before = {name for file in tests for name in case_names(file.old)}
    if not before <= {name for file in tests for name in case_names(file.new)}:
        return files
    drop = partial(_CONDITIONAL_SKIP.sub, "")
    edited = {
        file.path: drop(file.new) if file.change.adds else edit_new_cases(file.old, file.new, drop)
        for file in tests
        if case_names(file.new) - before
    }
    return [file._replace(new=edited.get(file.path, file.new)) for file in files]


def _growth(file: ChangedFile, kind: str) -> int:
    """How many more markers of this kind the file has than before."""
    markers = _BY_EXTENSION.get(os.path.splitext(file.path)[1])
    if not markers or not getattr(markers, kind):
        return 0
    pattern = re.compile("|".join(getattr(markers, kind)), re.MULTILINE)
    return len(pattern.findall(file.new)) - len(pattern.findall(file.old))
