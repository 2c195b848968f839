"""The smallest project of each toolchain, set up as its user would have it, for `private_copies`.

Each function writes its project into a scratch `place`, installs what it needs, and returns a
`Case`. Most have one dependency from outside the project, so that a package cache plays its part.
"""

import os
import subprocess
import zipfile
from typing import NamedTuple

from tests.support.projects import BROKEN
from tests.support.repositories import commit

_NETWORK_SETTINGS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_RAISE = f"echo 'raise SystemError(\"{BROKEN}\")' >>"
_PYTEST = "import lib\n\ndef test_it():\n    assert lib.ANSWER == 42\n"


class Case(NamedTuple):
    test: str
    damage: str
    """Breaks the code, so that the test prints `BROKEN`."""
    subfolder: str = ""
    """Where the user works."""


def install(place, command):
    place.env |= {name: os.environ[name] for name in _NETWORK_SETTINGS if name in os.environ}
    subprocess.run(["bash", "-ec", command], cwd=place.cwd, env=place.env, check=True)


def poetry(place):
    """Its environment lies in Poetry's cache, under a name made from the project's path."""
    project = """[project]
name = "lib"
version = "1"
requires-python = ">=3.11"
dependencies = ["pytest"]
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""
    files = {
        ".gitignore": "__pycache__/\npoetry.lock\n",
        "pyproject.toml": project,
        "src/lib/__init__.py": "ANSWER = 42\n",
        "tests/test_lib.py": _PYTEST,
    }
    commit(place, files)
    place.env["POETRY_KEYRING_ENABLED"] = "false"
    install(place, "poetry install -q")
    # By its module, since a `pytest` elsewhere on the PATH would hide a missing environment.
    return Case("poetry run python -m pytest -q", f"{_RAISE} src/lib/__init__.py")


def uv_workspace(place):
    """The user works in one member, and the environment lies at the top."""
    member = """[project]
name = "{}"
version = "1"
requires-python = ">=3.11"
dependencies = {}
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
    top = '[tool.uv.workspace]\nmembers = ["app", "lib"]\n'
    files = {
        ".gitignore": "__pycache__/\n.venv/\nuv.lock\n",
        "pyproject.toml": top + "[tool.uv.sources]\nlib = { workspace = true }\n",
        "lib/pyproject.toml": member.format("lib", []),
        "lib/src/lib/__init__.py": "ANSWER = 42\n",
        "app/pyproject.toml": member.format("app", ["lib", "pytest"]),
        "app/src/app/__init__.py": "",
        "app/test_app.py": f"import app\n{_PYTEST}",
    }
    commit(place, files)
    install(place, "uv sync -q --all-packages")
    return Case("uv run python -m pytest -q", f"{_RAISE} src/app/__init__.py", "app")


def pnpm_workspace(place):
    needs = {"lib": "workspace:*", "is-number": "7.0.0"}
    files = {
        ".gitignore": "node_modules/\npnpm-lock.yaml\n",
        "package.json": {"private": True},
        "pnpm-workspace.yaml": "packages: [app, lib]\n",
        "lib/package.json": {"name": "lib", "version": "1.0.0"},
        "lib/index.js": "exports.answer = 42;\n",
        "app/package.json": {"name": "app", "dependencies": needs, "scripts": {"test": "node ."}},
        "app/index.js": "require('assert')(require('is-number')(require('lib').answer));\n",
    }
    commit(place, files)
    place.env["npm_config_update_notifier"] = "false"
    install(place, "pnpm install --silent")
    test = "pnpm install --frozen-lockfile && pnpm -r test"
    return Case(test, f"echo 'throw \"{BROKEN}\"' >> lib/index.js")


def go_module(place):
    """Its dependency is only in the user's module cache by the time that the children run."""
    module, served = "example.com/answer", place.root / "proxy/example.com/answer/@v"
    place.write(served / "v1.0.0.mod", f"module {module}\n")
    place.write(served / "v1.0.0.info", {"Version": "v1.0.0"})
    with zipfile.ZipFile(served / "v1.0.0.zip", "w") as archive:
        archive.writestr(f"{module}@v1.0.0/go.mod", f"module {module}\n")
        archive.writestr(f"{module}@v1.0.0/answer.go", "package answer\nconst It = 42\n")
    place.write("go.mod", f"module app\ngo 1.20\nrequire {module} v1.0.0\n")
    place.write("main.go", f'package main\nimport "{module}"\nfunc main() {{ print(answer.It) }}\n')
    place.env |= {"GOPROXY": "off", "GOSUMDB": "off", "CGO_ENABLED": "0"}
    install(place, f"GOPROXY={(place.root / 'proxy').as_uri()} go mod tidy")
    commit(place, {})
    return Case("go run .", f"""echo 'func init() {{ panic("{BROKEN}") }}' >> main.go""")


