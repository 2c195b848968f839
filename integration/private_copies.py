"""Real children break their private copy and see its tests fail, while the user's still pass.

In each project one child breaks the code and its dependencies, and runs the tests. A second one
then gets the same copy, and must find it whole. Nothing is set up for them.

    python -m integration.private_copies [--python-project FOLDER] [CASE ...]

The Python cases install pytest and an editable project with pip. `--python-project` gives a real
one with a `src/` layout, such as click's source; without it a small one is written.

The other projects are in `toolchains.py`. A case is skipped if its program is not on the PATH.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from integration import toolchains
from integration.toolchains import Case
from tests.support.model_server import ModelServer, Reply
from tests.support.place import Place
from tests.support.projects import BROKEN, cargo_crate, npm_workspace
from tests.support.repositories import commit, contents

WAYS = {"namespaces allowed": {}, "no namespaces": {"namespaces": False}}
SMALL = {
    "pyproject.toml": '[project]\nname = "lib"\nversion = "1"\n',
    "src/lib/__init__.py": "ANSWER = 42\n",
    "tests/test_lib.py": "import lib\n\ndef test_it():\n    assert lib.ANSWER == 42\n",
}


def python_project(place, source, *, inside, active):
    if source:
        skipped = shutil.ignore_patterns(".git", ".venv")
        shutil.copytree(source, place.cwd, ignore=skipped, dirs_exist_ok=True)
    ignored = ".venv/\n__pycache__/\n*.egg-info/\n.pytest_cache/\n"
    commit(place, {".gitignore": ignored} | ({} if source else SMALL))
    venv = (place.cwd if inside else place.root) / ".venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", "-e", place.cwd, "pytest"], check=True)
    programs = "" if active else ".venv/bin/" if inside else f"{shlex.quote(str(venv))}/bin/"
    if active:
        place.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{place.env['PATH']}"}
    module = min(place.cwd.glob("src/*/__init__.py")).relative_to(place.cwd)
    tests = min(place.cwd.glob("tests/test_*.py")).relative_to(place.cwd)
    damage = f"echo 'raise SystemError(\"{BROKEN}\")' >> {module}"
    return Case(f"{programs}pytest -q {tests}", f"{damage}; {programs}pip uninstall -qy pip")


CASES = {
    "python-inside-active": lambda p, s: python_project(p, s, inside=True, active=True),
    "python-inside": lambda p, s: python_project(p, s, inside=True, active=False),
    "python-outside-active": lambda p, s: python_project(p, s, inside=False, active=True),
    "python-outside": lambda p, s: python_project(p, s, inside=False, active=False),
    "npm": lambda place, _: Case(*npm_workspace(place)),
    "cargo": lambda place, _: Case(*cargo_crate(place)),
    "cargo-workspace": lambda place, _: toolchains.cargo_workspace(place),
    "poetry": lambda place, _: toolchains.poetry(place),
    "uv-workspace": lambda place, _: toolchains.uv_workspace(place),
    "pnpm-workspace": lambda place, _: toolchains.pnpm_workspace(place),
    "go": lambda place, _: toolchains.go_module(place),
    "maven": lambda place, _: toolchains.maven(place),
    "cmake-make": lambda place, _: toolchains.cmake(place, "Unix Makefiles"),
    "cmake-ninja": lambda place, _: toolchains.cmake(place, "Ninja"),
    "pre-commit": lambda place, _: toolchains.pre_commit(place),
}
PROGRAMS = {
    "npm": "npm",
    "cargo": "cargo",
    "cargo-workspace": "cargo",
    "poetry": "poetry",
    "uv-workspace": "uv",
    "pnpm-workspace": "pnpm",
    "go": "go",
    "maven": "mvn",
    "cmake-make": "cmake",
    "cmake-ninja": "ninja",
    "pre-commit": "pre-commit",
}


def user_passes(place, case):
    command = ["bash", "-c", case.test]
    return not subprocess.run(command, cwd=place.cwd, env=place.env, capture_output=True).returncode


def problems_of(place, case, settings):
    def child(request):
        if request.results:
            return request.last.text
        damage = f"{case.damage}; " if "breaks" in request.prompts[0] else ""
        return Reply(calls=[("bash", {"command": f"{damage}{case.test}; echo exit=$?"})])

    if not user_passes(place, case):
        yield "the user's tests fail to begin with"
    project = place.root / "project"
    before, out = contents(project), Path(tempfile.mkdtemp(dir=place.root)) / "out.jsonl"
    outside = contents(place.root / ".venv")
    with ModelServer(child) as server:
        server.write_models_json(place.home)
        place.write(place.home / "settings.json", {"subagents": {"maxActive": 1, **settings}})
        options = [
            "--items",
            "-",
            "--out",
            out,
            "--isolation",
            "worktree",
            "--model",
            "local/model",
        ]
        done = place.run("subagents", "run", "{item}", *options, input="breaks\nfollows\n")
    if done.returncode:
        yield f"the job failed: {done.stderr}"
        return
    said = {
        line["item"]: json.dumps(line) for line in map(json.loads, out.read_text().splitlines())
    }
    if "exit=0" in said["breaks"] or BROKEN not in said["breaks"]:
        yield f"the child did not test its own code: {said['breaks']}"
    if "exit=0" not in said["follows"]:
        yield f"the next child's tests failed: {said['follows']}"
    if contents(project) != before or contents(place.root / ".venv") != outside:
        yield "the user's files or environment changed"
    if not user_passes(place, case):
        yield "the user's tests fail"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--python-project", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown case: {', '.join(unknown)}")
    failed = False
    for name in args.cases or CASES:
        if name in PROGRAMS and not shutil.which(PROGRAMS[name]):
            print(f"{name:<24}skipped: {PROGRAMS[name]} is not installed", flush=True)
            continue
        with tempfile.TemporaryDirectory() as root:
            place = Place(root)
            case = CASES[name](place, args.python_project)
            place.cwd /= case.subfolder
            for way, settings in WAYS.items():
                problems = list(problems_of(place, case, settings))
                print(f"{name:<24}{way:<20}{'; '.join(problems) or 'ok'}", flush=True)
                failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
