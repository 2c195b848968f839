"""Findings, read from the output of real tools. `integration/capture_findings.py` saves it."""

import json
import random
import re
from pathlib import Path

import pytest

from coordinator.tools.workspace import Confinement
from subagents.checks.command import run_check_for_findings
from subagents.checks.findings.model import Finding, Findings, added, from_json, to_json
from subagents.checks.findings.reading import read_findings

OUTPUTS = {path.stem: path.read_text() for path in (Path(__file__).parent / "outputs").iterdir()}

MYPY = [
    'app/my types.py:2: return-value: Incompatible return value type (got "str", expected "int")',
    'app/my types.py:5: no-redef: Name "f" already defined on line 1',
    "app/my types.py:6: name-defined:",
    "app/my types.py:9: call-arg:",
]
RUFF = ["app/calc.py:1: F401: `os` imp", "app/my types.py:5: F811:", "app/my types.py:6: F821:"]
HALF = "tests/test_calc.py:11: test_half: ZeroDivisionError: integer division or modulo by zero"
PYTEST = [
    HALF,
    "tests/test_calc.py:16: TestText::test_json[a - b]: json.decoder.JSONDecodeError: Expecting",
    "tests/test_other.py:2: test_half: assert 1 == 2",
    "tests/test_calc.py:7: test_saved: OSError: no database",
]
TSC = ["src/(shop)/a.ts:1: TS2322: Type", "src/(shop)/a.ts:2: TS7006:", "src/b.ts:1: TS2322:"]
C = ["a.c:4: too many arguments", "a.c:4:", "FATAL b.c:1:", "FATAL syntax.c:1: expected"]
GO_TEST = ["calc/a_test.go:6: TestAdd/small: got 2, want 3", "calc/a_test.go:9: TestSub: got 1"]

# How each finding's description begins.
EXPECTED = {
    "mypy": MYPY,
    "mypy-pretty": MYPY,
    "mypy-syntax": ["FATAL app/calc.py:1: syntax:", "FATAL app/calc.py:2: syntax:"],
    "pyright": [
        "app/my types.py:1: reportRedeclaration: Function",
        "app/my types.py:2: reportReturnType: Type",
        'app/my types.py:6: reportUndefinedVariable: "missing" is not defined',
        "app/my types.py:9: reportCallIssue:",
    ],
    "pyright-syntax": ['FATAL app/calc.py:1: "(" was not closed', *[""] * 5],
    "ruff": RUFF,
    "ruff-concise": RUFF,
    "ruff-syntax": ["FATAL app/calc.py:1: invalid-syntax:"] * 2,
    "ruff-format": ["app/my types.py:2: unformatted:"],
    "sarif": ["app/my types.py:6: F821: Undefined name `missing`"],
    "pytest": PYTEST,
    "pytest-short": PYTEST,
    "pytest-no-summary": ["tests/test_calc.py:7:", HALF, PYTEST[2], "tests/test_calc.py:16:"],
    "pytest-no-traceback": [re.sub(r":\d+(: \S+).*", r"\1", finding) for finding in PYTEST],
    "pytest-first": [HALF],
    "pytest-collection": ["FATAL tests/test_calc.py:3: SyntaxError: invalid syntax"],
    "pytest-conftest": ["FATAL conftest.py:1: ModuleNotFoundError: No module named 'legacy_log'"],
    "unittest": [
        "tests/test_calc.py:7: test_half (tests.test_calc.Calc.test_half): ZeroDivisionError",
        "FATAL tests/test_old.py:1: tests.test_old",
        "tests/test_calc.py:11: test_equal (tests.test_calc.Calc.test_equal) (n=1): Assertion",
    ],
    "python": ["FATAL app/calc.py:5: ZeroDivisionError"],
    "tsc": TSC,
    "tsc-pretty": TSC,
    "tsc-syntax": ["FATAL src/b.ts:1: TS1109: Expression expected."],
    "eslint": ["src/a.js:1: no-unused-vars: 'unused' is", "FATAL src/b.js:1: Parsing error"],
    "eslint-warnings": ["src/a.js:1: no-console: Unexpected console statement"],
    "jest": [
        "test/calc.test.js:3: calc › halves: TypeError: no halves",
        "test/calc.test.js:4: calc › adds:",
        "FATAL test/old.test.js:1: Test suite failed to run: Cannot find module",
    ],
    "vitest": [
        "FATAL test/old.test.js:1: Error: Cannot find module",
        "test/calc.test.js:3: calc > halves: TypeError: no halves",
        "test/calc.test.js:4: calc > adds: AssertionError: expected 2 to be 3",
    ],
    "vitest-shared": [
        "test/shared.test.js:2: halves 1: TypeError: no halves",
        "test/shared.test.js:2: halves 2: TypeError: no halves",
        "FATAL test/shared.test.js:4: Error: late",
    ],
    "vitest-bail": ["test/calc.test.js:3: calc > halves:"],
    "jest-bail": ["test/calc.test.js:3: calc › halves:", "test/calc.test.js:4: calc › adds:"],
    "go-test-failfast": GO_TEST[:1],
    "gcc-fatal": C[:1],
    "make": C[:2],
    "make-keep-going": C[:3],
    "gcc": C,
    "gcc-link": ["link.c: undefined reference to `gone'"],
    "clang": C,
    "clang-capped": C[:1],
    "cargo": ["src/calc.rs:3: E0308: mismatched types; expected `u8`", "src/lib.rs:3: E0061:"],
    "cargo-syntax": ["FATAL src/calc.rs:1: this file contains an unclosed delimiter"],
    "cargo-test": ["src/lib.rs:5: adds: assert", "src/lib.rs:3: halves: no halves", "parses: Err"],
    "go": ['calc/a.go:3: "os" imported and not used', "calc/a.go:5: cannot use"],
    "go-syntax": ["FATAL calc/a.go:3: syntax error"],
    "go-capped": [f"calc/a.go:{n + 2}: undefined: x{n}" for n in range(10)],
    "go-test": GO_TEST,
    "go-test-verbose": GO_TEST,
    "go-test-panic": ["calc/a_test.go:5: TestHalf: panic: runtime error"],
    "javac": ["src/A.java:2: incompatible", "src/A.java:3: cannot find symbol; symbol: variable"],
    "javac-syntax": ["FATAL src/A.java:2: ';' expected"],
    "javac-capped": ["src/A.java:2: incompatible"],
}
INCOMPLETE = {
    *("mypy-syntax", "tsc-syntax", "cargo-syntax", "go-syntax", "javac-syntax", "gcc", "clang"),
    *("pytest-first", "pytest-collection", "pytest-conftest", "python", "go-test-panic"),
    *("vitest-bail", "jest-bail", "go-test-failfast"),
}
CAPPED = {"clang-capped", "go-capped", "javac-capped", "cargo-test", "gcc-fatal", "make"}


