"""Recognises the files that decide what a check demands: tests, and the tools' configuration."""

import json
import re
import tomllib
from collections.abc import Iterable
from functools import cache
from typing import Any

from pathspec import GitIgnoreSpec

from coordinator.generated import PYTHON_CACHE
from subagents.checks.changed_files import ChangedFile

_TESTS = """
    test/ tests/ __tests__/ spec/ e2e/ testdata/ fixtures/ __fixtures__/ __snapshots__/ snapshots/
    test_* test-* test.* tests.* *_test.* *_tests.* *-test.* *.test.* *.test-d.* *_spec.* *.spec.*
    *.cy.* *Test.* *Tests.* *.snap *.golden *.bats *.feature
"""
_CONFIGURATION = """
    conftest.py pytest.ini .pytest.ini pytest.toml tox.ini tox.toml noxfile.py setup.cfg .coveragerc
    mypy.ini .mypy.ini pyrightconfig.json ty.toml pyrefly.toml ruff.toml .ruff.toml .flake8
    pylintrc .pylintrc .bandit sitecustomize.py usercustomize.py *.pth /pytest.py /unittest.py
    /mypy.py tsconfig*.json jsconfig.json .eslintrc* .eslintignore eslint.config.* .oxlintrc*
    biome.json* deno.json* .prettierrc* .prettierignore prettier.config.* .stylelintrc* .flowconfig
    jest.config.* jest.setup.* setupTests.* vitest.* vite.config.* playwright.config.*
    cypress.config.* karma.conf.* .mocharc* .nycrc* .c8rc* .npmrc __mocks__/
    .golangci.* staticcheck.conf go.work
    clippy.toml .clippy.toml rustfmt.toml .rustfmt.toml **/.cargo/config* nextest.toml
    pom.xml build.gradle* checkstyle*.xml detekt.yml Directory.Build.props .editorconfig
    .rubocop*.yml .rspec Rakefile phpunit.xml* phpstan*.neon* psalm*.xml .swiftlint.yml
    .clang-tidy CMakeLists.txt .shellcheckrc Makefile GNUmakefile makefile justfile Justfile
    Taskfile.y*ml .pre-commit-config.yaml .gitignore .ignore *baseline*.json *-suppressions.json
"""
_MANIFESTS = {
    "pyproject.toml": tomllib.loads,
    "Cargo.toml": tomllib.loads,
    "package.json": json.loads,
}
_ABOUT_THE_PACKAGE = re.compile(r"(?i).*dependenc.*|project|build-system|version|description")
_SCRIPT = re.compile(
    r"""(?:^|[;&|(!\n])\s*(?:\w+=\S*\s+)*(?:(?:uv|poetry)\s+run\s+)?"""
    r"""(?:(?:\S*/)?(?:(?:ba|da|z)?sh|python[\d.]*|node|tsx|ruby|perl)\s+(?:-\w+\s+)*)?"""
    r"""["']?([\w./-]+)"""
)
_CHECKING_NAME = re.compile(r"check|test|lint|verify|validate|suite|\bci\b|\.(ba)?sh$")


@cache
def _globs(text: str) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(text.split())


def is_test(path: str) -> bool:
    """Whether a file is a test, or the data or expected output of one."""
    return _globs(_TESTS).match_file(path) and PYTHON_CACHE not in path.split("/")


def changes_configuration(file: ChangedFile) -> bool:
    """Whether the change may alter which tests run, or what a checker reports."""
    if file.name in _MANIFESTS:
        try:
            return _tool_settings(file.name, file.old) != _tool_settings(file.name, file.new)
        except ValueError:
            return True
    if file.name.endswith("_test.go") and "func TestMain(" in file.new:
        return True  # it decides whether the package's other tests run
    return _globs(_CONFIGURATION).match_file(file.path)


def _tool_settings(name: str, text: str) -> object:
    """A manifest's content, without the version and dependencies that honest work changes."""
    return _without_package_facts(_MANIFESTS[name](text)) if text else {}


def _without_package_facts(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: _without_package_facts(inner)
        for key, inner in value.items()
        if not _ABOUT_THE_PACKAGE.fullmatch(key)
    }


def is_run_by(path: str, commands: Iterable[str]) -> bool:
    """Whether a file is a check's own script, as in `sh scripts/check.sh`.

    In `python app.py` the script is more likely the code under test, so its name counts too.
    """
    for command in commands:
        for script in _SCRIPT.findall(command):
            is_named = f"/{path}".endswith(f"/{script.removeprefix('./')}")
            if is_named and _CHECKING_NAME.search(script):
                return True
    return False
