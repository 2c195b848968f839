"""`subagents fix --demo`: a real job with a scripted model, in a scratch project and home."""

import os
import shlex
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from coordinator import Host, Options
from subagents.commands.jobs.job import Job
from subagents.commands.jobs.running import run_job
from subagents.demo import fixing

_BRANCH = "typing"


async def run_demo() -> int:
    flags = {"fix": fixing.COMMAND, "merge_check": [fixing.TESTS], "branch": _BRANCH, "merge": True}
    command = ["subagents", "fix", fixing.COMMAND, "--merge-check", fixing.TESTS]
    _say("Scripted demo: no model is called. It works in a scratch project, which it removes.")
    _say(f"\n$ {shlex.join([*command, '--branch', _BRANCH])}")
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        project = Path(scratch).resolve() / "shop"
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env |= {"COORDINATOR_HOME": str(project.parent / "home"), "GIT_CONFIG_GLOBAL": os.devnull}
        await _make_project(project, env)
        async with Host(Options(cwd=project, env=env, demo=True, mcp=False)) as host:
            code = await run_job(host, Job(flags), at_most=None, bar=False)
        if code == 0:
            _say(f"\n$ git log --oneline {_BRANCH}")
            _say(await _git(project, env, "log", "--oneline", _BRANCH))
    return code


async def _make_project(project: Path, env: dict[str, str]) -> None:
    project.mkdir()
    for name, text in fixing.FILES.items():
        (project / name).write_text(text)
    await _git(project, env, "init")
    await _git(project, env, "config", "user.name", "Demo")
    await _git(project, env, "config", "user.email", "demo@localhost")
    await _git(project, env, "add", ".")
    await _git(project, env, "commit", "-m", "Start the shop")


async def _git(project: Path, env: dict[str, str], *arguments: str) -> str:
    done = await anyio.run_process(["git", *arguments], cwd=project, env=env)
    return done.stdout.decode().rstrip()


def _say(text: str) -> None:
    print(text, file=sys.stderr)