@pytest.fixture
def read(tmp_path):
    (tmp_path / "go.mod").write_text("module example.com/shop\n")
    return lambda output: read_findings(output.replace("/project", str(tmp_path)), str(tmp_path))


@pytest.mark.parametrize("case", sorted(OUTPUTS))
def test_each_tool_is_read(read, case):
    findings = read(OUTPUTS[case])
    described = [("FATAL " if item.fatal else "") + item.describe() for item in findings.items]
    starts = [text[: len(start)] for text, start in zip(described, EXPECTED[case], strict=True)]
    assert starts == EXPECTED[case]
    assert (findings.complete, findings.capped) == (case not in INCOMPLETE, case in CAPPED)
    ran_tests = re.search("test|jest", case) and case != "pytest-conftest"
    assert {item.is_test for item in findings.items} == {bool(ran_tests)}
    assert from_json(json.loads(json.dumps(to_json(findings)))) == findings
    assert read(OUTPUTS[case].replace("\n", "\r\n")) == findings


@pytest.mark.parametrize(
    ("case", "index", "files"),
    [
        ("pytest", 0, ("app/calc.py", "tests/test_calc.py")),
        ("pytest", 1, ("tests/test_calc.py",)),  # not the standard library's
        ("pytest-collection", 0, ("app/calc.py", "tests/test_calc.py")),
        ("unittest", 0, ("app/calc.py", "tests/test_calc.py")),
        ("jest", 0, ("src/calc.js", "test/calc.test.js")),
        ("vitest", 1, ("src/calc.js", "test/calc.test.js")),
        ("cargo-test", 1, ("src/calc.rs", "src/lib.rs")),
        ("go-test-panic", 0, ("calc/a.go", "calc/a_test.go")),
        ("cargo", 1, ("src/lib.rs", "src/calc.rs")),
        ("gcc", 0, ("a.c", "a.h")),
    ],
)
def test_the_likeliest_cause_is_named_first(read, case, index, files):
    assert read(OUTPUTS[case]).items[index].files == files


