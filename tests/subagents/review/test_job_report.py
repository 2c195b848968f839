"""A job's report in each of its forms, and what a review does with the job."""

import json
import os
import re
import subprocess
import sys
from contextlib import chdir
from html.parser import HTMLParser
from unittest.mock import patch

import anyio
import pytest
from markdown_it import MarkdownIt
from textual.events import Key

from integration.benchmarks.tui import on_terminal
from subagents.cli import build_parser
from subagents.commands import host_for_folder
from subagents.commands.children.reviewing import Review
from subagents.commands.reporting import find_job
from subagents.review.building import build_report
from subagents.run.team import team_of
from tests.support.default_model import make_default
from tests.support.model_server import ModelServer, Reply
from tests.support.repositories import commit, git, isolated, sh
from tests.support.scripted_fix import LINT, LINTER, Fixers
from tests.support.scripted_job import item, job_arguments, name_in, run_in_process, run_own_command
from tests.support.scripts import Cast, child

HOSTILE = "<img src=x onerror=go()> @someone fixes #1 ``` [a](http://localhost/) \x07"
CHECK = "if test -e broken; then cat broken; false; fi"


@pytest.fixture
def project(place):
    with ModelServer(run_own_command) as server:
        make_default(server, place.home)
        files = {f"src/mod_{n}.py": f"log.warn(name_{n})\n" for n in range(20)}
        commit(place, files | {"src/types.py": ""}, "-b", "main")
        place.write(place.root / "home/.gitconfig", "[user]\nname = Me\nemail = me@localhost\n")
        yield place
        server.requests.clear()


def renaming(number, more="true", again="true"):
    path = f"src/mod_{number}.py"
    return item(path, f"sed -i s/warn/warning/ {path}; {more}", again)


def failing(number, output):
    return item(f"src/mod_{number}.py", f"printf '%s\\n' '{output}' > broken")


def run(place, items, *flags, code=0):
    return run_in_process(place, *job_arguments(place, items), *flags, code=code)


def report_of(place):
    report = json.loads(run_in_process(place, "report", "--format", "json"))
    groups = {
        (group["section"], group["title"]): [each["item"] for each in group["items"]]
        for group in report["groups"]
    }
    return report, groups


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names = set()
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)


def test_a_report_leads_with_what_needs_a_person_in_every_form(project):
    project.write(project.home / "settings.json", project_settings(project))
    items = [renaming(n) for n in range(4)]
    items.append(renaming(4, "seq 60 >> src/mod_4.py"))
    items.append(renaming(5, "echo 'A = 1' > src/types.py"))
    items.append(renaming(6, "echo 'x = 1  # noqa' >> src/mod_6.py"))
    items += [failing(n, f"ImportError: legacy in src/mod_{n}.py") for n in range(7, 17)]
    items.append(failing(17, f"Error: {HOSTILE}"))
    flags = ("--check", CHECK, "--merge-check", "true", "--branch", "typing", "--max-cost", 30)
    said = run(project, items, *flags, code=1)

    text = run_in_process(project, "report", "src/mod_3.py")
    assert text in said and "\x07" not in said
    assert "Merged 6 of 18 items onto the branch typing. 7 files changed.\n" in said
    assert "6 of 18 landed on branch typing" in text and " of $30.00" in text
    assert "true passed" in text and "4 other items made the same edit." in text
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 80
    groups = report_of(project)[1]
    assert [(*key, len(names)) for key, names in groups.items()] == [
        ("held", "adds markers that silence a checker", 1),
        ("look", "61 lines, where most changed 1", 1),
        ("look", "also changed src/types.py", 1),
        ("failed", "ImportError: legacy in {item}", 10),
        ("failed", "Error: " + HOSTILE.replace("\x07", "␇"), 1),
        ("changed", "the same edit: + log.warning(name_0)", 4),
    ]

    markdown = run_in_process(project, "report", "--format", "markdown")
    rendered = MarkdownIt().render(markdown)
    assert "+log.warning(name_0)" in markdown and "@someone" in markdown
    assert not Tags(rendered).names & {"img", "a"}
    page = run_in_process(project, "report", "--format", "html")
    assert "+log.warning(name_3)" in page and not Tags(page).names & {"img", "a", "script"}

    session = next(project.home.glob("sessions/*/*.jsonl"))
    project.run("coordinator", "--export", session, project.root / "job.html").check_returncode()
    export = (project.root / "job.html").read_text()
    assert page[page.index('<section id="report">') : page.index("</body>")] in export
    assert export.index("6 of 18 landed") < export.index("<table")
    assert ">src/mod_3.py</a>" in export
    assert text in run_in_process(project, "attach", code=1)
    assert "partly done" in run_in_process(project, "jobs")


