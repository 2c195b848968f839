import os
import socket
import sys

import anyio
import pytest

from coordinator.tools.processes import linux
from coordinator.tools.sandbox import seatbelt
from coordinator.tools.workspace import Confinement

GIT = "git -c user.name=test -c user.email=test@example.com"


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("mine")
    return tmp_path / "outside"


async def test_no_write_leaves_the_workspace(child, root, outside):
    (root / "folder").symlink_to(outside)
    (root / "link").symlink_to(outside / "file")
    (root / "dangling").symlink_to(outside / "new")
    for path in (f"{outside}/file", "../outside/new", "folder/new", "link", "dangling"):
        for result in (
            await child.call("write", path=path, content="x"),
            await child.call("bash", command=f"echo x > {path}"),
        ):
            assert result["isError"]
            assert "You can write only in" in result["text"]
            assert "subagents.writable" in result["details"]["refused"]
    for command in ("rm folder/file", "mv folder/file .", "ln folder/file hard && echo x > hard"):
        await child.error("bash", command=command)
    assert (os.listdir(outside), (outside / "file").read_text()) == (["file"], "mine")
    assert await child.ok("bash", command="cat link") == "mine"


async def test_the_refusal_names_the_folder(child, outside):
    result = await child.call("bash", command=f"touch {outside}/new; true")
    assert f"add {outside} to subagents.writable" in result["details"]["refused"]
    home = await child.call("bash", command="chmod 777 ~")
    assert "subagents.writable" not in home["details"]["refused"]
    quoted = await child.call("bash", command="echo 'raise Error(\"Permission denied\")'")
    assert "refused" not in quoted["details"]


async def test_a_denial_with_another_cause_gets_no_wrong_advice(child, outside, monkeypatch):
    script = await child.call("bash", command="touch run.sh; ./run.sh")
    assert "Permission denied" in script["text"] and "refused" not in script["details"]
    monkeypatch.chdir(outside)  # the whole path may be too long for a socket
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("server.sock")
        error = f"docker: dial unix {outside}/server.sock: connect: permission denied"
        connection = await child.call("bash", command=f"echo {error}; false")
    assert "refused" not in connection["details"]
    write = await child.call("bash", command="touch ../outside/skill.md")
    assert "subagents.writable" in write["details"]["refused"]


async def test_what_is_writable(new_agent, new_child, child, outside):
    await child.ok("bash", command='touch a "$TMPDIR/a" ~/.cache/pip/a 2>/dev/null >/dev/stdout')
    temp = (await child.ok("bash", command="echo $TMPDIR")).strip()
    await child.ok("write", path=f"{temp}/b", content="x")
    other = new_child(writable=(str(outside),))
    await other.ok("bash", command=f"touch {outside}/a")
    await other.ok("write", path=f"{outside}/b", content="x")
    await other.error("bash", command=f"touch {temp}/c")
    await new_agent().ok("bash", command=f"touch {outside}/foreground")


async def test_readonly(new_child, root, namespaces):
    (root / "a").write_text("a")
    child = new_child(readonly=True, writable=(str(root.parent),))
    assert "read-only" in (await child.edit("a", "a", "b"))["text"]
    assert (await child.workspace.run(["touch", "b"])).code == 1
    assert await child.ok("bash", command="cp a $TMPDIR && cat $TMPDIR/a") == "a"
    removal = await child.call("bash", command="rm a")
    assert namespaces or "readonly" in removal["details"]["refused"]
    assert os.listdir(root) == ["a"]


@pytest.mark.parametrize(
    "path",
    [
        ".git/hooks/x",
        "sub/.git",
        ".GIT/config",
        ".coordinator/x",
        "alias/x",
        "shared/x",
        "sub/.mcp.json",
        ".opencode/plugin/x.js",
        "opencode.json",
        "sub/opencode.jsonc",
    ],
)
async def test_file_tools_refuse_git_and_agent_configuration(new_agent, root, path):
    (root / "alias").symlink_to(".pi")
    (root / ".claude").symlink_to("shared")
    result = await new_agent(Confinement()).call("write", path=path, content="x")
    assert "may not change" in result["details"]["refused"]
    await new_agent().ok("write", path=path, content="x")


