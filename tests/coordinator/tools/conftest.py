import itertools
import os
import shutil
import subprocess
import sys

import pytest

from coordinator.redaction import Secrets
from coordinator.tools.machine import Machine
from coordinator.tools.workspace import Confinement
from coordinator.transcript.messages import text_of


class Agent:
    """A workspace with calls that state whether they should succeed."""

    def __init__(self, workspace):
        self.workspace = workspace

    async def call(self, tool, on_update=None, **arguments):
        result = await self.workspace.call(tool, arguments, on_update)
        return {"text": text_of(result["content"]), "isError": False, "details": {}, **result}

    async def ok(self, tool, **arguments):
        result = await self.call(tool, **arguments)
        assert not result["isError"], result["text"]
        return result["text"]

    async def error(self, tool, **arguments):
        result = await self.call(tool, **arguments)
        assert result["isError"], result["text"]
        return result["text"]

    def edit(self, path, old, new):
        return self.call("edit", path=path, edits=[{"oldText": old, "newText": new}])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def key():
    return "sk-dummy-0123456789abcdefghij"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def env(tmp_path, key):
    (tmp_path / "home").mkdir()
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "DUMMY_API_KEY": key}


@pytest.fixture
def machine_options():
    return {}


@pytest.fixture
async def machine(env, key, tmp_path, machine_options):
    secrets = Secrets(lambda: [key, "ollama"], lambda: ["DUMMY_API_KEY"])
    machine = Machine(env, secrets, home=tmp_path / "home/.coordinator", **machine_options)
    yield machine
    await machine.aclose()


@pytest.fixture
def new_agent(machine, root, tmp_path):
    numbers = itertools.count()

    def make(confinement=None, root=root, name=None):
        scratch = tmp_path / f"scratch-{name or next(numbers)}"
        return Agent(machine.workspace(root, scratch, confinement))

    return make


@pytest.fixture
def agent(new_agent):
    return new_agent()


@pytest.fixture
def need(machine):
    def check(what):
        if not (machine.sandboxed if what == "sandbox" else shutil.which(what)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture(scope="session")
def has_namespaces():
    code = "from coordinator.tools.processes import linux; linux.enter_namespace()"
    return subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.fixture(params=[True, False], ids=["namespace", "no-namespace"])
def namespaces(request, has_namespaces):
    if request.param and not has_namespaces:
        pytest.skip("needs user namespaces")
    return request.param


@pytest.fixture
def new_child(new_agent, need, namespaces, root):
    need("sandbox")
    return lambda root=root, **rules: new_agent(Confinement(namespaces=namespaces, **rules), root)


@pytest.fixture
def child(new_child):
    return new_child()