def cargo_workspace(place):
    """The user works in one member, and `target` lies at the top."""
    place.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
    files = {
        ".gitignore": "target/\nCargo.lock\n",
        "Cargo.toml": '[workspace]\nmembers = ["app"]\nresolver = "2"\n',
        "app/Cargo.toml": '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n',
        "app/src/main.rs": "fn main() {}\n",
    }
    commit(place, files)
    damage = f"""echo 'fn main() {{ panic!("{BROKEN}"); }}' > src/main.rs"""
    return Case("cargo run --offline -q", damage, "app")


def maven(place):
    """Its test makes a temp file. `MAVEN_MIRROR` can name a repository to fetch from."""
    versions = {"resources": "3.3.1", "compiler": "3.13.0", "surefire": "3.2.5"}
    plugins = "".join(
        f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>"
        for name, version in versions.items()
    )
    pom = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>app</groupId><artifactId>app</artifactId><version>1</version>
<dependencies><dependency>
<groupId>org.junit.jupiter</groupId><artifactId>junit-jupiter</artifactId><version>5.10.2</version>
</dependency></dependencies>
<build><plugins>{plugins}</plugins></build></project>
"""
    test = """public class AppTest {
    @org.junit.jupiter.api.Test void works() throws Exception {
        java.io.File.createTempFile("app", null).delete();
    }
}
"""
    commit(place, {".gitignore": "target/\n", "pom.xml": pom, "src/test/java/AppTest.java": test})
    home = place.home.parent
    place.env["MAVEN_OPTS"] = f"-Duser.home={home} -XX:TieredStopAtLevel=1"  # Java ignores $HOME
    if url := os.environ.get("MAVEN_MIRROR"):
        mirror = f"<mirror><id>mirror</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror>"
        place.write(home / ".m2/settings.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")
    install(place, "mvn -q -B test")
    damage = f"""sed -i.old 's/java.io.*/throw new Error("{BROKEN}");/' src/test/java/*.java"""
    return Case("mvn -q -B -o test", damage)


def cmake(place, generator):
    """The user has configured `build/`, and the test command counts on that."""
    project = """cmake_minimum_required(VERSION 3.16)
project(app C)
add_executable(app main.c)
target_include_directories(app PRIVATE include)
target_compile_definitions(app PRIVATE CODE=${CODE})
enable_testing()
add_test(app app)
"""
    files = {
        ".gitignore": "build/\n",
        "CMakeLists.txt": project,
        "include/app.h": "",
        "main.c": '#include "app.h"\nint main(void) { return CODE; }\n',
    }
    commit(place, files)
    install(place, f"cmake -B build -G '{generator}' -DCODE=0 >/dev/null")
    return Case("cmake --build build && build/app", f"echo '#error {BROKEN}' > include/app.h")


def pre_commit(place):
    """One hook is local. The other is cloned into pre-commit's cache, and only that has it."""
    hooks = place.root / "hooks"
    place.write(hooks / ".pre-commit-hooks.yaml", "- {id: b, name: b, entry: b, language: script}")
    place.write(hooks / "b", "#!/bin/sh\n").chmod(0o755)
    author = "-c user.name=Test -c user.email=test@example.com"
    install(place, f"cd {hooks}; git init -q; git add .; git {author} commit -qm Hook; git tag v1")
    config = f"""repos:
- repo: local
  hooks: [{{id: a, name: a, entry: sh, language: system, files: '[.]sh$'}}]
- {{repo: "{hooks}", rev: v1, hooks: [{{id: b}}]}}
"""
    commit(place, {".pre-commit-config.yaml": config, "a.sh": "true\n"})
    install(place, f"pre-commit install-hooks >/dev/null; rm -rf {hooks}")
    return Case("pre-commit run --all-files", f"echo 'echo {BROKEN}; false' > a.sh")
