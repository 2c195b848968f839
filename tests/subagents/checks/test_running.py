"""One check in a real workspace."""

import pytest

from coordinator.tools.workspace import Confinement, ShellCommand
from subagents.checks.command import describe_failure, run_check
from tests.support.place import alive


@pytest.fixture
async def workspace(place):
    async with place.host() as host:
        yield host.machine.workspace(place.cwd, place.root / "scratch", Confinement())


@pytest.mark.parametrize(
    ("command", "status", "reason"),
    [
        ("echo fine", "passed", None),
        ("exit 3", "failed", "exit code 3"),
        ("kill -9 $$", "failed", "exit code 137"),
        ("touch ../outside", "failed", "exit code 1"),
        ("true && mypyy a.py", "unrunnable", "mypyy is not on the PATH"),
        ("echo 'open", "unrunnable", "unexpected EOF"),
        ("false 2>&1 | tail -20 && echo fine", "failed", "exit code 1"),
        ("trap : EXIT; f() (cd . && false | cat); f", "failed", "exit code 1"),
        ("f() { false | cat; }; f", "failed", "exit code 1"),
        ("false && true\ntrue", "failed", "exit code 1"),
        ("! true; true", "failed", "exit code 1"),
        ("yes | head -1 && test $CI = true", "passed", None),
        ("! (echo a.ts; exit 2) | grep a.ts", "failed", "exit code 1"),
        ("! (echo b.ts; exit 2) | grep a.ts", "passed", None),
        ("! tscc 2>&1 | grep a.ts", "unrunnable", "tscc is not on the PATH"),
        ('test -z "$(tscc)"', "unrunnable", "tscc is not on the PATH"),
        ("! timeout 9 tscc | grep a.ts", "unrunnable", "tscc is not on the PATH"),
        ("! python -Sm mypyy | grep a.py", "unrunnable", "no module mypyy"),
        ("! ./tsc | grep a.ts", "failed", "exit code 127"),
        ("test $(grep TODO /dev/null | wc -l) = 0; false || true # a; false", "passed", None),
        ("if false; then\n false\nelse cat <<E \\\n | cat\na; b\nE\nfi", "passed", None),
        ("set +e; false | true; false; test $? = 1", "passed", None),
        ("false | tail || true # may fail\nfalse | tail || :; true", "passed", None),
        ("false | tail || true; false | tail", "failed", "exit code 1"),
        ("false | tail # || true", "failed", "exit code 1"),
        ("false | tail || exit 1", "failed", "exit code 1"),
        ("tscc | tail || true", "unrunnable", "tscc is not on the PATH"),
        ("./to-be-written.sh", "failed", "exit code 127"),
        ("echo a_'t'ypo_in_the_work >s; sh ./s", "failed", "exit code 127"),
    ],
)
async def test_the_outcome_tells_the_works_faults_from_the_commands(
    workspace, command, status, reason
):
    outcome = await run_check(workspace, command, 60)
    assert (outcome["status"], outcome["command"]) == (status, command)
    assert reason in outcome["reason"] if reason else "reason" not in outcome


async def test_the_shells_errors_name_the_line_of_the_check(workspace):
    outcome = await run_check(workspace, "true; true\n\ncd missing", 60)
    assert outcome["output"].startswith("bash: line 3: cd: missing")


async def test_one_that_hangs_fails(workspace):
    outcome = await run_check(workspace, "sleep 60", 0.2)
    assert (outcome["status"], outcome["reason"]) == ("failed", "timed out after 0.2 s")
    assert "larger timeout" not in outcome["output"]


async def test_a_failure_keeps_the_end_of_its_output(workspace):
    output = (await run_check(workspace, "seq 1500; echo why >&2; false", 60))["output"]
    assert output.endswith("1500\nwhy") and "\n5\n" not in output


@pytest.mark.parametrize("output", ["", "[Exit code 7]", "a\n[Timed out after 1 s]\nb"])
async def test_the_output_is_exactly_what_the_command_printed(workspace, output):
    assert (await run_check(workspace, f"printf '{output}'; false", 60))["output"] == output


async def test_hints_reach_the_child_but_are_no_part_of_the_output(workspace):
    outcome = await run_check(workspace, "touch ../outside", 60)
    assert outcome["output"].startswith("touch: ") and "\n" not in outcome["output"]
    assert "The sandbox may have refused a write" in describe_failure(outcome)


async def test_a_hook_that_a_passing_check_adds_is_flagged(workspace):
    await workspace.run_command(ShellCommand("mkdir sub; echo {} >sub/.mcp.json"))
    await workspace.close()
    assert await workspace.late_flags() == ["sub/.mcp.json was written"]


async def test_a_pipe_hides_no_failure_from_a_childs_own_command(workspace):
    for command, code in (
        ("sh -c 'exit 3' 2>&1 | tail -20", 3),
        ("sh -c 'exit 3' | tail #" + "x" * 200_000, 3),
        ("yes | head -1", 0),
        ("! sh -c 'exit 3' | grep a", 0),
        ("grep a /dev/null | head", 0),
    ):
        result = await workspace.call("bash", {"command": command})
        assert result["details"]["exitCode"] == code, command[:50]


async def test_no_process_outlives_a_check_or_is_there_for_it(place, workspace):
    await workspace.call("bash", {"command": "sleep 60 & echo $! >before"})
    alone = "! ps -p $(cat before) && { sleep 60 & echo $! >after; }"
    assert (await run_check(workspace, alone, 60))["status"] == "passed"
    assert not any(alive((place.cwd / name).read_text()) for name in ("before", "after"))
