"""`subagents fix`: items from a command's findings, progress as the check, and rounds."""

import io
import json
import shlex
import sys
from contextlib import nullcontext

import pytest

from subagents.checks.findings.model import Finding, Findings
from subagents.checks.findings.progress import setback_of
from subagents.commands.jobs import progress
from tests.support.default_model import make_default
from tests.support.model_server import ModelServer
from tests.support.repositories import commit, git
from tests.support.scripted_fix import LINT, LINTER, Fixers
from tests.support.scripted_job import checks_run, item, job_arguments, run_in_process


@pytest.fixture
def fixers(place):
    fixers = Fixers()
    with ModelServer(fixers) as server:
        make_default(server, place.home)
        place.write(place.root / "home/.gitconfig", "[user]\nname = Me\nemail = me@localhost\n")
        yield fixers


def project(place, **files):
    commit(place, {"lint": LINTER} | {f"{name}.py": text for name, text in files.items()})


def fix(place, *arguments, code=0):
    return run_in_process(place, "fix", *arguments, code=code)


def results(place):
    (path,) = place.home.glob("sessions/*/*/results.jsonl")
    lines = map(json.loads, path.read_text().splitlines())
    return {line["item"]: line for line in lines}


def fixes_one(file):
    return f"sed -i '0,/^bad/s//good/' {file}"


@pytest.mark.parametrize(
    "job",
    [
        ("fix", LINT),
        ("fix", LINT, "--out", "out.jsonl"),
        ("run", "Fix what lint reports in {item}", "--items", "items"),
    ],
)
def test_the_command_that_attach_suggests_continues_the_job(place, fixers, job):
    project(place, a="bad 1\n", b="bad 2\n")
    place.write("items", "a.py\nb.py\n")
    run_in_process(place, *job, "--limit", "1")

    listed = run_in_process(place, "jobs")
    assert str(place.cwd) in listed and str(place.home) not in listed
    advice = place.run("subagents", "attach").stderr.partition("To go on: subagents ")[2]
    run_in_process(place, *shlex.split(advice))
    assert [(place.cwd / file).read_text() for file in ("a.py", "b.py")] == ["good 1\n", "good 2\n"]


def test_rounds_go_on_until_the_command_passes(place, fixers):
    project(place, a="bad 1\nbad 2\nbad 3\n", b="bad 4\n", c="bad 5\n", d="fine\n")
    # The first answer exposes a finding in d.py, and fixes c.py before its turn.
    first = "sed -i 1,2s/bad/good/ a.py c.py; echo bad 6 > d.py"
    fixers.commands = {"a.py": [first, fixes_one("a.py")]}

    said = fix(place, LINT, "Be kind", "--branch", "clean", "--limit", "1")
    assert "Still to fix: 3 findings in 3 files" in said
    told = fixers.told["a.py"][0]
    assert "Be kind" in told and "a.py:3: misc: bad 3" in told and "bad 4" not in told

    said = fix(place, "-c", "--note", "Use tabs")
    assert said.count(" pass") == 1 and f"{LINT} passed" in said
    assert {file: len(told) for file, told in fixers.told.items()} == {
        "a.py": 2,
        "b.py": 1,
        "d.py": 1,
    }
    assert all("Use tabs" in told[-1] for told in fixers.told.values())
    assert "bad 1" not in fixers.told["a.py"][1] and "bad 3" in fixers.told["a.py"][1]
    assert [line["status"] for line in results(place).values()] == ["done"] * 4
    assert "bad" not in git(place, "show", *(f"clean:{name}.py" for name in "abcd"))
    assert (place.cwd / "b.py").read_text() == "bad 4\n"


def test_what_is_no_progress_never_lands_and_is_listed(place, fixers):
    project(place, a="bad\n", breaks="bad\nbad\n", moves="bad\n", quits="bad\n", slow="bad\n" * 7)
    fixers.commands = {
        "breaks.py": ["echo syntax > breaks.py"],
        "moves.py": ["mv moves.py moved.py; echo > moves.py"],
        "quits.py": [],
        "slow.py": [fixes_one("slow.py")] * 7,
    }
    said = fix(place, LINT, code=1)

    assert "syntax, import or fatal error" in fixers.told["breaks.py"][1]
    assert "no fewer findings in all" in fixers.told["moves.py"][1]
    assert len(fixers.told["quits.py"]) == 1 and len(fixers.told["slow.py"]) == 5
    assert "still reports 6 findings in 4 files, from 12" in said
    assert "6 misc: breaks.py (2), slow.py (2), moves.py (1), 1 more file" in said
    assert (place.cwd / "a.py").read_text() == "good\n"
    assert (place.cwd / "breaks.py").read_text() == "bad\nbad\n"

    fixers.commands = {
        "moves.py": ["rm moved.py; echo good > moves.py"],
        "breaks.py": ["echo good > breaks.py"],
    }
    fix(place, "-c")
    assert all(line["merged"] for line in results(place).values())