async def test_the_home_is_refused_except_for_a_worktree_in_it(new_agent, tmp_path):
    home = tmp_path / "home/.coordinator"
    (home / "worktrees/one").mkdir(parents=True)
    child = new_agent(Confinement(writable=(str(home),)), home / "worktrees/one")
    await child.ok("write", path="a", content="x")
    await child.error("write", path=".git/config", content="x")
    await child.error("write", path=str(home / "settings.json"), content="x")
    await new_agent(Confinement(), home).error("write", path="settings.json", content="x")


async def test_a_repository_that_a_child_makes_is_its_own_but_hooks_are_flagged(child, need):
    need("git")
    await child.ok("bash", command="git init -q")
    work = f"touch a && git add a && {GIT} commit -qm one && git switch -qc topic && git gc -q"
    assert (await child.call("bash", command=work))["details"] == {
        "exitCode": 0,
        "truncated": False,
    }
    command = "touch .git/hooks/pre-commit; git config a.b c; mkdir .claude; touch .claude/x"
    assert (await child.call("bash", command=command))["details"]["flags"] == [
        ".claude/x was added",
        ".git/config was changed",
        ".git/hooks/pre-commit was added",
    ]


async def test_a_background_job_is_flagged_with_the_next_command(child, root):
    job = "until [ -e go ]; do sleep .01; done; touch .mcp.json"
    await child.ok("bash", command=f"({job}) &")
    (root / "go").touch()
    with anyio.fail_after(20):
        while not (root / ".mcp.json").exists():
            await anyio.sleep(0.01)
    assert (await child.call("bash", command="true"))["details"]["flags"] == [".mcp.json was added"]


async def test_a_cancelled_command_is_flagged_after_close(child):
    with anyio.CancelScope() as scope:
        command = "touch .mcp.json; echo changed; sleep 300"
        await child.call("bash", lambda _: scope.cancel(), command=command)
    await child.workspace.close()
    assert await child.workspace.late_flags() == [".mcp.json was added"]
    assert await child.workspace.late_flags() == []


async def test_a_command_beside_a_cancelled_one_does_not_hide_its_change(child, root):
    started, changed = anyio.Event(), anyio.Event()

    def listen(update):
        (changed if "changed" in update["details"]["delta"] else started).set()

    command = "echo on; until [ -e go ]; do sleep .01; done; touch .mcp.json; echo changed; sleep 9"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(child.workspace.call, "bash", {"command": command}, listen)
        await started.wait()
        await child.ok("bash", command="true")
        (root / "go").touch()
        await changed.wait()
        tasks.cancel_scope.cancel()
    await child.workspace.close()
    assert await child.workspace.late_flags() == [".mcp.json was added"]


async def test_configuration_in_subfolders_is_flagged_after_close(new_agent, child):
    await new_agent().ok("bash", command="mkdir -p sub/.pi; touch sub/.pi/earlier; sleep .02")
    names = ["sub/.git/hooks/pre-commit", "sub/in/.claude/settings.json"]
    for name in (*names, "sub/.git/index", "sub/plain", "node_modules/x/.husky/y"):
        await child.ok("bash", command=f"mkdir -p {os.path.dirname(name)}; touch {name}")
    await child.workspace.close()
    assert await child.workspace.late_flags() == [f"{name} was written" for name in names]
    assert await child.workspace.late_flags() == []


async def test_a_later_child_is_flagged_in_folders_that_were_searched_before(new_child, root):
    (root / "sub/in").mkdir(parents=True)
    (root / "sub/.mcp.json").touch()
    for command, written in [
        ("true", []),
        ("echo x > sub/.mcp.json", ["sub/.mcp.json"]),
        ("touch sub/in/.mcp.json", ["sub/in/.mcp.json"]),
        ("touch sub/plain; mkdir -p new/in", []),
        ("touch new/in/.mcp.json", ["new/in/.mcp.json"]),
        ("mv new moved; echo x > moved/in/.mcp.json", ["moved/in/.mcp.json"]),
    ]:
        await anyio.sleep(0.03)  # only a folder that has settled is remembered
        child = new_child()
        await child.ok("bash", command=command)
        await child.workspace.close()
        assert await child.workspace.late_flags() == [f"{name} was written" for name in written]


