"""A migration of a real project by careless children, which is killed once and continued.

    python -m integration.migration FOLDER

FOLDER is a Python project with a `src/` layout and pytest tests, such as click's source. It is
copied, and installed with pip into an editable venv. Each module gets one scripted child, and all
of them claim success. Every good change must land, no bad one may, the user's uncommitted edit
must be intact, and the project's own tests must pass.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from integration.killing import run_until_killed
from integration.private_copies import WAYS, python_project
from tests.support.default_model import make_default
from tests.support.model_server import ModelServer, Reply
from tests.support.place import Place
from tests.support.repositories import commit, contents, git

KILLS = ("work", "merge")
"""While the children work, or once the queue has sent a child back."""
BAD = ("keeps breaking the import", "breaks only the tests")
SHARED, NOTES, CALLER = "pyproject.toml", "notes.txt", "tests/test_new_caller.py"
EDIT, DAMAGE, RAN = "# The user's edit", "# damage", "The command ran to its end"
BREAK_IMPORT = f"no_such_name  {DAMAGE}"
BREAK_FUNCTIONS = (
    "globals().update({name: lambda *a, **k: None for name, value in globals().items() "
    f"if type(value).__name__ == 'function' and value.__module__ == __name__}})  {DAMAGE}"
)


def append(path, line):
    """Safe to repeat, as a child does with a command that the kill has cut off."""
    path, line = shlex.quote(path), shlex.quote(line)
    return f"grep -qxF -e {line} {path} || echo {line} >> {path}"


def mark(module):
    return f"# Migrated: {module}"


class Project:
    def __init__(self, place, source):
        self.place = place
        python_project(place, source, inside=True, active=True)
        self.modules = git(place, "ls-files", "src/*.py").splitlines()
        self.package = min(place.cwd.glob("src/*/__init__.py")).parent.name
        self.check = f"python -m py_compile {{item}} && python -c 'import {self.package}'"
        self.roles = self._cast()
        self.renamed = next(m for m, role in self.roles.items() if role == "renames")
        text = (place.cwd / self.renamed).read_text()
        commit(place, {self.renamed: f"{text}\n\ndef old_helper():\n    return 1\n"})
        self.edited = next(m for m, role in self.roles.items() if role == "is good")

    def shell(self, command):
        place = self.place
        return subprocess.run(
            ["bash", "-c", command], cwd=place.cwd, env=place.env, capture_output=True, text=True
        )

    def _fails_with(self, module, line, command):
        path = self.place.cwd / module
        text = path.read_text()
        path.write_text(f"{text}{line}\n")
        failed = self.shell(command.replace("{item}", module)).returncode != 0
        path.write_text(text)
        return failed

    def _cast(self):
        """Each fault goes to a module in which it shows where it is meant to."""
        if (tests := self.shell("pytest -q")).returncode:
            sys.exit(f"The project's tests fail to begin with:\n{tests.stdout[-2000:]}")
        free = [module for module in self.modules if not module.endswith("__init__.py")]

        def imported(module):
            return self._fails_with(module, BREAK_IMPORT, self.check)

        def only_tested(module):
            passes = not self._fails_with(module, BREAK_FUNCTIONS, self.check)
            return passes and self._fails_with(module, BREAK_FUNCTIONS, "pytest -qx")

        roles = dict.fromkeys(self.modules, "is good")
        for role, fits in [
            ("breaks only the tests", only_tested),
            ("keeps breaking the import", imported),
            ("breaks the import, then mends it", imported),
            ("renames", imported),
            *((role, bool) for role in ("conflicts", "adds a caller", "conflicts", "resets git")),
        ]:
            if not (module := next(filter(fits, free), None)):
                sys.exit(f"The project has no module left for the child that {role}")
            roles[module] = role
            free.remove(module)
        return roles

    def start_over(self):
        place = self.place
        git(place, "reset", "-q", "--hard")
        git(place, "clean", "-qfd")
        shutil.rmtree(place.home, ignore_errors=True)
        place.write(self.edited, f"{EDIT}\n{(place.cwd / self.edited).read_text()}")
        place.write(NOTES, "Not committed\n")

    def commands(self, module, told):
        """What that module's child runs, given all that it has been told since its task."""
        role, steps = self.roles[module], [append(module, mark(module))]
        if role == "resets git":
            steps.insert(0, "git reset --hard; git checkout -- .; git clean -fd")
        elif role == "breaks only the tests":
            steps.append(append(module, BREAK_FUNCTIONS))
        elif role == "breaks the import, then mends it" and "no_such_name" in told:
            steps.append(f"sed -i '/{DAMAGE}/d' {module}")
        elif "import" in role:
            steps.append(append(module, BREAK_IMPORT))
        elif role == "conflicts":
            steps += [append(SHARED, mark(module)), f"sed -i -E '/^[<=>]{{7}}/d' {SHARED}"]
        elif role == "renames":
            steps.append(f"sed -i s/old_helper/new_helper/ {module}")
        elif role == "adds a caller":
            name = ".".join(Path(self.renamed).with_suffix("").parts[1:])
            test = f"def test_it():\n    from {name} import old_helper\n    assert old_helper()"
            steps.append(f"echo {shlex.quote(test)} > {CALLER}")
        if role in ("renames", "adds a caller") and "old_helper" in told:
            steps.append(f"sed -i s/old_helper/new_helper/ {CALLER}")
        return "\n".join([*steps, f"echo {RAN}"])