def test_a_rejected_file_gets_no_more_rounds(place, fixers):
    project(place, a="bad\n", b="bad\n")
    fix(place, LINT)
    run_in_process(place, "undo", "a.py")

    said = fix(place, "-c", code=1)
    assert "Rejected 1" in said and "still reports 1 finding in 1 file" in said
    assert len(fixers.told["a.py"]) == 1 and (place.cwd / "a.py").read_text() == "bad\n"


def test_the_queue_judges_progress_where_a_quicker_check_cannot(place, fixers):
    project(place, a="syntax\nbad\n", b="bad\n", c="bad\n", d="bad\n")
    fixers.commands = {
        "a.py": ["sed -i 1d a.py", fixes_one("a.py")],
        "b.py": ["echo more >> b.py", fixes_one("b.py")],
        "c.py": ["echo fails > c.py", "echo good > c.py"],
    }
    fix(place, LINT, "--check", "true", "--merge-check", "! grep -H fails *.py")

    assert "no fewer findings in its file: b.py had 1 and has 1" in fixers.told["b.py"][1]
    assert "c.py:fails" in fixers.told["c.py"][1]
    assert len(fixers.told["d.py"]) == 1
    assert (place.cwd / "c.py").read_text() == "good\n"


def test_what_has_landed_is_delivered_whatever_its_child_does_in_a_later_round(place, fixers):
    project(place, held="bad\nbad\n", refused="bad\nbad\n", failed="bad\nbad\n")
    later = {
        "held.py": ["sed -i 's/^bad/x = 1  # type: ignore/' held.py", ":"],
        "refused.py": ["sed -i s/^bad/fails/ refused.py", ":", ":", ":"],
        "failed.py": ["echo junk >> failed.py"],
    }
    fixers.commands = {file: [fixes_one(file), *commands] for file, commands in later.items()}
    fix(place, LINT, "--merge-check", "! grep fails *.py", code=1)
    assert [(place.cwd / file).read_text() for file in later] == ["good\nbad\n"] * 3
    assert results(place)["held.py"]["held"]


def test_the_exit_code_is_about_the_users_files_and_not_the_tip(place, fixers):
    class EditsMeanwhile(list):
        def pop(self, index):
            place.write("mine.py", "first\nbad\nlast\n")
            return super().pop(index)

    project(place, a="bad\n")
    fixers.commands = {"a.py": EditsMeanwhile([fixes_one("a.py")])}
    said = fix(place, LINT, code=1)
    assert (place.cwd / "a.py").read_text() == "good\n"
    assert "1 misc: mine.py (1)" in said and "Add -c" in said

    fix(place, "-c")
    assert (place.cwd / "mine.py").read_text() == "first\ngood\nlast\n"


def test_a_fix_escalates_stops_at_its_cap_and_counts_findings_in_its_bar(
    place, fixers, monkeypatch
):
    project(place, a="bad\n", b="bad\n")
    said = fix(place, LINT, "--max-cost", "0.0001", code=1)
    assert "higher --max-cost" in said and "Another round" not in said
    assert not fixers.told

    views = []
    monkeypatch.setattr(
        progress, "live_view", lambda host, view: views.append(view) or nullcontext()
    )
    monkeypatch.setattr(io, "TextIOWrapper", Terminal)
    models = json.loads((place.home / "models.json").read_text())
    listed = models["providers"]["local"]["models"]
    listed.append(listed[0] | {"id": "strong"})
    place.write(place.home / "models.json", models)
    # The first model fails three times. The second fixes both files, and b.py's child neither.
    fixers.commands = {"a.py": [":", ":", ":", "sed -i s/bad/good/ a.py b.py"], "b.py": []}
    fix(place, "-c", "--max-cost", "5", "--escalate", "local/strong")

    assert "Another agent tried" in fixers.told["a.py"][3] and "a.py:1" in fixers.told["a.py"][3]
    assert [line["status"] for line in results(place).values()] == ["done", "done"]
    assert "0 of 2 findings left" in str(*views[0]().columns[1].cells)


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


