"""Runs the examples in the docs, as they stand there."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.default_model import make_default
from tests.support.model_server import ModelServer, Reply
from tests.support.place import need_program
from tests.support.repositories import commit, git

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language, heading=""):
    text = (DOCS / page).read_text()
    section = text.split(f"## {heading}\n")[1].split("\n## ")[0] if heading else text
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def script(request):
    task = request.prompts[0]
    if task.startswith("Port ") and not request.results:
        edit = {"oldText": "import unittest", "newText": "import pytest"}
        path = re.match(r"Port (.*) from", task)[1]
        return Reply(calls=[("edit", {"path": path, "edits": [edit]})])
    if task.startswith("Fix src/") and not request.results:
        return Reply(calls=[("bash", {"command": f"echo '# Fixed' >> {task[4:12]}"})])
    if task.startswith("Make the tests pass") and not request.results:
        ways = {"smallest": "a = 2", "rewrite": "a = sum([1, 1])", "standard": "a=3"}
        text = next(text for word, text in ways.items() if word in task)
        return Reply(calls=[("bash", {"command": f"echo '{text}' > src/a.py"})])
    if '"severity"' in task:
        return json.dumps([{"line": 1, "severity": "high", "problem": "It divides by zero"}])
    if '"risky"' in task:
        return json.dumps({"risky": True})
    return f"Answer to: {request.prompts[-1]}"


@pytest.fixture
def server(place):
    with ModelServer(script) as server:
        make_default(server, place.home)
        commit(place, {"src/a.py": "a = 1\n", "src/b.py": "b = 1\n"}, "-b", "main")
        yield server


def shell(place, page, heading=""):
    command = ["bash", "-euo", "pipefail", "-c", "\n".join(blocks(page, "sh", heading))]
    done = subprocess.run(
        command, cwd=place.cwd, env=place.env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done


PRINTED = [
    (["src/a.py True", "src/b.py True"], 4),
    (["Answer to: Find where", "Answer to: Which of those places are tested? $0.0"], 4),
    (["src/a.py done Answer to: Summarise src/a.py", "src/b.py done"], 2),
    (["Answer to: What does this project do?\n done"], 2),
]


@pytest.mark.parametrize("number", range(len(blocks("python.md", "python"))))
def test_each_python_example_runs_twice(place, server, monkeypatch, capsys, number):
    monkeypatch.setattr(os, "environ", place.env)
    monkeypatch.chdir(place.cwd)
    texts, requests = PRINTED[number]
    for _ in range(2):
        exec(blocks("python.md", "python")[number], {"__name__": "__main__"})
        printed = capsys.readouterr().out
        assert all(text in printed for text in texts), printed
    assert len(server.requests) == requests


def test_the_batch_commands(place, server):
    shell(place, "batches.md", "From a shell")
    shell(place, "batches.md", "Finishing a job")
    results = list(map(json.loads, (place.cwd / "summaries.jsonl").read_text().splitlines()))
    assert [result["item"] for result in results] == ["src/a.py", "src/b.py"]
    assert list(results[0]) == list(json.loads(blocks("batches.md", "json")[0]))
    assert len(server.requests) == 2


def test_records_from_a_table_and_from_results(place, server):
    shell(place, "batches.md", "Items")
    asked = sorted({request.prompts[0] for request in server.requests})
    assert asked[0].startswith("Fix src/a.py: Answer to: Review src/a.py for Ana")
    assert len(asked) == 4


def test_the_parallel_review(place, server):
    need_program("jq")
    git(place, "switch", "-qc", "feature")
    (place.cwd / "src/b.py").unlink()
    commit(place, {"src/a.py": "a = 1 / 0\n", "src/né w.py": "1 / 0\n"})
    assert shell(place, "guides/review.md", "Comments as data").stdout.splitlines() == [
        "src/a.py:1: high: It divides by zero",
        "src/né w.py:1: high: It divides by zero",
    ]
    assert not any("edit" in request.tools for request in server.requests)


def test_the_bulk_migration_and_its_undo(place, server):
    need_program("jq")
    names = ["tests/test_a.py", "tests/test_é b.py"]
    old = "import unittest\ndef test_it(): pass\n"
    commit(place, dict.fromkeys(names, old) | {".gitignore": "__pycache__\n"})
    place.write(names[0], f"{old}# not committed\n")
    place.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    done = shell(place, "guides/migration.md")
    assert "2 files changed" in done.stdout and "+import pytest" in done.stdout
    texts = [(place.cwd / name).read_text() for name in names]
    new = old.replace("unittest", "pytest")
    assert texts == [f"{new}# not committed\n", new]
    assert git(place, "diff", "--cached") == ""
    undo = re.search(r"To undo it: (.*)", done.stderr)[1]
    subprocess.run(undo, shell=True, env=place.env, cwd=place.cwd, check=True)
    assert (place.cwd / names[0]).read_text() == f"{old}# not committed\n"


def test_best_of_n(place, server):
    need_program("jq")
    test = "def test_it():\n    exec(open('src/a.py').read() + 'assert a == 2')\n"
    commit(place, {"tests/test_a.py": test, ".gitignore": "__pycache__\n"})
    place.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    assert shell(place, "batches.md", "Best of N").stdout.count("Discarded") == 2
    assert (place.cwd / "src/a.py").read_text() == "a = 2\n"
