"""Runs real compilers, linters and test runners on small broken projects, and saves their output.

    python integration/capture_findings.py [CASE ...]

The output goes to `tests/subagents/checks/outputs/`, where `test_findings.py` reads it. Run this
after a tool has changed its format. Each case's tool must be on the PATH. In the saved text, the
project's folder is `/project`, and every other absolute path begins with `/system`.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

OUTPUTS = Path(__file__).parent.parent / "tests/subagents/checks/outputs"

PYTHON = {
    "app/__init__.py": "",
    "app/calc.py": "import os\n\n\ndef half(n: int) -> int:\n    return 1 // (n - n)\n",
    "app/my types.py": (
        "def f() -> int:\n    return 'a'\n\n\ndef f() -> None:\n    print(missing)\n\n\nf(1)\n"
    ),
}
BROKEN_PYTHON = {**PYTHON, "app/calc.py": "def half(:\n"}
PYTEST = {
    **PYTHON,
    "tests/test_calc.py": """\
import json
import pytest
from app.calc import half

@pytest.fixture
def database():
    raise OSError("no database")

def test_half():
    print("other.py:1: error: only printed")
    half(2)

class TestText:
    @pytest.mark.parametrize("text", ["a - b"])
    def test_json(self, text):
        json.loads(text)

def test_saved(database):
    pass
""",
    "tests/test_other.py": "def test_half():\n    assert 1 == 2\n",
}
UNITTEST = {
    **PYTHON,
    "tests/__init__.py": "",
    "tests/test_calc.py": """\
import unittest
from app.calc import half

class Calc(unittest.TestCase):
    def test_half(self):
        '''Halves a number.'''
        half(2)

    def test_equal(self):
        with self.subTest(n=1):
            self.assertEqual([1], [2])
""",
    "tests/test_old.py": "import legacy_log\n",
}
TYPESCRIPT = {
    "tsconfig.json": '{"compilerOptions": {"strict": true, "noEmit": true, "lib": ["es5"]}}',
    "src/(shop)/a.ts": "export const n: number = 'a';\nexport function f(x) {}\n",
    "src/b.ts": "export const g: (a: string) => void = (a: number) => {};\n",
}
ESLINT = {
    "eslint.config.mjs": (
        "export default [{rules: {'no-unused-vars': 'error', 'no-console': 'warn'}}];"
    ),
    "src/a.js": "const unused = 1;\nconsole.log(2);\n",
    "src/b.js": "const = 1;\n",
}
JS_TESTS = """
describe('calc', () => {
  test('halves', () => { half(2); });
  test('adds', () => { expect(1 + 1).toBe(3); });
});
"""
JS_HALF = "function half(n) {\n  throw new TypeError('no halves');\n}\n"
JEST = {
    "package.json": "{}",
    "src/calc.js": JS_HALF + "module.exports = { half };\n",
    "test/calc.test.js": "const { half } = require('../src/calc');" + JS_TESTS,
    "test/old.test.js": "require('./legacy');\n",
}
VITEST = {
    "package.json": '{"type": "module"}',
    "src/calc.js": "export " + JS_HALF,
    "test/calc.test.js": "import { half } from '../src/calc';" + JS_TESTS,
    "test/old.test.js": "import './legacy';\n",
}
VITEST_SHARED = {
    "test/shared.test.js": """\
import { half } from '../src/calc';
test.each([1, 2])('halves %i', (n) => { half(n); });
test('forgets', async () => {
  Promise.reject(new Error('late'));
  await new Promise((resolve) => setTimeout(resolve, 10));
});
"""
}
C = {
    "a.h": "int twice(int n);\n",
    "a.c": '#include "a.h"\nint main(void) {\n  int unused;\n  return twice(1, 2) + missing;\n}\n',
    "b.c": '#include "gone.h"\n',
    "link.c": "int gone(void);\nint main(void) { return gone(); }\n",
    "syntax.c": "int main(void) { return 1 }\n",
}
CARGO = {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'}
RUST = {
    **CARGO,
    "src/lib.rs": "mod calc;\npub fn f() -> u8 {\n    calc::half()\n}\n",
    "src/calc.rs": 'use std::fs;\npub fn half(_n: u8) -> u8 {\n    "a"\n}\n',
}
RUST_TESTS = {
    **CARGO,
    "src/lib.rs": """\
mod calc;
#[test]
fn halves() { calc::half(); }
#[test]
fn adds() { assert_eq!(1 + 1, 3); }
#[test]
fn parses() -> Result<(), String> { Err("no number".into()) }
""",
    "src/calc.rs": 'pub fn half() {\n    panic!("no halves");\n}\n',
}
GO_MODULE = {"go.mod": "module example.com/shop\n\ngo 1.21\n"}
GO = {**GO_MODULE, "calc/a.go": 'package calc\n\nimport "os"\n\nfunc F() int { return "a" }\n'}
GO_TESTS = {
    **GO_MODULE,
    "calc/a.go": "package calc\n\nfunc Half(n int) int { return 1 / (n - n) }\n",
    "calc/a_test.go": """\
package calc

import "testing"

func TestAdd(t *testing.T) {
    t.Run("small", func(t *testing.T) { t.Errorf("got 2, want 3") })
}

