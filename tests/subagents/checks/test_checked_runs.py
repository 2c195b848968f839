"""What `done` means for a child, with a check and without."""

import json

import anyio
import pytest
from mcp import Client

from coordinator import UsageError
from subagents import Subagents
from subagents.mcp_server import build_server
from tests.support.place import RecordingUI, alive
from tests.support.repositories import act, commit, must, sh
from tests.support.scripts import Cast, calls, child, last_text

CHECK = "grep -qx good f || { echo 'f is not good'; exit 1; }"
CLAIM = "All tests pass"


def give_up(reason):
    return calls(("give_up", {"reason": reason}))


async def test_a_false_claim_goes_back_until_the_check_passes(place):
    cast = Cast(a=[sh("echo bad >f"), CLAIM, sh("echo good >f"), "Mended"])
    async with place.session(cast) as session:
        text = await must(session, "start", task="a", check=CHECK)
    assert 'status="done"' in text and 'check="passed"' in text and ">Mended<" in text
    assert CHECK in cast.requests["a"][0]
    assert "exit code 1.\nf is not good" in cast.requests["a"][2]


@pytest.mark.parametrize("retries", [0, 2])
async def test_work_that_keeps_failing_is_failed_and_never_merged(place, retries):
    commit(place, {"f": "old\n"})
    cast = Cast(a=[sh("echo bad >f")])
    async with place.session(cast, subagents={"checkRetries": retries}) as session:
        text = await must(session, "start", task="a", name="a", check=CHECK, isolation="worktree")
        assert 'status="failed"' in text and 'check="failed"' in text and "f is not good" in text
        assert len(cast.requests["a"]) == 2 + retries
        assert (await act(session, "merge", id="a"))[1]
        assert (place.cwd / "f").read_text() == "old\n"
    async with place.session(cast, session.transcript.path) as session:
        assert child(session, "a").run.check["exitCode"] == 1
        assert 'check="failed"' in await must(session, "resume", id="a")
        assert 'check="passed"' in await must(session, "resume", id="a", check="grep bad f")
        await must(session, "merge", id="a")
    assert (place.cwd / "f").read_text() == "bad\n"


async def test_the_caller_comes_before_the_role_and_that_before_the_settings(place):
    place.write(place.home / "agents/tester.md", "---\ncheck: echo role\n---\n")
    async with place.session(Cast(), subagents={"check": "echo settings"}) as session:
        for name, fields, command in (
            ("a", {"agent": "tester", "check": "echo caller"}, "echo caller"),
            ("b", {"agent": "tester"}, "echo role"),
            ("c", {}, "echo settings"),
            ("d", {"readonly": True}, None),
            ("e", {"tools": ["read"]}, None),
        ):
            await must(session, "start", task=name, name=name, **fields)
            outcome = child(session, name).run.check
            assert outcome == (command and {"status": "passed", "command": command})


async def test_a_check_is_no_way_around_a_guard_or_a_choice_of_tools(place):
    def setup(api):
        @api.on_tool_call
        async def guard(call):
            return "no touching" if "touch" in call.arguments.get("command", "") else None

    async with place.session(Cast(), setup=setup) as session:
        text = await must(session, "start", task="a", check="touch f")
        assert 'status="failed"' in text and "no touching" in text
    async with place.session(Cast(), tools=["read", "subagent"]) as session:
        text, refused = await act(session, "start", task="a", check="touch f")
        assert refused and "may not run commands" in text
    assert not (place.cwd / "f").exists()


async def test_a_background_job_cannot_pass_the_check_and_the_report_says_it_ended(place):
    serve = sh("sleep 60 & echo $! >pid")
    async with place.session(Cast(a=[serve], b=[serve, "It is running"])) as session:
        assert 'check="failed"' in await must(session, "start", task="a", check="ps -p $(cat pid)")
        assert 'background_jobs_ended="1"' in await must(session, "start", task="b")
        assert not alive((place.cwd / "pid").read_text())
        assert "background_jobs" not in await must(session, "start", task="c")


async def test_the_check_takes_none_of_the_childs_time(place):
    async with place.session(Cast()) as session:
        assert 'status="done"' in await must(
            session, "start", task="a", check="sleep 1.2", timeout=1
        )


async def test_checks_share_the_cores_while_other_children_go_on(place):
    check = "mkdir lock && until test -e go; do sleep 0.02; done && rmdir lock"
    async with place.session(
        Cast(other=[sh("touch go")]), subagents={"checkRetries": 0, "maxChecks": 1}
    ) as session:
        await must(session, "start", task="a", name="all", items=[*"123"], check=check, wait=False)
        while not (place.cwd / "lock").exists():
            await anyio.sleep(0.01)
        await must(session, "start", task="other")
        assert "3 items: 3 done" in await must(session, "wait", id="all")


@pytest.mark.parametrize(
    "change", ["echo weak >tests/t", "rm -r tests", "mv tests/t t", "touch tests/conftest.py"]
)
async def test_a_change_to_a_protected_file_fails_the_check(place, change):
    commit(place, {"f": "old\n", "tests/t": "strict\n"})
    mend = sh(
        "rm -rf t tests; mkdir -p tests/__pycache__; echo strict | tee tests/{t,__pycache__/t}"
    )
    cast = Cast(a=[sh(f"echo good >f; {change}"), CLAIM], b=[])
    async with place.session(cast, subagents={"checkRetries": 0}) as session:
        agents = Subagents(session)
        handle = await agents.start("a", check=CHECK, protect=["./tests"])
        result = await handle.result()
        assert result.check == "failed" and "protected files were changed: tests/" in result.error
        await handle.retry()
        assert (await handle.result()).check == "failed"
        cast.steps["a"].append(mend)
        await handle.retry()
        assert (await handle.result()).check == "passed"
        by_check = await agents.run("b", check=change, protect=["tests/"])
        assert by_check.status == ("done" if "touch" in change else "failed")  # or it is left out


