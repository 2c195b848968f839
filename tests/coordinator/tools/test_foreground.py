"""The foreground agent's sandbox, and the questions that lead out of it."""

import json
import subprocess
from contextlib import asynccontextmanager

import pytest

from coordinator import text_of
from coordinator.session.shell import run_user_command
from coordinator.tools.command_lines import program_and_subcommand
from coordinator.tools.sandbox.policy import is_available
from tests.support.place import RecordingUI
from tests.support.scripts import Cast, calls, results, start
from tests.support.terminal_app import open_app

SECRET = "not for a model"


@pytest.fixture
def home(place):
    if not is_available():
        pytest.skip("needs a sandbox")
    del place.env["TMPDIR"]  # so the home lies inside the temp folder, as in some CI jobs
    home = place.home.parent
    for name in (".aws/credentials", ".ssh/id_ed25519", ".bashrc", "thesis/one.tex"):
        place.write(home / name, SECRET)
    place.write(home / ".gitconfig", "[user]\nname = A\nemail = a@example.com\n")
    place.write(".claude/settings.json", "{}")
    setup = "git init -qb main && git add -A && git commit -qm first"
    subprocess.run(setup, shell=True, cwd=place.cwd, env=place.env, check=True)
    return home


class Foreground:
    def __init__(self, session):
        self.session = session
        self.ui = session.host.ui

    async def call(self, tool, **arguments):
        result = await self.session.call_tool(tool, arguments)
        return result.get("isError", False), text_of(result["content"])

    async def ok(self, tool, **arguments):
        failed, text = await self.call(tool, **arguments)
        assert not failed, text
        return text

    async def error(self, tool, **arguments):
        failed, text = await self.call(tool, **arguments)
        assert failed and SECRET not in text, text
        return text


@asynccontextmanager
async def foreground(place, answer=None, namespaces=True, **options):
    async with place.session(Cast(), ui=RecordingUI(answer), **options) as session:
        session.host.machine.guardian.has_namespaces = namespaces
        yield Foreground(session)


async def test_the_users_files_and_credentials_are_out_of_reach(place, home, namespaces):
    (place.cwd / "keys").symlink_to(home / ".ssh")
    (place.cwd / "rc").symlink_to(home / ".bashrc")
    async with foreground(place, None, namespaces) as agent:
        for command in ("rm -rf ~/thesis/$UNSET", "cat ~/.aws/credentials", "echo x > rc"):
            assert "`unsandboxed`" in await agent.error("bash", command=command)
        await agent.error("bash", command="cat keys/id_ed25519")
        await agent.error("bash", command="echo {} > $COORDINATOR_HOME/unsandboxed.json")
        await agent.error("bash", command="echo x > ~/.profile")
        await agent.ok("read", path="rc")
        for tool, arguments in [
            ("read", {"path": "keys/id_ed25519"}),
            ("grep", {"pattern": ".", "path": "~/.aws"}),
            ("write", {"path": "rc", "content": "x"}),
            ("write", {"path": ".git/hooks/pre-commit", "content": "x"}),
            ("write", {"path": ".husky/pre-commit", "content": "x"}),
            ("write", {"path": "~/.coordinator/settings.json", "content": "{}"}),
            ("bash", {"command": "rm -rf ~/thesis", "unsandboxed": "to tidy up"}),
        ]:
            assert "--no-sandbox" in await agent.error(tool, **arguments)
        assert "--no-sandbox" in agent.ui.notices[-1]
        typed = await run_user_command(agent.session, "cat ~/.aws/credentials && touch ~/mine")
    assert typed["output"] == SECRET and (home / "mine").exists()
    assert (home / "thesis/one.tex").read_text() == (home / ".bashrc").read_text() == SECRET