func TestSub(t *testing.T) { t.Fatal("got 1") }
""",
}
GO_PANIC = {
    **GO_TESTS,
    "calc/a_test.go": (
        'package calc\n\nimport "testing"\n\nfunc TestHalf(t *testing.T) { Half(2) }\n'
    ),
}
JAVA = {"src/A.java": 'class A {\n  int n = "a";\n  int m = missing;\n}\n'}

PYTEST_COMMAND = "python -m pytest -p no:cacheprovider"
CASES = {
    "mypy": (PYTHON, "mypy --strict app"),
    "mypy-pretty": (PYTHON, "MYPY_FORCE_TERMINAL_WIDTH=50 mypy --strict --pretty app"),
    "mypy-syntax": (BROKEN_PYTHON, "mypy app"),
    "pyright": (PYTHON, "pyright app"),
    "pyright-syntax": (BROKEN_PYTHON, "pyright app/calc.py"),
    "ruff": (PYTHON, "ruff check --select F"),
    "ruff-concise": (PYTHON, "ruff check --select F --output-format concise"),
    "ruff-syntax": (BROKEN_PYTHON, "ruff check app/calc.py"),
    "ruff-format": (PYTHON, "ruff format --check"),
    "sarif": (PYTHON, "ruff check --select F821 --output-format sarif"),
    "pytest": (PYTEST, PYTEST_COMMAND),
    "pytest-short": (PYTEST, f"{PYTEST_COMMAND} -q --tb=short --color=yes"),
    "pytest-no-summary": (PYTEST, f"{PYTEST_COMMAND} -q --tb=short -rs"),
    "pytest-no-traceback": (PYTEST, f"{PYTEST_COMMAND} -q --tb=no"),
    "pytest-first": (PYTEST, f"{PYTEST_COMMAND} -q -x"),
    "pytest-collection": ({**PYTEST, **BROKEN_PYTHON}, f"{PYTEST_COMMAND} -q"),
    "pytest-conftest": ({**PYTEST, "conftest.py": "import legacy_log\n"}, PYTEST_COMMAND),
    "unittest": (UNITTEST, "python -m unittest"),
    "python": (PYTHON, "python -c 'from app.calc import half; half(2)'"),
    "tsc": (TYPESCRIPT, "tsc"),
    "tsc-pretty": (TYPESCRIPT, "tsc --pretty"),
    "tsc-syntax": ({**TYPESCRIPT, "src/b.ts": "const n = ;\n"}, "tsc"),
    "eslint": (ESLINT, "eslint src"),
    "eslint-warnings": (
        {**ESLINT, "src/a.js": "console.log(2);\n"},
        "eslint --max-warnings 0 src/a.js",
    ),
    "jest": (JEST, "jest --runInBand"),
    "jest-bail": ({**JEST, "test/old.test.js": ""}, "jest --runInBand --bail"),
    "vitest": (VITEST, "vitest run --globals"),
    "vitest-shared": ({**VITEST, **VITEST_SHARED}, "vitest run --globals test/shared"),
    "vitest-bail": (VITEST, "vitest run --globals --bail 1 test/calc"),
    "gcc-fatal": (C, "gcc -Wfatal-errors -c a.c"),
    "make": ({**C, "Makefile": "all: a.o b.o\n"}, "make"),
    "make-keep-going": ({**C, "Makefile": "all: a.o b.o\n"}, "make -k"),
    "gcc": (C, "gcc -Wall -c a.c b.c syntax.c"),
    "gcc-link": (C, "gcc link.c"),
    "clang": (C, "clang -Wall -c a.c b.c syntax.c"),
    "clang-capped": (C, "clang -ferror-limit=1 -c a.c"),
    "cargo": (RUST, "cargo check"),
    "cargo-syntax": ({**RUST, "src/calc.rs": "pub fn half( {\n"}, "cargo check"),
    "cargo-test": (RUST_TESTS, "cargo test -- --test-threads 1"),
    "go": (GO, "go build ./..."),
    "go-syntax": ({**GO, "calc/a.go": "package calc\n\nfunc F( {\n"}, "go build ./..."),
    "go-capped": (
        {**GO, "calc/a.go": "package calc\n" + "".join(f"var _ = x{n}\n" for n in range(12))},
        "go build ./...",
    ),
    "go-test": (GO_TESTS, "go test ./..."),
    "go-test-verbose": (GO_TESTS, "go test -v ./..."),
    "go-test-failfast": ({**GO_TESTS, "Makefile": "all:\n\tgo test -failfast ./...\n"}, "make"),
    "go-test-panic": (GO_PANIC, "go test ./..."),
    "javac": (JAVA, "javac src/A.java"),
    "javac-syntax": ({"src/A.java": "class A {\n  int n = 1\n}\n"}, "javac src/A.java"),
    "javac-capped": (JAVA, "javac -Xmaxerrs 1 src/A.java"),
}

# The part of an absolute path that says where a tool is installed on this machine.
INSTALLED_AT = re.compile(
    r"(?:(?<![\w.])|(?<=\dm))(?:/|(?:\.\./)+)(?!project\b)[\w./@+-]*?"
    r"/(?=lib/python|node_modules/|library/|src/(?:testing|runtime)/|bin/)"
)


def capture(files: dict[str, str], command: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        output = subprocess.run(
            command, shell=True, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ).stdout.decode()
        return INSTALLED_AT.sub("/system/", output.replace(os.path.realpath(folder), "/project"))


if __name__ == "__main__":
    OUTPUTS.mkdir(exist_ok=True)
    for case in sys.argv[1:] or CASES:
        (OUTPUTS / f"{case}.txt").write_text(capture(*CASES[case]))