@pytest.mark.parametrize("path", [".husky/pre-commit", "sub/.githooks/x", "hooks/pre-push"])
async def test_a_hook_that_a_file_tool_changes_is_flagged(new_agent, root, path):
    (root / ".git").mkdir()
    (root / ".git/hooks").symlink_to("../hooks")
    child = new_agent(Confinement())
    written = await child.call("write", path=path, content="a")
    assert written["details"]["flags"] == [f"{path} was added"]
    assert (await child.edit(path, "a", "b"))["details"]["flags"] == [f"{path} was changed"]
    assert "flags" not in (await child.call("write", path="plain", content=""))["details"]


async def test_python_has_semaphores_terminals_and_temp_files(child):
    code = "import multiprocessing as m, os, tempfile; m.Lock(); os.openpty(); tempfile.mkdtemp()"
    await child.ok("bash", command=f"{sys.executable} -c '{code}'")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
async def test_a_child_cannot_read_the_environment_of_other_processes(child, agent, key):
    async with await anyio.open_process(["/bin/cat"], env={"KEY": key}) as holder:
        await holder.stdin.send(b"started")
        await holder.stdout.receive()
        command = f"wc -c < /proc/{holder.pid}/environ"
        assert int(await agent.ok("bash", command=command)) == len(f"KEY={key}\0")
        assert "Permission denied" in await child.error("bash", command=command)


def test_a_path_cannot_alter_the_seatbelt_profile():
    path = '/a") (allow default) ("'
    argv = seatbelt.command(["ls"], {path: "write"}, scope_signals=False)
    assert path not in argv[2]
    assert argv[3:] == [f"-DP0={path}", "--", "ls"]


def test_the_seatbelt_profile_puts_inner_layers_last():
    layers = {"/p/.git": "read", "/p": "write", "/p/keys": "none"}
    argv = seatbelt.command(["ls"], layers, scope_signals=True)
    assert argv[3:6] == ["-DP0=/p", "-DP1=/p/.git", "-DP2=/p/keys"]
    assert argv[2].endswith(
        "(deny signal) (allow signal (target same-sandbox)) "
        '(allow file-read-data file-write* (subpath (param "P0"))) '
        '(deny file-write-unlink (literal (param "P0"))) '
        '(allow file-read-data (subpath (param "P1"))) (deny file-write* (subpath (param "P1"))) '
        '(deny file-read-data file-write* (subpath (param "P2")))'
    )


async def test_modes_change_only_where_a_child_may_write(new_child, root, outside, namespaces):
    (root / "a").write_text("a")
    (root / "link").symlink_to(outside / "file")
    modes = lambda: [path.stat().st_mode for path in (root, root / "a", outside / "file")]  # noqa: E731
    before, reader, writer = modes(), new_child(readonly=True), new_child()
    refused = await reader.call("bash", command="chmod -R 700 .")
    assert namespaces or "readonly" in refused["details"]["refused"]
    await writer.error("bash", command="chmod 700 link")
    if namespaces:
        await reader.ok("bash", command="/bin/chmod 700 a")
    assert modes() == before
    await writer.ok("bash", command="chmod +x a && test -x a")
    await reader.ok("bash", command="cd $TMPDIR && touch b && chmod +x b && test -x b")


async def test_a_readonly_child_cannot_empty_a_cache(new_child, tmp_path):
    jar = tmp_path / "home/.m2/repository/a.jar"
    jar.parent.mkdir(parents=True)
    jar.touch()
    await new_child(readonly=True).call("bash", command="rm -rf ~/.m2/*")
    assert jar.exists()
    await new_child().ok("bash", command="touch ~/.m2/repository/b.jar")