async def test_everyday_work_raises_no_question_even_from_a_subfolder(place, home, namespaces):
    top = place.cwd
    place.cwd = place.write("src/a.py", "one\n").parent
    work = """set -e
        git add -A; git commit -qm second; git switch -qc topic; git branch -m renamed
        git remote add origin ../elsewhere; git config user.name B; git branch -qu main
        echo two > ../top.txt; git stash -qu; git stash pop -q; git add -A; git commit -qm third
        git rebase -q --force-rebase main; mkdir -p ~/.cache/tool
        tree=$(mktemp -d); git worktree add -q "$tree" main; git worktree remove "$tree"
    """
    async with foreground(place, "once", namespaces) as agent:
        await agent.ok("bash", command=work, unsandboxed="")
        await agent.ok("write", path="../new.txt", content="x")
        await agent.ok("write", path="$TMPDIR/" + top.parent.name, content="x")
        await agent.ok("bash", command="rm $TMPDIR/" + top.parent.name)
        assert agent.ui.questions == agent.ui.notices == []
    assert (top / "top.txt").read_text() == "two\n"


@pytest.mark.parametrize("is_base", [False, True])
async def test_the_active_conda_environment_is_writable_but_not_conda_itself(place, home, is_base):
    place.env["CONDA_PREFIX"] = str(place.write(home / "conda/conda-meta/history", "").parents[1])
    if is_base:
        (home / "conda/condabin").mkdir()
    async with foreground(place) as agent:
        failed, _ = await agent.call("bash", command="mkdir $CONDA_PREFIX/package")
    assert failed == is_base


async def test_a_commands_change_to_configuration_needs_consent(place, home, namespaces):
    config = (place.cwd / ".git/config").read_text()
    script = place.write("script.sh", "true")
    async with foreground(place, None, namespaces) as agent:
        for command in (
            "git config core.hooksPath /tmp",
            "git config alias.st '!sh x'",
            "ln -s ../../script.sh .git/hooks/pre-commit",
            "echo mine > .mcp.json",
            "rm -r .claude && ln -s ~/thesis .claude",
        ):
            await agent.error("bash", command=command)
        assert (place.cwd / ".git/config").read_text() == config
        assert (place.cwd / ".claude/settings.json").read_text() == "{}"
        assert not (place.cwd / ".git/hooks/pre-commit").exists()
        assert not (place.cwd / ".mcp.json").exists()
        assert script.exists() and [p.name for p in (home / "thesis").iterdir()] == ["one.tex"]
        [copy] = agent.session.transcript.folder.rglob(".mcp.json")
        assert copy.read_text() == "mine\n"

        agent.ui.interactive, agent.ui.answer = True, "once"
        await agent.ok("bash", command="echo {} > .mcp.json")
        await agent.ok("bash", command="test -e .mcp.json")
        assert len(agent.ui.questions) == 1 and ".mcp.json" in agent.ui.questions[0]


async def test_git_may_bring_back_configuration_that_the_user_already_has(place, home):
    branches = """set -e
        git switch -qc topic; echo '{ }' > .claude/settings.json; echo a > .claude/added.md
        git add -A; git commit -qm topic; git switch -q --detach main
        echo theirs > .mcp.json; git add -A; git commit -qm theirs
        git update-ref refs/remotes/origin/theirs HEAD; git switch -q main
        echo '{  }' > .claude/settings.json; echo {} > .claude/settings.local.json
    """
    subprocess.run(branches, shell=True, cwd=place.cwd, env=place.env, check=True)
    async with foreground(place, "No") as agent:
        for command in (
            "git stash",
            "git switch -qc new topic; git commit -q --allow-empty -m more",
            "git switch -q main",
            "git stash pop",
        ):
            await agent.ok("bash", command=command)
        assert agent.ui.questions == []
        for command in (
            "git switch -qc theirs origin/theirs",
            "git switch -qf main; echo x > .claude/own; git add .claude/own; git commit -qm own",
            "git rm -q .claude/settings.json; git commit -qm gone",
            "rm .claude/settings.local.json; git commit -q --allow-empty -m untracked",
        ):
            assert "taken back" in await agent.error("bash", command=command), command
    names = sorted(path.name for path in (place.cwd / ".claude").iterdir())
    assert names == ["settings.json", "settings.local.json"]


async def test_the_app_shows_the_whole_command_before_it_leaves_the_sandbox(place, home):
    leave = calls(("bash", {"command": "true\ntouch ~/out", "unsandboxed": "it is needed"}))
    async with open_app(place, Cast([leave])) as user:
        user.send("Go")
        await user.see("outside the sandbox?", "reason: it is needed", without=["always"])
        assert "true" not in user.line("│ touch ~/out")
        await user.answer("Yes, this once", "once")
        await user.see("parent finished")
    assert (home / "out").exists()