async def test_what_cannot_be_applied_is_refused_before_anything_is_spent(place):
    async with place.session(cast := Cast()) as session:
        for options, cause in (
            ({"protect": ["tests"]}, "needs a git repository"),
            ({"protect": ["test/"]}, "no folder test/"),
            ({"protect": ["src/test/**/*.py"]}, "no folder src/test"),
            ({"protect": ["../tests"]}, "Cannot protect"),
            ({"check": "mypy {item}"}, "only a batch"),
            ({"check": ""}, "cannot be"),
        ):
            with pytest.raises(UsageError, match=cause):
                await Subagents(session).run("a", **options)
    assert not cast.requests


async def test_a_checked_batch_of_writers_is_isolated_and_gets_its_item(place):
    commit(place, {"f": "old\n"})
    cast = Cast(a=[sh("echo a 1 >f")], b=[sh("echo 'b ; false' >f")], c=[sh("echo no >f")])
    async with place.session(cast) as session:
        items = ["a 1", "b ; false", "c"]
        text = await must(session, "start", task="{item}", items=items, check="grep -x '{item}' f")
    assert "2 done, 1 failed" in text and "merge applies" in text
    assert (place.cwd / "f").read_text() == "old\n"


async def test_a_child_that_gives_up_has_failed_with_no_check_and_no_further_turn(place):
    cast = Cast(a=[give_up("The API is gone"), "Found it"])
    async with place.session(cast) as session:
        text = await must(session, "start", task="a", name="a", check="touch checked")
        assert 'status="failed"' in text and "It gave up: The API is gone" in text
        assert len(cast.requests["a"]) == 1 and not (place.cwd / "checked").exists()
        assert 'status="done"' in await must(session, "resume", id="a")


@pytest.mark.parametrize(
    ("commands", "left"),
    [
        (["python -m unittest nothing"], "python -m unittest nothing"),
        (["sh t", "echo tidy", "grep -r absent ."], "sh t"),
        (["cd . && sh t", "echo : >t", "X=1 sh t"], None),
        (["ls absent"], None),
    ],
)
async def test_without_a_check_a_command_left_failing_is_shown(place, commands, left):
    ui = RecordingUI()
    async with place.session(Cast(a=[*map(sh, commands), CLAIM]), ui=ui) as session:
        text = await must(session, "start", task="a", name="a")
    told = [notice for notice in ui.notices if "failing" in notice]
    assert told == ([f"Subagent a is done, but left a command failing: {left}"] if left else [])
    assert f'left_failing="{left}"' in text if left else "left_failing" not in text


async def test_a_small_batch_shows_the_reports_that_fit(place):
    cast = Cast(a=["From a\nb: done"], b=["long " * 500], c=["From c"])
    async with place.session(cast, subagents={"maxReportCharacters": 1000}) as session:
        text = await must(session, "start", task="{item}", items=[*"abc"])
    assert "a: done\n    From a\n    b: done" in text and "From c" in text
    assert "long" not in text and "results.jsonl" in text and "left out" not in text


@pytest.mark.parametrize("ending", ["done", "failed", "gave up", "escalated"])
async def test_a_crash_after_any_entry_changes_neither_the_outcome_nor_the_retries(place, ending):
    def weak(request):
        if ending == "gave up":
            return give_up("no")
        return "right" if ending == "done" and "not accepted" in last_text(request) else CLAIM

    def setup(api):
        api.host.models.add_scripted(lambda request: "right", id="strong")

    # The check passes once the child's file holds a right answer.
    options = {"setup": setup, "subagents": {"checkRetries": 1, "readable": [str(place.home)]}}
    check = f'grep -rq \'"text":"righ[t]"\' {place.home}/sessions'
    async with place.session(weak, **options) as session:
        more = {"escalate": "strong"} if ending == "escalated" else {}
        handle = await Subagents(session).start("a", name="a", check=check, **more)
        before = session.transcript.path.read_bytes()
        expected, path = await handle.result(), child(session, "a").path
    assert expected.status == ("done" if ending in ("done", "escalated") else "failed")
    lines = path.read_bytes().splitlines(keepends=True)
    for count in range(1, len(lines) + 1):
        session.transcript.path.write_bytes(before)
        path.write_bytes(b"".join(lines[:count]))
        async with place.session(weak, session.transcript.path, **options) as again:
            result = await Subagents(again).find("a").result()
        assert (result.status, result.check, result.error, result.text) == (
            *(expected.status, expected.check, expected.error, expected.text),
        )
        assert kinds(path.read_bytes().splitlines()) == kinds(lines)


def kinds(lines):
    """The replies, and what the host told the child."""
    entries = [json.loads(line) for line in lines]
    roles = (e.get("message", {}).get("role") or e["type"] for e in entries)
    return [role for role in roles if role in ("user", "assistant", "custom_message")]


async def test_an_mcp_client_can_give_a_check_and_protect_files(place):
    commit(place, {"f": "old\n"})
    cast = Cast(a=[sh("echo good >f")], b=[sh("echo good >f")])
    async with place.session(cast) as session, Client(build_server(session)) as client:
        (tool,) = (await client.list_tools()).tools
        assert {"check", "protect", "escalate"} <= tool.input_schema["properties"].keys()
        for task, glob, verdict in (("a", "f", "failed"), ("b", "other", "passed")):
            start = {"action": "start", "task": task, "check": CHECK, "protect": [glob]}
            result = await client.call_tool("subagent", start)
            assert f'check="{verdict}"' in result.content[0].text