@pytest.mark.parametrize(
    ("command", "complete"),
    [
        ("python -m unittest -f", False),
        ("python -m unittest discover -s tests -vf", False),
        ("./manage.py test --failfast", False),
        ("GOFLAGS=-failfast go test ./...", False),
        ("npx vitest run --bail 1", False),
        ("go test -failfast=false ./...", True),
        ("npx vitest run --bail=0", True),
        ("rm -f db && python -m unittest -v && test -f db", True),
    ],
)
def test_a_flag_that_stops_at_the_first_failure_makes_the_list_incomplete(command, complete):
    assert read_findings(OUTPUTS["unittest"], "/project", command).complete == complete


def test_cargo_stops_after_a_failing_program_unless_it_lists_the_targets_that_failed(read):
    assert read(OUTPUTS["cargo-test"] + "make: *** [Makefile:2: test] Error 101\n").capped
    assert not read(OUTPUTS["cargo-test"] + "error: 1 target failed:\n    `--lib`\n").capped


def test_one_tool_does_not_hide_the_next(read):
    cases = sorted(set(OUTPUTS) - {"python", "sarif", "eslint-warnings", "pytest-conftest"})
    for seed in range(5):
        random.Random(seed).shuffle(cases)
        together = read("\n".join(OUTPUTS[case] for case in cases))
        assert together.items == [item for case in cases for item in read(OUTPUTS[case]).items]


def test_a_finding_is_the_same_after_its_line_moves(read):
    for case, output in OUTPUTS.items():
        moved = re.sub(r'(\.\w+[:(]|line |"startLine": )(\d)', r"\g<1>7\2", output)
        assert added(read(moved), read(output)) == [], case


@pytest.mark.parametrize(
    ("before", "after", "same"),
    [
        ("<A at 0x7fe0c942fe50> took 1.5s", "<A at 0x55aa00112233> took 20 ms", True),
        ("no file '/tmp/tmpab12/x'", "no file '/tmp/tmpcd34/x'", True),
        ("other declaration at a.go:3:1", "other declaration at a.go:14:2", True),
        ("expected 2 arguments", "expected 3 arguments", False),
    ],
)
def test_only_what_varies_between_runs_is_ignored(before, after, same):
    assert (Finding("a", 1, "", before).key == Finding("a", 2, "", after).key) == same


def test_duplicates_count_and_the_new_copy_is_the_one_returned():
    def on_lines(*lines):
        return Findings([Finding("a.py", line, "F821", "undefined") for line in lines])

    assert added(on_lines(1, 5, 9), on_lines(5, 9)) == on_lines(1).items
    assert added(on_lines(2, 6), on_lines(1, 5, 9)) == []


def test_mypys_message_is_the_same_wherever_it_is_wrapped(read):
    line = "a.py:1: error: Function is missing a type annotation  [no-untyped-def]"
    for space in re.compile(" ").finditer(line, len("a.py:1: error:")):
        assert read(f"{line[: space.start()]}\n{line[space.end() :]}") == read(line)


def test_only_the_projects_own_folder_is_removed_from_a_path():
    output = "/app/src/app/a.c:1:1: error: x\n/usr/app/b.c:1:1: error: y\n"
    assert [item.path for item in read_findings(output, "/app").items] == ["src/app/a.c", ""]


def test_sarif_on_one_line_is_read_and_sarif_that_is_cut_off_is_incomplete(read):
    one_line = json.dumps(json.loads(OUTPUTS["sarif"]))
    assert read(f"Scanning\n{one_line}\nDone") == read(OUTPUTS["sarif"])
    assert read(one_line[:-9]) == Findings([], complete=False)


def test_damaged_output_never_raises(read):
    chance = random.Random(1)
    lines = "".join(OUTPUTS.values()).splitlines()
    for output in [*OUTPUTS.values()] * 8:
        damaged = output.splitlines()
        for _ in range(4):
            line = chance.choice(damaged + chance.sample(lines, 5))
            damaged[chance.randrange(len(damaged))] = line[: chance.randrange(120)]
        for item in read("\n".join(damaged)).items:
            assert "\n" not in item.describe() and not item.path.startswith("/")


async def test_a_check_is_read_whole_and_a_crash_is_incomplete(place):
    many = "seq -f 'a.c:%g:1: error: wrong' 5000"
    async with place.host() as host:
        workspace = host.machine.workspace(place.cwd, place.root / "scratch", Confinement())
        for command, status, count, complete in [
            (f"{many}; exit 1", "failed", 5000, True),
            (f"{many}; kill -9 $$", "failed", 5000, False),
            (f"{many}; exit 1 # go test -failfast", "failed", 5000, False),
            (many, "passed", 0, True),
            ("echo unknown; exit 1", "failed", 0, False),
        ]:
            outcome, findings = await run_check_for_findings(workspace, command, 60)
            assert (outcome["status"], len(findings.items)) == (status, count)
            assert findings.complete == complete