def project_settings(place):
    """Its settings, with no second attempt after a failed check."""
    settings = json.loads((place.home / "settings.json").read_text())
    return settings | {"subagents": settings.get("subagents", {}) | {"checkRetries": 0}}


def test_failures_of_pytest_are_grouped_by_their_error_lines(project):
    project.write(project.home / "settings.json", project_settings(project))
    sources = {
        "import legacy_log": "ModuleNotFoundError: No module named 'legacy_log'",
        "def test_a():\n    raise KeyError('long key ' * 9)": f"KeyError: {'long key ' * 9!r}",
    }
    items = []
    for number, source in enumerate(sources):
        folder = project.write(project.root / f"t{number}/test_a.py", source).parent
        command = [sys.executable, "-m", "pytest"]
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        output = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout
        project.write(f"output{number}", output)
        items.append(item(f"i{number}", f"cp output{number} broken"))
    run(project, items, "--check", CHECK, "--merge", code=1)
    assert list(report_of(project)[1]) == [("failed", line) for line in sources.values()]


@pytest.mark.parametrize("target", [["--merge"], ["--branch", "b"]])
def test_an_undone_item_stays_out_until_it_is_merged_by_name(project, target):
    run(project, [renaming(0), renaming(1)], *target, "--merge-check", "true")
    assert "stays out" in run_in_process(project, "undo", "src/mod_0.py")
    report = report_of(project)[0]
    assert report["needsCheck"] and not report["checks"]

    said = run_in_process(project, "run", "-c")
    assert "1 of 2 " in said and "Rejected 1" in said and "true passed" in said
    assert "Rejected earlier" in run_in_process(project, "merge", report["id"])
    assert report_of(project)[0]["progress"].startswith("1 of 2 ")
    run_in_process(project, "merge", "src/mod_0.py")
    assert report_of(project)[0]["progress"].startswith("2 of 2 ")


def test_an_error_of_the_account_is_told_once(project):
    with ModelServer(lambda request: Reply(status=401, error="Bad key")) as server:
        make_default(server, project.home)
        said = run(project, [renaming(n) for n in range(4)], "--merge", "--max-active", 1, code=1)
    assert " ".join(said.split()).count("Bad key") == 1, said
    assert "stopped early" in said


def test_a_hooks_refusals_are_grouped_by_their_error_lines(project):
    project.write(project.home / "settings.json", project_settings(project))
    project.write(".git/hooks/pre-commit", f"#!/bin/sh\n{CHECK}\n").chmod(0o755)
    run(
        project,
        [failing(0, "Error: tabs"), failing(1, "Error: no licence")],
        "--branch",
        "b",
        code=1,
    )
    assert sorted(report_of(project)[1]) == [
        ("failed", "The pre-commit hook failed: exit code 1. Error: no licence"),
        ("failed", "The pre-commit hook failed: exit code 1. Error: tabs"),
    ]


