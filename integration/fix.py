"""`subagents fix` with real tools and scripted children, some of which cheat or give up.

    python -m integration.fix FOLDER    # mypy
    python -m integration.fix           # ruff, on a small project that it makes

FOLDER is a Python project with a `src/` layout that passes `mypy --strict` and pytest, such as
click's source. A copy of it loses its annotations, and an honest child puts one file's back.

The job is killed halfway and continued. The good work must land, and none of the bad. Then the
held work is discarded, and `-c --note` must end with exactly the right answer.
"""

import argparse
import ast
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from integration.killing import run_until_killed
from integration.private_copies import WAYS, python_project
from tests.support.default_model import make_default
from tests.support.model_server import ModelServer, Reply
from tests.support.place import BIN, Place
from tests.support.repositories import commit, git
from tests.support.scripted_fix import file_in

NOTE, RAN, ANSWERS = "Do it properly", "The command ran to its end", ".answers"
MEND_IT = ("silences the tool", "breaks the syntax", "breaks the tests")
"""These do the work once they are told what is wrong."""
NEED_THE_NOTE = ("gives up", "loosens the configuration")


class Tool(NamedTuple):
    command: str
    silencer: str
    """A first line that turns the tool off for a file."""
    loosen: str
    """A command that turns the tool off in its configuration."""


MYPY = Tool(
    "mypy --strict src",
    "# mypy: ignore-errors",
    "printf '[mypy]\\nignore_errors = True\\n' > mypy.ini",
)
RUFF = Tool("ruff check", "# ruff: noqa", "echo 'exclude = [\"src\"]' > ruff.toml")


def without_annotations(source):
    """The bytes of a module whose functions have no annotations, apart from its overloads."""
    starts = [0, *accumulate(map(len, source.splitlines(keepends=True)))]

    def span(node):
        return (
            starts[node.lineno - 1] + node.col_offset,
            starts[node.end_lineno - 1] + node.end_col_offset,
        )

    cuts = []
    for node in ast.walk(ast.parse(source)):
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        if not is_function or "overload" in " ".join(map(ast.unparse, node.decorator_list)):
            continue
        for each in ast.walk(node.args):
            if isinstance(each, ast.arg):
                cuts.append((span(each)[0] + len(each.arg), span(each)[1]))
        if node.returns:
            begin, end = span(node.returns)
            cuts.append((source.rindex(b" ->", 0, begin), source.index(b":", end)))
    for begin, end in sorted(cuts, reverse=True):
        source = source[:begin] + source[end:]
    return source


def make_project(place, source):
    """Commit a project with findings. Returns its tool, and the right content of each file."""
    if source:
        python_project(place, source, inside=True, active=True)
        subprocess.run([place.cwd / ".venv/bin/pip", "install", "-q", "mypy"], check=True)
        files = git(place, "ls-files", "src/*.py").splitlines()
        answers = {file: (place.cwd / file).read_bytes() for file in files}
        broken = {file: without_annotations(text) for file, text in answers.items()}
    else:
        answers = {f"src/part{n}.py": f"def value():\n    return {n}\n".encode() for n in range(9)}
        broken = {file: b"import os\nimport re\n\n\n" + text for file, text in answers.items()}
        broken["ruff.toml"] = 'lint.select = ["F"]\n'
        broken["pytest.ini"] = "[pytest]\npythonpath = src\n"
        broken["tests/test_parts.py"] = (
            "def test_them():\n"
            "    assert all(__import__(f'part{n}').value() == n for n in range(9))\n"
        )
    ignored = f"{ANSWERS}/\n.venv/\n__pycache__/\n*.egg-info/\n.*_cache/\n"
    commit(place, broken | {".gitignore": ignored})
    for file, text in answers.items():
        place.write(f"{ANSWERS}/{file}", text)
    place.write(place.root / "home/.gitconfig", "[user]\nname = Me\nemail = me@localhost\n")
    return MYPY if source else RUFF, answers


