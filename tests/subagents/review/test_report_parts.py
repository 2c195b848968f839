"""The parts of a report that need no job."""

import difflib
from pathlib import Path

import pytest

from coordinator.text import end_of_path
from subagents.review.edits import parse_diff, shapes_of
from subagents.review.markdown import GITHUB_LIMIT, as_markdown
from subagents.review.model import Group, Item, JobReport
from subagents.state.children import Child
from subagents.state.spec import Spec


def diff_of(old, new):
    return parse_diff(
        "\n".join(difflib.unified_diff(old.split("\n"), new.split("\n"), lineterm=""))
    )


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (
            ("log.warn(a)", "log.warning(a)"),
            ("x\nlog.warn('b', c)", "x\nlog.warning('b', c)"),
            True,
        ),
        (("def f(a):", "def f(a) -> None:"), ("def g():", "def g() -> None:"), True),
        (("def f(a):", "def f(a):\n  print(a)"), ("def g(b):", "def g(b):\n  print(b)"), True),
        (("x", "x\nNAME = 'first'"), ("y", "y\nNAME = 'second'"), True),
        (("def f(a):", "def f(a):\n  print(a)"), ("def g(b):", "def g(b):\n  eval(b)"), False),
        (("a: str", "a: int"), ("b: str", "b: Any"), False),
        (("f(a < b)", "g(a < b)"), ("f(a < b)", "g(b < a)"), False),
        (("f(a)", "g(a)"), ("f(a)\n\n-- x", "g(a)\n"), False),
    ],
)
def test_edits_are_the_same_only_if_they_differ_in_names_and_places(first, second, same):
    shapes = shapes_of([diff_of(*first), diff_of(*second)], ["first", "second"])
    assert (shapes[0] == shapes[1]) == same


@pytest.mark.parametrize(("groups", "is_whole"), [(300, True), (3000, False)])
def test_a_pull_requests_body_fits_and_gives_up_names_before_groups(groups, is_whole):
    child = Child("id", "id", Spec("p", "m", "off", ()), Path())
    items = [Item(child, f"src/módulo_{n}.py", "+a\n" * 50, 50, 0) for n in range(30)]
    causes = [Group("look", f"cause {n} " + "é" * 30, items) for n in range(groups)]
    report = JobReport("id", "job", "Task", "done", "$1", [], False, [], causes, False)
    body = as_markdown(report, str)
    assert len(body.encode()) < GITHUB_LIMIT
    assert (f"cause {groups - 1} " in body) == is_whole != ("does not fit" in body)


def test_a_path_keeps_its_file_name():
    assert end_of_path("src/reports/mod_012.py", 18) == "…/mod_012.py"
    assert end_of_path("src/reports/mod_012.py", 22) == "src/reports/mod_012.py"
    assert end_of_path("Read a/b and then c", 10) == "Read a/b …"