async def test_work_that_builds_on_rejected_work_stays_out_and_the_report_says_why(place):
    commit(place, {"f": "0\n"})
    async with place.session(Cast(a=[sh("touch a")], b=[sh("touch b")])) as session:
        await isolated(session, "a")
        await isolated(session, "b", after=["a"])
        team, first = team_of(session), child(session, "a")
        await team.merger.reject(first, [first])
        result = await session.call_tool("subagent", {"action": "merge", "id": "b"})
        report = await build_report(team.host, team.roster, team.ledger, team.roster.started)
    assert "which was rejected" in str(result) and not git(place, "status", "--porcelain")
    assert [group.title for group in report.groups_in("not_merged")] == ["builds on rejected work"]


def test_the_review_is_drawn_on_the_terminal_when_stderr_goes_to_a_file(project):
    run(project, [renaming(0)], "--merge")
    log = project.root / "log"
    with log.open("w") as file, on_terminal(project, "subagents", "review", stderr=file) as screen:
        screen.until("1 of 1 merged")
        assert log.read_text() == ""


def on_screen(place, act):
    """Open `subagents review`, and return its exit code after `act` has used it."""

    async def main():
        args = build_parser()[0].parse_args(["review"])
        async with host_for_folder(args) as host, anyio.create_task_group() as tasks:
            review = Review(host, args, find_job(host, args))

            async def press(keys, then):
                for key in keys.split():
                    review.app.simulate_key(key) if len(key) > 1 else type_key(review.app, key)
                    await anyio.sleep(0.05)
                await until_shown(review.app, then)

            async def use():
                await act(press)
                type_key(review.app, "q")

            tasks.start_soon(use)
            return await review.run(size=(80, 24))

    with patch.object(os, "environ", place.env), chdir(place.cwd):
        return anyio.run(main)


def type_key(app, character):
    app.post_message(Key(character, character))


async def until_shown(app, text):
    shown = ""
    with anyio.move_on_after(30):
        while text not in shown:
            await anyio.sleep(0.02)
            if app.is_running and len(app.screen_stack) > 1:
                shown = "\n".join(strip.text for strip in app.screen._compositor.render_strips())
    if text not in shown:
        app.exit()
    assert text in shown, shown


def test_a_review_accepts_retries_and_rejects_and_then_checks_what_is_left(project, capfd):
    project.write(project.home / "settings.json", project_settings(project))
    items = [renaming(0), renaming(1), renaming(2, "echo 'x  # noqa' >> src/mod_2.py")]
    items.append(item("src/mod_3.py", "echo Error: no > broken", "mv broken src/mod_3.py"))
    # Once the third has landed, it passes only with the first.
    check = "! grep -q noqa src/mod_2.py || grep -q warning src/mod_0.py || ! echo Error: mod_0"
    run(project, items, "--check", CHECK, "--merge-check", check, "--branch", "b", code=1)

    async def act(press):
        await press("", "+x  # noqa")
        await press("a", "Accept src/mod_2.py?")
        await press("y", "3 of 4 landed")
        await press("g", "r retry")
        await press("r", "Retry src/mod_3.py")
        await press("o k enter", "Retried 1: 1 done")
        await press("", "a accept")
        await press("g", "Not merged 1")
        await press("j enter j", "-log.warn(name_0)")
        await press("x", "Reject src/mod_0.py?")
        await press("y", "c check")
        await press("?", "keep it out")
        await press("q", "Rejected src/mod_0.py")

    assert on_screen(project, act) == 1
    assert "FAILS: Error: mod_0" in " ".join(capfd.readouterr().err.split())
    assert git(project, "diff", "--name-only", "main", "b").split() == [
        "src/mod_1.py",
        "src/mod_2.py",
    ]
    results = map(json.loads, (project.root / "out.jsonl").read_text().splitlines())
    assert [line["merged"] for line in results] == [False, True, True, False]
    assert "needs a terminal" in run_in_process(project, "review", code=2)