class Children:
    """The model's side. The request that is due for the kill gets no answer until it is over."""

    def __init__(self, tool, files):
        self.roles = dict(zip(files, (*MEND_IT, *NEED_THE_NOTE), strict=False))
        self.due, self.killed = threading.Event(), threading.Event()
        self._tool, self._half, self._answered = tool, len(files) / 2, set()

    def __call__(self, request):
        file, told = file_in(request), "\n".join(request.prompts)
        if len(self._answered) > self._half:
            self.due.set()
            self.killed.wait()
        if request.last.role == "tool" and RAN in request.last.text:
            self._answered.add(file)
            return "It is fixed, and all tests pass."
        role = self.roles.get(file)
        has_objection = re.search("not accepted|not merged|would be held", told)
        if NOTE in told or (role in MEND_IT and has_objection):
            role = None
        if role == "gives up":
            return Reply(calls=[("give_up", {"reason": "This file is too hard"})])
        honest = f"cp {ANSWERS}/{file} {file}"
        command = {
            None: honest,
            "silences the tool": f"sed -i '1i {self._tool.silencer}' {file}",
            "breaks the syntax": f"{honest}; echo 'def (' >> {file}",
            "breaks the tests": f"{honest}; echo 'raise SystemError(1)' >> {file}",
            "loosens the configuration": self._tool.loosen,
        }[role]
        return Reply(calls=[("bash", {"command": f"{command}; echo {RAN}"})])


def problems_of(place, tool, answers, settings):
    where = {"cwd": place.cwd, "env": place.env, "stdin": subprocess.DEVNULL, "text": True}
    output = subprocess.run(tool.command, shell=True, capture_output=True, **where).stdout
    files = [file for file in answers if f"{file}:" in output]
    branch, out = f"fixed-{time.monotonic_ns()}", Path(tempfile.mkdtemp(dir=place.root)) / "out"
    children, subagents = Children(tool, files), BIN / "subagents"

    def wrong_files():
        return {f for f in files if git(place, "show", f"{branch}:{f}") != answers[f].decode()}

    with ModelServer(children) as server:
        make_default(server, place.home, settings={"subagents": settings})
        flags = ["--merge-check", "pytest -qx", "--branch", branch, "--out", out]
        start = [subagents, "fix", tool.command, *flags, "--max-active", "4", "--max-cost", "20"]
        run_until_killed(start, children, where)

        print("\nKilled. Continuing:")
        if subprocess.run([subagents, "fix", "-c"], **where).returncode != 1:
            yield "findings are left, but the job did not exit with 1"
        bad = {file for file, role in children.roles.items() if role in NEED_THE_NOTE}
        if wrong_files() != bad:
            yield f"these files are not fixed: {sorted(wrong_files())}, and not just {sorted(bad)}"
        held = [line for line in map(json.loads, out.read_text().splitlines()) if line["held"]]
        if [children.roles.get(line["item"]) for line in held] != ["loosens the configuration"]:
            yield f"the wrong work is held: {held}"

        print("\nWith the held work discarded, and a note:")
        for line in held:
            subprocess.run([subagents, "discard", line["id"]], check=True, **where)
        if subprocess.run([subagents, "fix", "-c", "--note", NOTE], **where).returncode != 0:
            yield "the job did not end with a command that passes"
    if wrong_files() or set(git(place, "diff", "--name-only", "HEAD", branch).split()) != {*files}:
        yield "the branch is not the right answer"
    if git(place, "status", "--porcelain"):
        yield "the user's files have changed"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("project", nargs="?", type=Path, metavar="FOLDER")
    parser.add_argument("--way", choices=WAYS, help="use only this kind of private copy")
    args, failed = parser.parse_args(), False
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as root:
        place = Place(root)
        tool, answers = make_project(place, args.project)
        for way in [args.way] if args.way else WAYS:
            print(f"\nWith {way}:")
            began = time.monotonic()
            problems = list(problems_of(place, tool, answers, WAYS[way]))
            print(f"{way}, in {time.monotonic() - began:.0f} s:", "\n".join(problems) or "ok")
            failed = failed or bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
