"""What a check costs in a private copy, beside what it costs the user with and without caches.

    python -m integration.benchmarks.warm_checks [python mypy tsc cargo]

The projects are SymPy, packaging, RxJS, and a crate with one large generated dependency. The user
runs each check first. A child then runs it, breaks a file, and runs it again, which must fail.
The figures are the check's own CPU seconds. It needs uv, npm and cargo.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

from tests.support.model_server import ModelServer, Reply
from tests.support.place import Place
from tests.support.repositories import commit

WAYS = {"overlay": {}, "real copy": {"namespaces": False}}
IGNORED = "__pycache__/\n.mypy_cache/\nnode_modules/\n*.tsbuildinfo\ntarget/\n"
PYTHON_ERROR = "echo 'x: int = undefined_name' >>"
TSCONFIG = {
    "compilerOptions": {
        "incremental": True,
        "noEmit": True,
        "target": "es2022",
        "module": "preserve",
    },
    "include": ["src"],
}
CRATE = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'


class Case(NamedTuple):
    check: str
    damage: str


def run(place, *command):
    subprocess.run(command, cwd=place.cwd, check=True, capture_output=True)


def unpack(place, *packages):
    run(place, "uv", "pip", "install", "--python", sys.executable, "--target", ".", *packages)


def python(place):
    unpack(place, "sympy==1.14.0")
    return Case("python -c 'import sympy'", f"{PYTHON_ERROR} sympy/core/add.py")


def mypy(place):
    unpack(place, "packaging==25.0")
    return Case("mypy --ignore-missing-imports packaging", f"{PYTHON_ERROR} packaging/tags.py")


def tsc(place):
    place.write("package.json", {})
    run(place, "npm", "install", "typescript@5.9", "rxjs@7.8")
    others = shutil.ignore_patterns("*.json", "*.js", "umd.ts")
    shutil.copytree(place.cwd / "node_modules/rxjs/src", place.cwd / "src", ignore=others)
    shutil.rmtree(place.cwd / "src/internal/observable/dom")  # it needs an older TypeScript
    for folder in ("fetch", "webSocket"):
        shutil.rmtree(place.cwd / "src" / folder)
    for index in place.cwd.glob("src/index.ts"):
        index.unlink()
    place.write("tsconfig.json", TSCONFIG)
    return Case("node_modules/.bin/tsc", "echo 'undefined_name;' >> src/internal/Subject.ts")


def cargo(place):
    library = place.root / "library"
    types = (f"#[derive(Debug, Clone, Hash)] pub struct T{n}(pub String);" for n in range(3000))
    place.write(library / "Cargo.toml", CRATE.format("library"))
    place.write(library / "src/lib.rs", "\n".join(types))
    dependency = f'[dependencies]\nlibrary = {{ path = "{library}" }}\n'
    place.write("Cargo.toml", CRATE.format("app") + dependency)
    place.write("src/main.rs", 'fn main() { println!("{:?}", library::T1(String::new())); }\n')
    toolchain = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    place.env["PATH"] = f"{toolchain}/bin:{place.env['PATH']}"
    return Case("cargo build --offline", "echo 'fn f() { undefined_name }' >> src/main.rs")


CASES = {case.__name__: case for case in (python, mypy, tsc, cargo)}


def timed(check):
    return f"TIMEFORMAT='cpu %U %S'; time {check}; echo \"exit $?\""


def cpu_in(output):
    if "exit 0" not in output:
        sys.exit(f"The check fails: {output[-1000:]}")
    return sum(map(float, re.search(r"cpu ([\d.]+) ([\d.]+)", output).groups()))


def as_user(place, case):
    command = ["bash", "-c", timed(case.check)]
    done = subprocess.run(command, cwd=place.cwd, env=place.env, capture_output=True, text=True)
    return cpu_in(done.stdout + done.stderr)


def in_copy(place, case, settings):
    commands, outputs = [timed(case.check), f"{case.damage}; {timed(case.check)}"], []

    def child(request):
        if request.results:
            outputs.append(request.last.text)
        if len(outputs) == len(commands):
            return "Done."
        return Reply(calls=[("bash", {"command": commands[len(outputs)]})])

    with ModelServer(child) as server:
        server.write_models_json(place.home)
        place.write(place.home / "settings.json", json.dumps({"subagents": settings}))
        options = ["--items", "-", "--isolation", "worktree", "--model", "local/model"]
        place.run("subagents", "run", "{item}", *options, input="one\n").check_returncode()
    if "exit 0" in outputs[1] or "undefined_name" not in outputs[1]:
        sys.exit(f"The check missed the broken file: {outputs[1][-1000:]}")
    return cpu_in(outputs[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES, help=", ".join(CASES))
    names = parser.parse_args().cases
    print(f"{'':<8}" + "".join(f"{title:>12}" for title in ("user, cold", "user, warm", *WAYS)))
    for name in names:
        with tempfile.TemporaryDirectory() as root:
            place = Place(root)
            case = CASES[name](place)
            commit(place, {".gitignore": IGNORED})
            figures = [as_user(place, case), as_user(place, case)]
            time.sleep(3)  # a copy leaves out caches that were written just now
            figures += [in_copy(place, case, settings) for settings in WAYS.values()]
            print(f"{name:<8}" + "".join(f"{figure:>12.2f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
