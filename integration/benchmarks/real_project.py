"""The project of the real-work benchmark, and the tool calls that each child makes in it."""

import os
import shutil
import subprocess
import sys

PACKAGES = ("django==5.2.20", "sympy==1.14.0")
SEARCH = "def get_queryset|def _eval_power"
FIRST_EDIT, SECOND_EDIT = "  # typed", "  # typed twice"
EXPECTED = {0: "def _eval_power", -1: SECOND_EDIT}
"""By the number of a call, a text that its result must hold."""

COMMIT = """
git init -q -b main
git config user.name Me
git config user.email me@localhost
git add -A
git commit -q -m 'Add Django and SymPy'
git gc -q
"""


def make_project(project, node_modules=None):
    """Django and SymPy under git, with an ignored `.env` and a copy of any `node_modules`."""
    install = ["uv", "pip", "install", "-q", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", project, *PACKAGES], check=True)
    if node_modules:
        shutil.copytree(node_modules, project / "node_modules", symlinks=True)
    (project / ".gitignore").write_text("node_modules/\n.env\n__pycache__/\n.ruff_cache/\n")
    (project / ".env").write_text("SECRET_KEY=dummy-secret-abcdefghijk1234567\n")
    subprocess.run(["sh", "-ec", COMMIT], cwd=project, check=True)


def restore(project):
    """Take back the last run's edits, and bring git's index up to date."""
    script = "git checkout -q . && git status --short"
    subprocess.run(["sh", "-c", script], cwd=project, check=True, stdout=subprocess.DEVNULL)


def calls_of_children(project, count):
    """For each child, 15 tool calls that grow its conversation to about 60,000 tokens."""
    large, editable = [], []
    for path in sorted([*project.glob("django/**/*.py"), *project.glob("sympy/**/*.py")]):
        text, name = path.read_text(), str(path.relative_to(project))
        first_class = next((line for line in text.splitlines() if line.startswith("class ")), None)
        if 24_000 < len(text) < 32_000:
            large.append(name)
        elif 6_000 < len(text) < 14_000 and first_class and text.count(first_class) == 1:
            editable.append((name, first_class))
    if count > len(editable):
        sys.exit(f"The project has files to edit for only {len(editable)} children.")
    children = []
    for child, (path, line) in enumerate(editable[:count]):
        others = [large[(3 * child + step) % len(large)] for step in range(7)]
        children.append(_calls(path, line, others))
    return children


def _calls(path, line, others):
    """The child edits `line` in `path` twice, and reads the `others` on its way."""

    def read(name):
        return "read", {"path": name}

    def bash(command):
        return "bash", {"command": command}

    def edit(old, new):
        return "edit", {"path": path, "edits": [{"oldText": line + old, "newText": line + new}]}

    return [
        ("grep", {"pattern": SEARCH}),
        read(path),
        read(others[0]),
        read(others[1]),
        bash("git log --oneline -3; git status --short | head -5"),
        read(others[2]),
        read(others[3]),
        ("grep", {"pattern": "^class ", "path": os.path.dirname(path)}),
        read(others[4]),
        read(others[5]),
        edit("", FIRST_EDIT),
        bash(f"wc -l {path}"),
        read(others[6]),
        edit(FIRST_EDIT, SECOND_EDIT),
        bash(f"git diff -- {path}"),
    ]