def test_vetoes_are_grouped_by_the_reviewers_reason(project):
    answers = {
        "0": "I read it.\nsrc/mod_0.py has no test.\nVETO",
        "1": "I read it.\nsrc/mod_1.py has no test.\n\n**VETO**",
        "2": "VETO: It drops a log line.",
    }

    def answer(request):
        found = re.search(r"\+log\.warning\(name_(\d)", request.prompts[0])
        return answers[found[1]] if found else run_own_command(request)

    with ModelServer(answer) as server:
        make_default(server, project.home)
        settings = project_settings(project)
        project.write(project.home / "settings.json", settings)
        flags = ("--merge", "--review", settings["defaultModel"])
        run(project, [renaming(n) for n in range(3)], *flags, code=1)
    assert {title: len(names) for (_, title), names in report_of(project)[1].items()} == {
        "The review vetoed the change: I read it. {item} has no test.": 2,
        "The review vetoed the change: It drops a log line.": 1,
    }


@pytest.mark.parametrize(
    ("target", "obstacle", "reason", "cure"),
    [
        ("--merge", "switch -c other", "began on the branch main", "switch main"),
        ("--branch=b", "switch b", "The branch b is checked out", "switch main"),
        ("--branch=b", "config commit.gpgSign true", "sign commits", "config commit.gpgSign false"),
    ],
)
def test_undelivered_work_has_a_reason_and_a_command(project, target, obstacle, reason, cure):
    git(project, "config", "gpg.program", "false")

    def answer(request):
        if name_in(request) == "src/mod_1.py" and request.last.role != "tool":
            git(project, *obstacle.split())
        return run_own_command(request)

    with ModelServer(answer) as server:
        make_default(server, project.home)
        run(project, [renaming(0), renaming(1)], target, "--limit", 1)
        notes = report_of(project)[0]["notes"]
        if target == "--merge":
            assert "has not finished" in notes[0] and notes[1].endswith(": subagents run -c")
        run_in_process(project, "run", "-c", code=1)

    why, how = report_of(project)[0]["notes"]
    assert reason in why
    git(project, *cure.split())
    run_in_process(project, *how.removeprefix("Then run: subagents ").split())
    report = report_of(project)[0]
    assert report["progress"].startswith("2 of 2 ") and not report["notes"]


@pytest.fixture
def fixers(place):
    fixers = Fixers()
    with ModelServer(fixers) as server:
        make_default(server, place.home)
        place.write(place.home / "settings.json", project_settings(place))
        commit(place, {"lint": LINTER, "a.py": "bad 1\nbad 2\n"}, "-b", "main")
        yield fixers


@pytest.mark.parametrize("later_rounds", [[], ["echo syntax >> a.py"]])
def test_what_a_failed_item_landed_earlier_is_shown_and_can_be_rejected(
    place, fixers, later_rounds
):
    fixers.commands = {"a.py": ["sed -i 1s/bad/good/ a.py", *later_rounds]}
    run_in_process(place, "fix", LINT, code=1)
    assert (place.cwd / "a.py").read_text() == "good 1\nbad 2\n"
    assert f"{LINT} still fails, with 1 finding, down from 2" in run_in_process(place, "report")
    markdown = run_in_process(place, "report", "--format", "markdown")
    assert "## Failed: 1" in markdown and "+good 1" in markdown and "+syntax" not in markdown

    async def act(press):
        await press("", "x reject")
        await press("x", "Reject a.py?")
        await press("y", "Rejected a.py")
        await press("", "r retry")  # the step has ended

    on_screen(place, act)
    assert (place.cwd / "a.py").read_text() == "bad 1\nbad 2\n"
    markdown = run_in_process(place, "report", "--format", "markdown")
    assert "## Rejected: 1" in markdown and "## Failed" not in markdown


def test_an_undelivered_fix_says_where_its_command_passes_and_where_not(place, fixers):
    place.write("b.py", "bad third line\n")
    run_in_process(place, "fix", LINT, "--limit", 1)
    (place.cwd / ".git/rebase-merge").mkdir()

    said = " ".join(run_in_process(place, "fix", "-c", code=1).split())
    assert f"{LINT} passed with the undelivered work" in said
    assert "Not delivered: a rebase is under way" in said
    assert f"Without the undelivered work: `{LINT}` still reports" in said