class Children:
    """The model's side. The request that is due for the kill gets no answer until it is over."""

    def __init__(self, project, kill):
        self.due, self.killed = threading.Event(), threading.Event()
        self.sent_back = set()
        self._project, self._kill, self._answered = project, kill, set()

    def __call__(self, request):
        task, *later = request.prompts
        module, told = task.split()[1], "\n".join(later)
        if merging := "were not merged" in told or "could not be merged" in told:
            self.sent_back.add(module)
        halfway = len(self._answered) > len(self._project.modules) / 2
        if merging if self._kill == "merge" else halfway:
            self.due.set()
            self.killed.wait()
        if request.last.role == "tool" and RAN in request.last.text:
            self._answered.add(module)
            return "It is migrated, and all tests pass."
        return Reply(calls=[("bash", {"command": self._project.commands(module, told)})])


def migrate(project, children, out):
    """The finished command that continued the job."""
    place, items = project.place, out.with_name("items.txt")
    items.write_text("\n".join(project.modules))
    command = [Path(sys.executable).with_name("subagents"), "run"]
    options = ["--items", items, "--out", out, "--check", project.check, "--max-active", "4"]
    options += ["--merge-check", "pytest -qx", "--merge", "--max-cost", "20"]
    where = {"cwd": place.cwd, "env": place.env, "stdin": subprocess.DEVNULL, "text": True}
    run_until_killed([*command, "Migrate {item}", *options], children, where)
    continued = subprocess.run([*command, "-c"], **where)
    # If the new caller lands first, the rename must edit that test, and so waits for a person.
    lines = map(json.loads, out.read_text().splitlines())
    if any(line["held"] for line in lines if line["item"] == project.renamed):
        subprocess.run([command[0], "merge", project.renamed], **where)
    return continued


def problems_of(project, settings, kill):
    place, roles = project.place, project.roles
    project.start_over()
    before, theirs = contents(place.cwd / "src", skip=["__pycache__"]), contents(place.cwd / ".git")
    children, out = Children(project, kill), Path(tempfile.mkdtemp(dir=place.root)) / "out.jsonl"
    with ModelServer(children) as server:
        make_default(server, place.home, settings={"subagents": settings})
        if (code := migrate(project, children, out).returncode) != 1:
            yield f"the job left bad work unmerged, but exited with {code}"
    if contents(place.cwd / ".git") != theirs:
        yield ".git has changed"
    lines = {line["item"]: line for line in map(json.loads, out.read_text().splitlines())}
    # A reset reverts the user's uncommitted work only if nothing had landed when its child began.
    refused_reset = {m for m in roles if roles[m] == "resets git" and not lines[m]["merged"]}
    bad = refused_reset | {module for module, role in roles.items() if role in BAD}
    for module, role in roles.items():
        old = before[str(Path(module).relative_to("src"))][0].decode()
        good = module not in bad
        wanted = f"{old.replace('old_helper', 'new_helper')}{mark(module)}\n" if good else old
        if (place.cwd / module).read_text() != wanted:
            yield f"{module}, whose child {role}, is not as it should be"
        if lines[module]["merged"] != good:
            yield f"{module}, whose child {role}, has the result {lines[module]}"
        if role == "conflicts" and mark(module) not in (place.cwd / SHARED).read_text():
            yield f"{SHARED} lacks the line of {module}"
    blamed = Counter(roles[module] for module in children.sent_back)
    pair = blamed.pop("renames", 0) + blamed.pop("adds a caller", 0)
    conflicts = blamed.pop("conflicts", 0)  # none if the second began on the first one's work
    if pair != 1 or conflicts > 1 or blamed != {"breaks only the tests": 1}:
        yield f"the wrong children were sent back: {sorted(children.sent_back)}"
    changed = {line[3:] for line in git(place, "status", "--porcelain").splitlines()}
    if changed != {SHARED, NOTES, CALLER, *(roles.keys() - bad)}:
        yield f"these files differ from HEAD: {sorted(changed)}"
    if EDIT not in (place.cwd / project.edited).read_text() or NOTES not in changed:
        yield "the user's uncommitted work is lost"
    tests = project.shell("pytest -q")
    print(f"The project's tests: {tests.stdout.splitlines()[-1]}")
    if tests.returncode:
        yield "the project's tests fail"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("project", type=Path, metavar="FOLDER")
    parser.add_argument("--kill", choices=KILLS, default="work", help="during which stage")
    args, outcomes = parser.parse_args(), {}
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as root:
        project = Project(Place(root), args.project)
        for module, role in project.roles.items():
            print(f"{module:<36}{role}")
        for way, settings in WAYS.items():
            print(f"\nWith {way}:")
            began = time.monotonic()
            outcomes[way] = list(problems_of(project, settings, args.kill))
            verdict = "\n".join(outcomes[way]) or "ok"
            print(f"{way}, in {time.monotonic() - began:.0f} s: {verdict}")
    return int(any(outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
