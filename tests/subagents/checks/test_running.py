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


@pytest.mark.parametrize("padding", [0, 200_000])
async def test_a_command_can_have_its_own_variables_and_shell_options(workspace, padding):
    text = "echo $CI; false | true #" + "x" * padding
    own = await workspace.run_command(ShellCommand(text, 60, {"CI": "yes"}, ("-o", "pipefail")))
    plain = await workspace.run_command(ShellCommand(text, 60))
    assert (own.exit_code, own.output) == (1, "yes\n")
    assert (plain.exit_code, plain.output) == (0, "\n")


async def test_no_process_outlives_a_check_or_is_there_for_it(place, workspace):
    await workspace.call("bash", {"command": "sleep 60 & echo $! >before"})
    alone = "! ps -p $(cat before) && { sleep 60 & echo $! >after; }"
    assert (await run_check(workspace, alone, 60))["status"] == "passed"
    assert not any(alive((place.cwd / name).read_text()) for name in ("before", "after"))
