import os

import anyio
import pytest

from coordinator.tools.workspace import Confinement

FILES = {
    ".gitignore": "build/\n*.log\n!keep.log\n/src/made.py\nsrc/gen/\n",
    ".hidden.py": "needle\n",
    "a.py": "one\ntwo\nneedle\nfour\nfive\n",
    "build/b.py": "needle\n",
    "keep.log": "needle\n",
    "x.log": "needle\n",
    "src/.gitignore": "local.py\r\n",
    "src/local.py": "needle\n",
    "src/made.py": "needle\n",
    "src/gen/g.py": "needle\n",
    "src/deep/c: d.ts": "\ufeffNeedle(x)\r\n",
    "src/e.py": "needle\n",
    "data.bin": "\0needle\n",
}


@pytest.fixture(params=["ripgrep", "stand-in"])
def agent(request, new_agent, root, env, need):
    if request.param == "ripgrep":
        need("rg")
    else:
        env["PATH"] = str(root)
    for name, content in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode())
    os.mkfifo(root / "fifo.py")
    (root / "loop").symlink_to(".")
    return new_agent(Confinement(readonly=True))


@pytest.mark.parametrize("repository", [True, False])
async def test_gitignore_is_honoured(agent, root, repository):
    if repository:
        (root / ".git").mkdir()
        (root / ".git/config.py").write_text("needle\n")
        (root.parent / ".gitignore").write_text("*\n")
    assert await agent.ok("find", pattern="*.py") == ".hidden.py\na.py\nsrc/e.py"
    assert await agent.ok("find", pattern="*.py", path="src") == "src/e.py"
    assert await agent.ok("find", pattern="*.py", path="build") == "build/b.py"
    assert await agent.ok("grep", pattern="needle", glob="*.log") == "keep.log:1:needle"
    assert await agent.ok("grep", pattern="needle", path="x.log") == "x.log:1:needle"
    found = [line.split(":")[0] for line in (await agent.ok("grep", pattern="needle")).split()]
    assert found == [".hidden.py", "a.py", "keep.log", "src/e.py"]


async def test_globs(agent, root):
    both = "src/deep/c: d.ts\nsrc/e.py"
    for pattern in ("src/**/*.{py,ts}", f"{root}/src/**/*.{{py,ts}}"):
        assert await agent.ok("find", pattern=pattern) == both
    assert await agent.ok("find", pattern="src/*.py", path="src") == "src/e.py"
    assert await agent.ok("find", pattern="./a.*") == "a.py"
    assert await agent.ok("find", pattern="**/deep/**") == "src/deep/c: d.ts"
    assert await agent.ok("find", pattern="*.rs") == "No files match."
    assert (await agent.ok("find", pattern="*.py", limit=1)).startswith(".hidden.py\n\n[1 of 3;")
    assert "alternatives" in await agent.error("find", pattern="{a,b}" * 30)


async def test_grep_options(agent, root):
    expected = "src/deep/c: d.ts:1:Needle(x)"
    assert await agent.ok("grep", pattern="needle(", literal=True, ignoreCase=True) == expected
    assert await agent.ok("grep", pattern=r"^N.*\)$") == expected
    around = "a.py-2-two\na.py:3:needle\na.py-4-four"
    assert await agent.ok("grep", pattern="needle", path="a.py", context=1) == around
    assert await agent.ok("grep", pattern="--absent") == "No matches."
    assert "Set literal" in await agent.error("grep", pattern="needle(")
    assert "No such file" in await agent.error("grep", pattern="a", path="nowhere")


async def test_grep_is_bounded(agent, root):
    (root / "many").write_text(("hit" + "x" * 600 + "\n") * 5000)
    (root / "long").write_text("y" * 5_000_000 + "far\n")
    text = await agent.ok("grep", pattern="hit", limit=3)
    assert (text.count("many:"), "Stopped at 3 matches" in text) == (3, True)
    assert len((await agent.ok("grep", pattern="hit", limit=9999)).encode()) <= 50_000
    assert await agent.ok("grep", pattern="far") == f"long:1:{'y' * 500}…"


@pytest.mark.parametrize("machine_options", [{"bash_timeout": 0.5}])
async def test_a_pathological_pattern_times_out_beside_other_work(new_agent, root, env):
    env["PATH"] = str(root)
    (root / "a").write_text("a" * 100 + "b")
    finished = []

    async def call(tool, arguments):
        finished.append((await new_agent().call(tool, **arguments))["text"])

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(call, "grep", {"pattern": "(a+)+$"})
        tasks.start_soon(call, "ls", {})
    assert finished[0] == "a"
    assert "timed out" in finished[1]