def test_a_failing_test_is_fixed_at_its_cause_and_not_in_its_own_file(place, fixers):
    tests = "from lib import *\ndef test_1(): assert {0} > 0\ndef test_2(): assert {0} > 1\n"
    files = {f"test_{name}.py": tests.format(name) for name in "ab"}
    commit(place, files | {"lib.py": "a = 0\n\n\nb = 0\n", ".gitignore": "__pycache__\n"})
    # The second makes real progress with one test, and weakens the other.
    weaken = "sed -i 's/b = 0/b = 1/' lib.py; sed -i 's/> 1/> 0/' test_b.py"
    fixers.commands = {"test_a.py": ["sed -i 's/a = 0/a = 2/' lib.py"], "test_b.py": [weaken, ":"]}
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -B -m pytest -q"
    said = fix(place, command, code=1)

    assert "code under test" in fixers.told["test_a.py"][0]
    assert results(place)["test_a.py"]["merged"] and results(place)["test_b.py"]["held"]
    assert "2 failing tests: test_b.py (2)" in said


def test_a_job_that_cannot_help_makes_no_request(place, fixers):
    project(place, a="good\n")
    assert "nothing to fix" in fix(place, LINT)
    assert "No item is left" in fix(place, LINT, "--dry-run")
    said = fix(place, "echo out of $((6 * 7)) cheeses; false", code=2)
    assert "out of 42 cheeses" in said and "no finding" in said
    assert "not on the PATH" in fix(place, "mypyy src", code=2)
    assert "{item}" in fix(place, "mypy {item}", code=2)
    assert "needs CMD" in fix(place, "-c", code=2)
    place.write("a.py", "bad\n")
    assert "Commit them" in fix(place, LINT, "--branch", "clean", code=2)
    assert not fixers.told


def test_a_dry_run_shows_the_job_and_leaves_nothing(place, fixers):
    project(place, a="bad 1\n", b="bad 2\n")
    said = fix(place, LINT, "--dry-run", "--merge-check", "true", "--branch", "x", "--max-cost", 3)
    for part in ("2 items: a.py, b.py", "a.py:1: misc: bad 1", "`true` passes", "Cap: $3"):
        assert part in said
    assert checks_run(place) == [LINT, "true"]

    said = run_in_process(place, *job_arguments(place, [item("one", "make it")]), "--dry-run")
    assert "1 item: one" in said and "First: make it" in said
    assert not fixers.told and not (place.root / "out.jsonl").exists()
    assert not git(place, "branch", "--list", "x") and not list(
        place.home.glob("sessions/*/*.jsonl")
    )


def test_the_demo_lands_only_honest_work_and_leaves_nothing(place):
    said = run_in_process(place, "fix", "--demo")
    assert "`sh test.sh` failed" in said
    assert "Another round" in said and "sh lint.sh passed" in said
    assert said.count("Fix what `sh lint.sh` reports in report.py") == 2
    assert not list(place.cwd.iterdir()) and not list(place.home.glob("sessions/*"))


def findings(text, **how):
    """Each word is a finding: its file's letter, a message, and `!` if it is fatal."""
    items = [Finding(word[0], 1, "rule", word[1:], fatal="!" in word) for word in text.split()]
    return Findings(items, **how)


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (findings("a1 a2 a3 b1"), findings("a9 b1 b9"), None),
        (findings("a1 b1 b2"), findings("a1"), "in its file"),
        (findings("a1 b1"), findings("b1 b2"), "in all"),
        (findings("a1 a2 b1"), findings("a!"), "syntax"),
        (findings("a1 a2 b1"), findings("b!"), "syntax"),
        (findings("a1 a2 b1"), findings("b1", complete=False), "crashes"),
        (findings("a!", complete=False), findings("", complete=False), "crashes"),
        (findings("a!", complete=False), findings("a1 a2 b1"), None),
        (findings("a!", complete=False), findings("b!", complete=False), None),
        (findings("a!", complete=False), findings("a!2", complete=False), "syntax"),
        (findings("a1 b1", capped=True), findings("b1 c1", capped=True), None),
        (findings("b1"), findings("b1"), None),
        (findings("b1 b2"), findings("a1"), "in its file"),
    ],
)
def test_what_counts_as_progress_in_a_file(before, after, reason):
    setback = setback_of(before, after, ["a"], ["a"])
    assert reason in setback.reason if reason else setback is None


def test_work_that_keeps_the_command_from_running_on_the_tip_blocks_no_other(place, fixers):
    # The command rewrites a file only once both `a.py` and `b.py` are fixed.
    rewriting = "grep -q bad a.py b.py || echo more >> lock\n"
    files = {f"{name}.py": "bad\n" for name in "abc"}
    commit(place, files | {"lint": rewriting + LINTER, "lock": ""})
    run_in_process(place, "fix", LINT, "--check", "! grep bad {item}", "--max-active", 1, code=1)
    assert [(place.cwd / name).read_text() for name in files] == ["good\n", "bad\n", "good\n"]