async def test_always_covers_one_subcommand_in_later_sessions_too(place, home):
    def outside(agent, command):
        return agent.call("bash", command=command, unsandboxed="it is the user's wish")

    async with foreground(place, "once") as agent:
        assert await outside(agent, "cat ~/.aws/credentials") == (False, SECRET)
        assert "$ cat ~/.aws/credentials" in agent.ui.questions[0]
        assert "the user's wish" in agent.ui.questions[0]
        await agent.ok("write", path="~/notes.txt", content="one")
        agent.ui.answer = "No"
        assert "said no" in await agent.error("write", path="~/notes.txt", content="two")
        agent.ui.answer = "always"
        await outside(agent, "git config --global a.b one")
        await agent.ok("write", path="~/notes.txt", content="three")
    async with foreground(place) as agent:
        await agent.ok("edit", path="~/notes.txt", oldText="three", newText="four")
        assert not (await outside(agent, "git config --global a.b 'two; (2)'"))[0]
        for other in ("git config --global a.b 3; true", "git status"):
            assert "--no-sandbox" in (await outside(agent, other))[1]
    assert "two; (2)" in (home / ".gitconfig").read_text()


def test_always_is_offered_only_where_two_words_say_what_runs():
    assert program_and_subcommand('git push -u origin "a b" 2>&1') == "git push"
    for line in (
        *(f"git push{rest}" for rest in ("; x", " && x", " | x", "\nx", " $(x)", ' "`x`"', " > x")),
        *("git push --exec=x", "A=b git push", "git -c a=b push", "sudo git push", "sh deploy"),
        *("./deploy now", "make", "git push 'open"),
    ):
        assert program_and_subcommand(line) is None, line


async def test_only_the_user_turns_the_sandbox_off(place, home, monkeypatch):
    async def is_confined(**options):
        async with foreground(place, **options) as agent:
            failed, _ = await agent.call("read", path="~/.aws/credentials")
            await agent.call("read", path="~/.aws/credentials")
            return failed, agent.ui.notices

    place.write(".coordinator/settings.json", {"sandbox": False})
    assert (await is_confined(approve=True))[0]
    assert await is_confined(approve=False, sandbox=False) == (False, [])
    assert await is_confined(approve=False, settings={"sandbox": False}) == (False, [])
    monkeypatch.setattr("coordinator.tools.machine.Machine.sandboxed", False)
    failed, [notice] = await is_confined(approve=False)
    assert not failed and "no sandbox" in notice


async def test_a_child_cannot_ask_to_leave_its_sandbox(place, home):
    offered = {}

    def step(name, reply):
        def note(request):
            offered[name] = "unsandboxed" in json.dumps([t.parameters for t in request.tools])
            return reply

        return [note]

    leave = calls(("bash", {"command": "touch ~/out", "unsandboxed": "please"}))
    cast = Cast(step("parent", calls(start("kid"))), kid=step("kid", leave))
    async with place.session(cast, ui=RecordingUI("once")) as session:
        await session.prompt("Go")
    assert offered == {"parent": True, "kid": False}
    assert not (home / "out").exists()


async def test_a_command_cannot_start_a_job_that_spends_outside_the_cap(place):
    command = "echo a > items; subagents run 'Do {item}' --items items --out out.jsonl"
    async with place.session(Cast([calls(("bash", {"command": command}))])) as session:
        await session.prompt("Go")
        assert "Use the subagent tool" in results(session)[0]
        typed = await run_user_command(session, "printenv COORDINATOR_AGENT")
        assert typed["output"] == ""


async def test_a_command_can_list_children_although_the_keys_are_hidden(place, home, namespaces):
    place.write(place.home / "auth.json", {"openai": {"type": "api_key", "key": "dummy"}})
    place.write(place.home / "models.json", {"providers": {}})
    steps = [calls(start("kid")), calls(("bash", {"command": "subagents list; subagents prune"}))]
    async with place.session(Cast(steps, kid=["Finished."])) as session:
        session.host.machine.guardian.has_namespaces = namespaces
        await session.prompt("Go")
        listed, refusal, _ = results(session)[1].partition("Use the subagent tool")
    assert "kid" in listed and refusal