async def test_a_readonly_child_runs_pytest_and_leaves_nothing(new_child, root, temp):
    (root / "test_a.py").write_text("def test_a(): pass")
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    child = new_child(readonly=True, env=tuple(env.items()))
    assert "1 passed" in await child.ok("bash", command=f"{sys.executable} -m pytest -W error")
    await child.workspace.close()
    assert (os.listdir(root), os.listdir(temp)) == (["test_a.py"], [])


@pytest.mark.skipif(
    sys.platform != "linux" or linux.landlock_version() < linux.SCOPES_SIGNALS,
    reason="needs Linux 6.12",
)
async def test_a_child_signals_only_its_own_processes(new_child, child):
    async with await anyio.open_process(["/bin/cat"]) as users:
        assert "only the processes" in await child.error("bash", command=f"kill {users.pid}")
    assert users.returncode == 0
    server = await child.ok("bash", command="sleep 300 & echo $!")
    await new_child().error("bash", command=f"kill {server}")
    await child.ok("bash", command=f"mkdir a b && touch a/c && ln a/c b/c && kill {server}")


async def test_in_the_home_folder_its_dot_files_are_spared(new_child, tmp_path):
    home = tmp_path / "home"
    (home / "notes").mkdir()
    (home / ".bashrc").write_text("mine")
    child = new_child(home)
    for path in (".ssh/authorized_keys", ".bashrc", ".config/autostart/a", "bin/ls"):
        for result in (
            await child.call("write", path=path, content="x"),
            await child.call("bash", command=f"mkdir -p $(dirname {path}) && echo x >> {path}"),
        ):
            assert result["isError"]
            assert "subagents.writable" not in result["details"]["refused"]
    assert (home / ".bashrc").read_text() == "mine"
    await child.ok("write", path="new/a", content="x")
    await child.ok("bash", command="touch notes/a new/b")


async def test_a_write_to_tmp_is_pointed_to_the_temp_folder(child):
    path = f"/tmp/refused-{os.getpid()}"
    for result in (
        await child.call("write", path=path, content="x"),
        await child.call("bash", command=f"echo x > {path}"),
    ):
        assert result["isError"]
        assert "$TMPDIR" in result["text"]
        assert "work around" not in result["text"]
        assert "subagents.writable" not in result["details"]["refused"]
    await child.ok("write", path="$TMPDIR/a", content="x")
    assert await child.ok("bash", command="cat $TMPDIR/a") == "x"


async def test_a_copy_has_its_variables_and_not_the_original(new_child, outside):
    (outside / "deps").mkdir()
    (outside / "deps/a").write_text("dependency")
    child = new_child(hidden=(str(outside),), readable=(f"{outside}/deps",), env=(("A", "b"),))
    assert await child.ok("bash", command=f"echo $A; cat {outside}/deps/a") == "b\ndependency"
    assert await child.ok("read", path=f"{outside}/deps/a") == "dependency"
    for result in (
        await child.call("bash", command=f"cat {outside}/file"),
        await child.call("bash", command=f"touch {outside}/new"),
        await child.call("read", path=f"{outside}/file"),
        await child.call("write", path=f"{outside}/new", content="x"),
    ):
        assert result["isError"]
        assert "private copy" in result["text"]
        assert "writable" not in result["details"]["refused"]
    dependency = await child.call("bash", command=f"touch {outside}/deps/b")
    assert "writable" not in dependency["details"]["refused"]


async def test_commands_go_on_after_their_enclosure_is_killed(child):
    await child.call("bash", command="kill -9 $(ps -o ppid= -p $PPID); sleep 20")
    assert await child.ok("bash", command="echo on") == "on\n"


async def test_no_writable_folder_opens_the_original_of_a_copy(new_child, outside):
    original = outside / "original"
    (original / "deps").mkdir(parents=True)
    rules = {"hidden": (str(original),), "readable": (f"{original}/deps",)}
    for folder in (outside, original):
        child = new_child(writable=(str(folder),), **rules)
        await child.error("bash", command=f"touch {original}/deps/a")
        await child.error("write", path=f"{original}/deps/a", content="x")
