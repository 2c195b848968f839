"""The table of output formats. To support another tool, add a row here.

The output is cut into blocks. A block begins with a line that matches a format's `start`, and
stops before the next line that matches its `end`. Nothing inside a block begins another block, so
what a failing test prints is not taken for a compiler's error. Where two formats match the same
line, the earlier row wins.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from subagents.checks.findings import failed_tests
from subagents.checks.findings.locations import NUMBER, PATH
from subagents.checks.findings.model import Finding


class Format(NamedTuple):
    """How one tool prints a finding. The strings are regular expressions."""

    start: str
    """Matches a block's first line. Optional groups: `path`, `line`, `rule`, `message`, `level`."""
    end: str = ""
    """Matches the line that ends a block. By default, that is the next line.

    If the group `included` matches, that line still belongs to the block.
    """
    details: str = ""
    """Finds more of the message in the rest of the block. It has one group."""
    rows: str = ""
    """Matches each finding, in a block that lists several for one file.

    Groups are as in `start`.
    """
    read: Callable[[str, str], Iterable[Finding]] | None = None
    """A function that parses the block, for formats that regular expressions cannot handle."""
    stops_at_syntax_error: bool = False
    """After a syntax error, the tool leaves other files unchecked too."""


_PLACE = rf"(?P<path>{PATH}):(?P<line>{NUMBER})(?::\d+)?"
_LEVEL = r"(?P<level>fatal error|error|warning)"
_MESSAGE = r"(?P<message>.*)"
_ARROW = rf"\n *--> {_PLACE}"
_UNINDENTED = r"\S|$"
_INDENTED_TEXT = r"\n[ \t]+(.*)"
_ESLINT_ROW = rf" +(?P<line>{NUMBER}):\d+ +{_LEVEL} +(?P<message>\S.*?)(?:  (?P<rule>[\w@/-]+))?$"

FORMATS = {
    "pytest": Format(
        r"=+ (?:ERRORS|FAILURES|short test summary info) =+$",
        end=r"(?:=+ )?\d+ (?:failed|passed|errors?|skipped|deselected|x\w+|warnings?)\b.* in \d",
        read=failed_tests.read_pytest,
    ),
    "pytest, cut off by `tail`": Format(rf"FAILED {PATH}::", read=failed_tests.read_pytest),
    "pytest, in a conftest.py": Format(
        r"\w+ while loading conftest '", end="$", read=failed_tests.read_python_crash
    ),
    "unittest": Format(
        r"={70}\n(?:ERROR|FAIL|UNEXPECTED SUCCESS): ",
        end=r"={70}$|Ran \d+ tests? in ",
        read=failed_tests.read_unittest,
    ),
    "vitest": Format(r" FAIL  .*(?: > | \[ )", end="⎯", read=failed_tests.read_vitest),
    "vitest, outside a test": Format(
        r"⎯+ (?:Unhandled (?:Rejection|Error)|Uncaught Exception) ⎯",
        end="⎯",
        read=failed_tests.read_vitest_unhandled,
    ),
    "jest": Format(r" ?FAIL +\S", end=r"\S| (?:FAIL|PASS) ", read=failed_tests.read_jest),
    "jest, repeating itself": Format(
        "Summary of all failing tests$", end="Test Suites: ", read=lambda block, root: []
    ),
    "cargo test": Format(
        r"failures:\n\n---- ", end=r"failures:$|test result: ", read=failed_tests.read_cargo_test
    ),
    "go test": Format(
        r"=== RUN |--- FAIL: ",
        end=r"(?P<included>FAIL\t\S+)|ok  \t",
        read=failed_tests.read_go_test,
    ),
    # With `--pretty`, mypy wraps a message over several lines.
    "mypy": Format(
        rf"(?P<path>{PATH})(?<=\.py|pyi)(?::(?P<line>{NUMBER})(?::\d+)*)?: error:"
        r"(?P<message>.*?(?:\n(?!\s|.*: (?:error|note):).*?){0,20}?)"
        r"(?: |\n ?)\[(?P<rule>[a-z-]+)\]$"
    ),
    "tsc": Format(
        rf"(?:(?P<path>{PATH})[(:](?P<line>{NUMBER})[,:]\d+(?:\):| -) )?"
        rf"error (?P<rule>TS\d+): {_MESSAGE}",
        end=_UNINDENTED,
        details=_INDENTED_TEXT,
        stops_at_syntax_error=True,
    ),
    "pyright": Format(
        rf"  {_PLACE} - {_LEVEL}: (?P<message>.*?(?:\n  [ \xa0].*?)*?)"
        r"(?: \((?P<rule>report\w+)\))?$(?!\n  [ \xa0])"
    ),
    "eslint": Format(
        rf"(?P<path>{PATH})(?=\n +\d+:\d+ +(?:error|warning) )", end="$", rows=_ESLINT_ROW
    ),
    "cargo": Format(
        rf"{_LEVEL}(?:\[(?P<rule>[\w-]+)\])?: {_MESSAGE}{_ARROW}",
        end="$",
        details=r"\| [ |_-]*\^+[ -]* (\w.*)",
        stops_at_syntax_error=True,
    ),
    "ruff": Format(rf"(?P<rule>[A-Z]+\d+|[a-z-]+(?=:)):? (?:\[\*\] )?{_MESSAGE}{_ARROW}", end="$"),
    "ruff's concise format, flake8": Format(
        rf"{_PLACE}: (?P<rule>[A-Z]+\d+|invalid-syntax|SyntaxError):? (?:\[\*\] )?{_MESSAGE}"
    ),
    "gcc, clang, javac": Format(
        rf"{_PLACE}: {_LEVEL}: (?P<message>.*?)(?: \[(?P<rule>-W[^\] ]+)\])?$",
        end=r"(?!\s|In file included|.*: note: )",
        details=r"\n  (symbol: .*)",
        stops_at_syntax_error=True,
    ),
    "ld": Format(r"(?:\S+: )?(?P<path>[^\s:]+):\S+ (?P<message>undefined reference to .*)"),
    "go": Format(
        rf"(?:vet: )?(?P<path>\S+\.go):(?P<line>{NUMBER}):\d+: (?!too many errors){_MESSAGE}",
        end=r"(?!\t)",
        details=_INDENTED_TEXT,
        stops_at_syntax_error=True,
    ),
}

