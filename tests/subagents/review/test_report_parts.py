"""The parts of a report that need no job."""

import difflib
import re
from pathlib import Path

import pytest

from coordinator.text import end_of_path
from subagents.reports.causes import by_cause
from subagents.review.edits import parse_diff, shapes_of
from subagents.review.markdown import GITHUB_LIMIT, as_markdown
from subagents.review.model import Group, Item, JobReport
from subagents.review.text import routine_line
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


def a_child():
    return Child("id", "id", Spec("p", "m", "off", ()), Path())


def report_with(*groups, task="Task"):
    return JobReport("id", "job", task, "done", "$1", [], False, [], list(groups), False)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("No module named 'boto3'", "No module named 'urllib3'", False),
        ("expected int32", "expected float64", False),
        ("'utf-8' cannot decode", "'cp1252' cannot decode", False),
        ("test_v1_login failed", "test_v2_logout failed", False),
        ("F401 here", "E501 here", False),
        ("HTTP 429", "HTTP 500", False),
        ("took 12.5s for 1,024 bytes", "took 3.25s for 20,480 bytes", True),
        ("at 0x7f3a9c in a3f09c1b-2", "at 0x7f11d0 in 9be01c44-17", True),
        ("in abcdefa1-2 of deadbee7", "in 9be01c44-17 of a3f09c1b", True),
        ("request req_011CSHoEeqs5C35K2UUqR7Fy", "request req_9xZk2LmQ81", True),
    ],
)
def test_causes_are_the_same_only_if_they_differ_in_ids_sizes_or_times(first, second, same):
    assert (len(by_cause([(a_child(), first), (a_child(), second)])) == 1) == same


def test_markdown_has_no_fence_that_is_too_long_for_github():
    """It ends no code span of over 80 backticks, and 255 of them end any block."""
    text = "`" * 300 + " ![a](http://localhost/)"
    group = Group("look", text, [Item(a_child(), text, f" {'`' * 300}\n+{text}\n", 1, 0)])
    body = as_markdown(report_with(group, task=text), str)
    assert body.count("![a]") == 4 and max(map(len, re.findall("`+", body))) <= 80


def test_the_items_that_need_nobody_are_counted_in_a_sentence():
    item = Item(a_child(), "a.py", "", 0, 0)
    report = report_with(Group("failed", "no", [item]), Group("changed", "an edit", [item]))
    assert routine_line(report) == "1 other item made changes."


@pytest.mark.parametrize(("groups", "is_whole"), [(300, True), (3000, False)])
def test_a_pull_requests_body_fits_and_gives_up_names_before_groups(groups, is_whole):
    child = a_child()
    items = [Item(child, f"src/módulo_{n}.py", "+a\n" * 50, 50, 0) for n in range(30)]
    causes = [Group("look", f"cause {n} " + "é" * 30, items) for n in range(groups)]
    body = as_markdown(report_with(*causes), str)
    assert len(body.encode()) < GITHUB_LIMIT
    assert (f"cause {groups - 1} " in body) == is_whole != ("does not fit" in body)


def test_a_path_keeps_its_file_name():
    assert end_of_path("src/reports/mod_012.py", 18) == "…/mod_012.py"
    assert end_of_path("src/reports/mod_012.py", 22) == "src/reports/mod_012.py"
    assert end_of_path("Read a/b and then c", 10) == "Read a/b …"
