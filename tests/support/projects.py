"""Small projects whose environments point at them. Each gives a test command, and one that
breaks the code so that the test prints BROKEN."""

import os
import subprocess
from pathlib import Path
from venv import EnvBuilder

from tests.support.place import need_program
from tests.support.repositories import commit

BROKEN = "broken-in-the-copy"
_FINDER = """
import sys
from importlib.machinery import PathFinder
from os.path import dirname

MAPPING = {{"lib": {path!r}}}

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [dirname(MAPPING[name])]) if name in MAPPING else None

sys.meta_path.append(Finder)
"""


def python_project(place, venv, *, active=False, finder=False):
    """With an editable install in one of the two forms that pip leaves, made without a network."""
    commit(place, {"src/lib/__init__.py": "ANSWER = 42\n", ".gitignore": ".venv/\n__pycache__/\n"})
    EnvBuilder(symlinks=True).create(venv)
    (site,) = venv.glob("lib/*/site-packages")
    place.write(site / "dependency.py", "")
    if finder:
        text = _FINDER.format(path=str(place.cwd / "src/lib"))
        place.write(site / "__editable___lib_finder.py", text)
    line = "import __editable___lib_finder" if finder else place.cwd / "src"
    place.write(site / "__editable__.lib.pth", f"{line}\n")
    script = f"#!{venv}/bin/python\nimport dependency, lib\nassert lib.ANSWER == 42\n"
    place.write(venv / "bin/check", script).chmod(0o755)
    if active:
        place.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{place.env['PATH']}"}
    folder = venv.relative_to(place.cwd) if venv.is_relative_to(place.cwd) else venv
    damage = f"echo 'raise SystemError(\"{BROKEN}\")' >> src/lib/__init__.py"
    return "check" if active else f"{folder}/bin/check", damage


def npm_workspace(place):
    npm = need_program("npm")
    app = {"name": "app", "version": "1.0.0", "dependencies": {"lib": "1.0.0"}}
    files = {
        ".gitignore": "node_modules/\npackage-lock.json\n",
        "package.json": {"workspaces": ["packages/*"], "scripts": {"test": "node packages/app"}},
        "packages/lib/package.json": {"name": "lib", "version": "1.0.0"},
        "packages/lib/index.js": "exports.answer = 42;\n",
        "packages/app/package.json": app,
        "packages/app/index.js": "require('assert').equal(require('lib').answer, 42);\n",
    }
    commit(place, files)
    place.env["npm_config_update_notifier"] = "false"
    install = [npm, "install", "--offline", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=place.cwd, env=place.env, check=True, capture_output=True)
    return "npm test", f"echo 'throw \"{BROKEN}\"' >> packages/lib/index.js"


def cargo_crate(place):
    need_program("cargo")
    place.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    files = {
        ".gitignore": "target/\nCargo.lock\n",
        "Cargo.toml": '[package]\nname = "lib"\nversion = "1.0.0"\nedition = "2021"\n',
        "src/lib.rs": '#[test]\nfn it() { assert_eq!("whole", "whole"); }\n',
    }
    commit(place, files)
    damage = f"""echo '#[test] fn it() {{ panic!("{BROKEN}"); }}' > src/lib.rs"""
    return "cargo test --offline --lib -q", damage