# A traceback counts only where nothing else is found, since passing tests often log one.
LAST_RESORT = Format(
    r"Traceback \(most recent call last\):$", end="$", read=failed_tests.read_python_crash
)

# These two are searched for in "rule: message" of each finding that is not a test.
SYNTAX_ERRORS = [
    r"^(?:syntax|invalid-syntax|SyntaxError|E999): ",  # mypy, ruff, flake8
    r"^TS(?:100[2359]|101[0-2]|1068|1109|1110|112[6-9]|113\d|114[0-6]|116[01]|118[015]): ",
    r"^TS(?:138[12]|143[4-9]|144[0-3]|1472|1700[28]|17014): ",
    r"^TS(?:5\d\d\d|6053|2688|18003): ",  # errors in tsconfig.json have the same effect
    r"^: (?:Parsing error|syntax error|[Ee]xpected |unexpected |unterminated |missing terminating)",
    r"^: .*(?:(?:unclosed|closing) delimiter|was not closed|(?:'|>|type|enum|record) expected$)",
    r"^: (?:illegal start of|reached end of file|unclosed |not a statement)",  # javac
]
IMPORT_ERRORS = [
    r"^(?:import|import-not-found|import-untyped|reportMissingImports|TS2307|E043[23]|E0583): ",
    r"^: (?:package \S+ (?:does not exist|is not in )|could not import)",  # javac, go
    r"^: no required module provides",
]

# These are searched for in the whole output. Each begins a line.
STOPPED_EARLY = [
    r"Found \d+ errors? in \d+ files? \(errors prevented further checking\)",  # mypy
    r".*: error: INTERNAL ERROR",
    r"!+ (?:stopping after|Interrupted|KeyboardInterrupt|_pytest\.|xdist\.)",  # pytest
    r"INTERNALERROR>|\w+ while loading conftest '|Fatal Python error: ",
    r"Test Suites: .* \d+ of \d+ total",  # jest --bail
    r"Oops! Something went wrong!|FATAL ERROR: .* out of memory",  # eslint, Node
    r"ruff failed$",
    r".*: internal compiler error: ",
    r"  process didn't exit successfully: .*\(signal: ",  # cargo
    r"panic: |FAIL\t\S+ \[(?:build|setup) failed\]",  # go test
]
# With these, a runner stops at a failure and may not say so. They are searched for in the command,
# and in the output's first lines, where make and npm print the commands that they run.
FAIL_FAST_FLAGS = [
    r"\bunittest\b[^;&|\n]* -[bcqv]*f[bcqv]*(?![\w-])",
    r"[ =\"']--?(?:test\.)?failfast\b(?!=(?:false|0))",  # unittest, Django, go test
    r"\b(?:vitest|jest)\b[^;&|\n]* --bail\b(?![= ](?:0|false)\b)",
]
CAPPED = [
    r"fatal error: too many errors emitted",
    r"compilation terminated due to -(?:fmax-errors|Wfatal-errors)",
    r"\S+\.go:\d+:\d+: too many errors$",
    r"only showing the first \d+ errors",  # javac
    r".*: note: \(Skipping most remaining errors",  # mypy
    # Without --no-fail-fast, cargo runs no more test programs after one that fails.
    r"error: test failed, to rerun pass (?![\s\S]*\nerror: \d+ targets? failed)",
    # Without -k, make compiles no more files after one that fails.
    r"g?make(?:\[\d+\])?: \*\*\* \[.*\.o\] Error (?![\s\S]* not remade because of errors)",
]
WARNINGS_FAIL = [
    r"ESLint found too many warnings",
    r"error: warnings found and -Werror specified",  # javac
    r"0 errors, [1-9]\d* warnings?, \d+ informations? *\s*\Z",  # pyright --warnings
]
