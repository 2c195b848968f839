"""Workflows in this process, with a scripted model."""

import json
import random
import re
import subprocess
import sys
from collections import Counter

import anyio
import pytest

from coordinator import Price, Reply, UsageError, text_of
from subagents import Subagents
from subagents.options import By, set_by
from subagents.run.team import team_of
from subagents.workflows import interpreter, language
from subagents.workflows.calls import Calls
from tests.support.place import RecordingUI
from tests.support.repositories import commit
from tests.support.runners import ScriptedRunner
from tests.support.workflows import FAN, TEXTS, Echo, agents_of, hangs_once, tool


async def test_a_failed_child_is_a_result_and_the_last_expression_is_the_one_report(place):
    model = Echo(list=lambda _: '["a", "bad"]', bad=lambda _: Reply(error="out of order"))
    script = """import asyncio
found = await run("list", {"type": "array"}, readonly=True)
progress(f"{len(found.value)} found")
print("printed")
results = await asyncio.gather(*[run(task) for task in found.value])
{"all": [(r.status, r.value, r.error) for r in results], "cost": results[0].cost > 0}
"""
    async with agents_of(place, model) as agents:
        result = await agents.workflow(script)
        assert result.value == {
            "all": [["done", "did a", ""], ["failed", None, "out of order"]],
            "cost": True,
        }
        assert json.loads(result.text) == result.value
        assert result.cost == pytest.approx(agents.cost) and result.cost > 0
        assert result.evidence["flags"][0].startswith("1 of its 3 children not done")
        roster = team_of(agents.session).roster
        assert roster.started[0].progress == ["2 found", "printed"]
        assert len(roster.started) == 1 and not roster.unread and not roster.active


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("(await run('b')).txt", "no attribute `txt`"),
        ("await run('b', read_only=True)", "read_only"),
        ("run('b')", "not awaited"),
        ("if run('b'): pass", "always truthy"),
        ("import subprocess", "subprocess"),
        ("import textwrap", "No module named 'textwrap'"),
        ("from subagents import run", "need no import"),
        ("import asyncio; await asyncio.gather(run('b'), return_exceptions=True)", "no keywords"),
        ("(await run('b')).status in ('done', 'ok')", "never 'ok'"),
        ("await run('b', thinking='huge')", "huge"),
        ("def f(:", "Expected"),
    ],
)
async def test_a_mistake_is_refused_with_its_line_before_anything_is_spent(place, mistake, cause):
    async with agents_of(place, model := Echo()) as agents:
        with pytest.raises(UsageError, match=f"line 2: .*{cause}"):
            await agents.workflow(f"await run('a')\n{mistake}")
        assert not model.asked and not team_of(agents.session).roster.by_id


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("open('notes.txt').read()", "line 2: PermissionError"),
        ("import time; time.time()", "line 2: .*not supported"),
        ("import os; os.environ", "line 2: .*not supported"),
        ("'x' * 10**10", "line 2: MemoryError"),
        ("while True: progress('.')", "does a loop never end. See the while at line 2"),
        ("await run('b', agent='nobody')", "line 2: .*Unknown agent"),
        ("await run('b', max_cost=0)", "line 2: .*max_cost cannot be 0"),
        ("await run('b', **json.loads('{\"items\": [1]}'))", "line 2: .*one new child"),
        ("await asyncio.gather(*[run('b') for _ in range(50)])", "40 calls at most"),
    ],
)
async def test_a_script_has_no_files_or_clock_and_keeps_to_limits(place, monkeypatch, code, cause):
    monkeypatch.setitem(interpreter._LIMITS, "max_turn_duration_secs", 0.5)
    monkeypatch.setattr(language, "MAX_CALLS", 40)
    place.write("notes.txt", "mine")
    async with agents_of(place, model := Echo()) as agents:
        result = await agents.workflow(f"import asyncio, json; await run('a')\n{code}")
    assert result.status == "failed" and re.search(cause, result.error)
    assert model.asked == {"a": 1}


async def test_an_edit_pays_only_for_calls_that_are_new_wherever_they_stand(place):
    chance, model, most = random.Random(0), Echo(), Counter()
    async with agents_of(place, model) as agents:
        for _ in range(6):
            tasks = chance.choices("abcd", k=chance.randint(1, 6))
            script = f"[{', '.join(f'(await run({task!r})).text' for task in tasks)}]"
            assert (await agents.workflow(script, name="w")).value == [f"did {t}" for t in tasks]
            most |= Counter(tasks)
            assert model.asked == most


async def test_a_replay_gives_results_in_the_order_in_which_they_first_came(place):
    async def after_the_next(request):
        number = int(text_of(request.messages[0]["content"]).split()[1])
        while len(workflow().progress) < 2 - number:
            await anyio.sleep(0.01)
        return str(number)

    script = """import asyncio
seen = []
async def one(n):
    seen.append((await run(f"slow {n}")).text)
    progress("one more")
await asyncio.gather(*[one(n) for n in range(3)])
(await run(f"sum {seen}")).text
"""
    async with agents_of(place, model := Echo(slow=after_the_next)) as agents:

        def workflow():
            return team_of(agents.session).roster.find("w")

        assert (await agents.workflow(script, name="w")).value == "did sum ['2', '1', '0']"
    async with agents_of(place, model, agents.session.transcript.path) as agents:
        assert (await agents.workflow(script, name="w")).value == "did sum ['2', '1', '0']"
    assert sum(model.asked.values()) == 4


@pytest.mark.parametrize("ending", ["stop", "quit", "quit and edit"])
async def test_an_unfinished_child_goes_on_and_a_finished_one_is_kept(place, ending):
    begun = anyio.Event()
    model = Echo(slow=hangs_once(begun), bad=lambda _: Reply(error="no"))
    script = "[(await run(task)).text for task in ['a', 'bad', 'slow']]"
    async with agents_of(place, model) as agents:
        await tool(agents, script=script, name="w", wait=False)
        await begun.wait()
        assert "stop it before" in await tool(agents, id="w", script="1 + 1")
        if ending == "stop":
            assert "1 done, 1 failed, 1 stopped" in await tool(agents, "stop", id="w")
    async with agents_of(place, model, agents.session.transcript.path) as agents:
        if ending == "quit and edit":
            said = await tool(agents, id="w", script=f"await run('first')\n{script}")
            assert model.asked.pop("first") == 1
        else:
            said = await tool(agents, "resume", id="w")
        assert '["did a","","continued"]' in said
        assert not team_of(agents.session).roster.interrupted
    assert model.asked == {"a": 1, "bad": 1, "slow": 2}


async def test_a_child_that_ends_while_the_script_is_replayed_is_not_run_again(place, monkeypatch):
    begun, asked, start = anyio.Event(), anyio.Event(), Calls.start

    async def late(self, key, arguments):
        asked.set()
        await team.scheduler.until_settled(team.roster.children)
        return await start(self, key, arguments)

    async def once_asked(request):
        await asked.wait()
        return "continued"

    async with agents_of(place, Echo(slow=hangs_once(begun))) as agents:
        await tool(agents, script=TEXTS, args=["slow"], wait=False)
        await begun.wait()
    monkeypatch.setattr(Calls, "start", late)
    async with agents_of(
        place, model := Echo(slow=once_asked), agents.session.transcript.path
    ) as agents:
        team = team_of(agents.session)
        assert '["continued"]' in await tool(agents, "wait")  # it continues both at once
    assert model.asked == {"slow": 1}


async def test_a_parent_that_was_cut_off_is_given_its_workflow_and_one_report(place):
    def parent(request):
        said = text_of(request.messages[-1]["content"])
        if len(request.messages) == 1:
            return Reply(calls=[("subagent", {"action": "workflow", "script": script})])
        return said if "did a" in said else Reply(calls=[("subagent", {"action": "wait"})])

    script, begun = "[(await run(task)).text for task in ['a', 'slow']]", anyio.Event()
    model = Echo(go=parent, slow=hangs_once(begun))
    async with agents_of(place, model) as agents:
        agents.session.send("go")
        await begun.wait()
    async with agents_of(place, model, agents.session.transcript.path) as agents:
        said = (await agents.session.prompt("continue")).text
        assert said.count("<subagent ") == 1 and '["did a","continued"]' in said
        assert "do not start it again" in agents.session.transcript.path.read_text()
    assert model.asked["a"] == 1


async def test_a_failing_script_ends_its_children_and_a_mended_one_continues_them(place):
    begun = anyio.Event()

    async def once_begun(request):
        await begun.wait()
        return "0"

    model = Echo(slow=hangs_once(begun), zero=once_begun)
    script = """import asyncio
async def ratio():
    return 1 // int((await run("zero")).text)
[each for each in await asyncio.gather(ratio(), run("slow"))][0]
"""
    async with agents_of(place, model) as agents:
        said = await tool(agents, script=script, name="w")
        assert "line 3: ZeroDivisionError" in said and "1 done, 1 stopped" in said
        assert not team_of(agents.session).roster.active
        assert (await agents.workflow(script.replace("//", "+"), name="w")).value == 1
    assert model.asked == {"zero": 1, "slow": 2}


@pytest.mark.parametrize("whose", ["session", "workflow"])
async def test_the_cap_ends_it_as_limited_and_a_higher_one_lets_it_finish(place, whose):
    model = Echo(t=lambda _: Reply("ok", input_tokens=1000, output_tokens=1000))
    script = "[(await run(f't {n}')).status for n in range(12)]"
    fields, path = {"max_tokens": 1024}, None
    for cap, status in ((0.12, "limited"), (5, "done")):
        options = {"max_cost": cap} if whose == "session" else {}
        async with place.session(model, path, model=fields, **options) as session:
            own = None if options else cap
            result = await Subagents(session).workflow(script, name="w", max_cost=own)
            assert result.status == status and 0 < result.cost <= cap
            path = session.transcript.path
    assert result.value == ["done"] * 12
    assert sum(model.asked.values()) <= 13  # the one that met the cap may have had a closing turn


async def test_a_childs_own_cap_is_a_result_for_the_script(place):
    async with agents_of(place, Echo()) as agents:
        result = await agents.workflow("(await run('a', max_cost=0.000001)).status", max_cost=5)
    assert (result.status, result.value) == ("done", "limited")


async def test_the_time_limit_is_for_the_whole_workflow(place):
    async with agents_of(place, Echo(slow=lambda _: anyio.sleep_forever())) as agents:
        result = await agents.workflow(TEXTS, "slow", timeout=0.5)
        assert result.status == "limited" and "time limit of 0.5 s" in result.error
        assert not team_of(agents.session).roster.active


async def test_guards_see_each_child_and_each_command(place):
    def setup(api):
        async def guard(call):
            return (
                "not that"
                if "forbidden" in (call.arguments.get("task"), call.arguments.get("command"))
                else None
            )

        api.on_tool_call(guard)

    async with agents_of(place, model := Echo(), setup=setup) as agents:
        errors = (await agents.workflow(FAN + "[r.error for r in results]", "a", "forbidden")).value
        assert errors[0] == "" and errors[1].endswith("not that") and model.asked == {"a": 1}
        assert (await agents.workflow("await shell('forbidden')")).error.endswith("not that")


@pytest.mark.parametrize("option", ["model", "escalate"])
@pytest.mark.parametrize("agrees", [True, False])
async def test_a_more_expensive_model_needs_the_users_approval_once(place, option, agrees):
    async with place.session(model := Echo(), ui=(ui := RecordingUI(agrees))) as session:
        dear = session.host.models.add_scripted(model, id="dear", price=Price.flat(30, 150))
        script = TEXTS.replace("(task)", f"(task, {option}={dear.ref!r})")
        result = await Subagents(session).workflow(script, "a", "b")
    assert len(ui.questions) == 1 and len(model.asked) == 2 * agrees
    assert result.status == "done" if agrees else "more expensive" in result.error


async def test_shell_gives_all_output_cannot_write_and_is_not_run_again(place):
    place.write("a.txt", "before")
    script = """
outputs = [await shell(c) for c in ["cat a.txt", "seq 5000", "true", "echo no; exit 3", "touch b"]]
[(o.code, o.text) for o in [*outputs, await shell("printf %s " + quote("it's $HOME"))]]
"""
    async with agents_of(place, Echo()) as agents:
        first = (await agents.workflow(script, name="w")).value
        place.write("a.txt", "after")
        assert (await agents.workflow(script, name="w")).value == first
    numbers = "".join(f"{n + 1}\n" for n in range(5000))
    assert first[:4] == [[0, "before"], [0, numbers], [0, ""], [3, "no\n"]]
    assert not (place.cwd / "b").exists() and first[5] == [0, "it's $HOME"]


async def test_no_key_gets_from_a_command_to_a_child_or_a_transcript(place):
    key = "dummy-4f9a81c7d2e6b3905a17"
    place.env["SERVICE_API_KEY"] = key
    place.write("short", key), place.write("long", "line\n" * 5000 + key)
    script = "[(await run((await shell(f'cat {name}')).text[-60:])).status for name in args]"
    async with agents_of(place, Echo()) as agents:
        assert (await agents.workflow(script, "short", "long")).value == ["done", "done"]
    assert not [path for path in place.home.rglob("*.jsonl") if key in path.read_text()]


async def test_children_with_no_shell_mean_a_script_with_none(place):
    async with agents_of(place, Echo(), subagents={"tools": ["read"]}) as agents:
        for script in ("await shell('true')", "await run('a', check='true')"):
            assert "may not run commands" in (await agents.workflow(script)).error


@pytest.mark.parametrize("trusted", [True, False])
async def test_a_projects_saved_workflows_need_its_trust(place, trusted):
    place.write(place.home / "workflows/mine.py", '"""Says whose."""\n"home"')
    place.write(".coordinator/workflows/mine.py", '"project " + args[0]')
    async with agents_of(place, Echo(), approve=trusted) as agents:
        assert (await agents.workflow("mine", "x")).value == ("project x" if trusted else "home")
        assert "there are: best-of, review, mine" in await tool(agents, script="yours")


async def test_the_guide_comes_only_when_asked_for_and_its_example_is_right(place):
    commit(place, {"base.txt": "base"})
    async with agents_of(place, Echo(List=lambda _: "[]")) as agents:
        assert "gather" not in agents.session.tools["subagent"].description
        guide = await tool(agents)
        assert "\nreview: Review changes" in guide
        assert (await agents.workflow(guide.split("\n\n")[1])).value == []


def test_nothing_of_it_loads_until_a_workflow_is_asked_for():
    code = "import sys, subagents.cli, subagents.extension, subagents.api; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "subagents.tool.handler" in loaded
    assert "monty" not in loaded and "subagents.workflows" not in loaded


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("[run(task) for task in 'ab']", "run(...) was not awaited"),
        ("import asyncio\nasyncio.gather(run('a'))", "gather(...) was not awaited"),
        ("a = run('a')\nawait run(f'see {a}')", "line 2: TypeError: run(...) was not awaited"),
        ("async def main():\n    await run('a')", "It makes no call and has no result"),
        ("x = []\nfor _ in range(200): x = [x]\nx", "nested 100 deep at most"),
    ],
)
async def test_a_script_that_would_do_nothing_right_is_not_started(place, script, said):
    async with agents_of(place, model := Echo()) as agents:
        assert said in await tool(agents, script=script)
        assert not model.asked and not team_of(agents.session).roster.by_id


async def test_what_the_type_checker_only_doubts_is_run(place):
    script = """
import re
FOCUS = "a"  # type: ignore
options, jobs = {"readonly": True, "name": "kid"}, [{"task": "b", "rank": 1}]
if FOCUS:
    await run(re.search("a", FOCUS).group(), **options)
[(await run(job["task"])).text for job in jobs]
"""
    async with agents_of(place, model := Echo()) as agents:
        assert (await agents.workflow(script)).value == ["did b"]
    assert model.asked == {"a": 1, "b": 1}


async def test_a_fenced_indented_script_that_ends_with_print_reports_all_of_that(place):
    script = "```python\n    result = await run('a')\n    print(result.text * 100)\n```"
    async with agents_of(place, Echo()) as agents:
        place.write("flow.py", "\ufeff" + script.replace("\n", "\r\n"))
        for given in (script, "flow.py"):
            assert f">{'did a' * 100}<" in await tool(agents, script=given)


async def test_a_mended_script_with_the_same_name_and_no_id_is_a_replay(place):
    async with agents_of(place, model := Echo()) as agents:
        assert "ValueError" in await tool(agents, script="int((await run('a')).text)", name="w")
        assert "did a<" in await tool(agents, script="(await run('a')).text", name="w")
        assert model.asked == {"a": 1}
        await tool(agents, script="(await run('a')).text", name="w")
        assert model.asked == {"a": 2}  # that one was done, so this is new work


@pytest.mark.parametrize("first", ["", "await shell('true')\n"])
async def test_a_script_that_is_resent_without_its_id_is_not_paid_for_again(place, first):
    wrong, right = first + "int((await run('a')).text)", first + "(await run('a')).text"
    async with agents_of(place, model := Echo()) as agents:
        await tool(agents, script=wrong)
        id = team_of(agents.session).roster.started[0].short_id
        for fields in ({"script": wrong}, {"script": right}, {"script": right, "name": "v2"}):
            assert f"calls of workflow {id}, which is failed" in await tool(agents, **fields)
        assert "did a<" in await tool(agents, script=right, id=id)
        assert "which is done" in await tool(agents, script=right + ".upper()")
        assert "did b<" in await tool(agents, script="(await run('b')).text")
        assert model.asked == {"a": 1, "b": 1}
        assert "DID A<" in await tool(agents, script=right + ".upper()", id="new")
        assert model.asked == {"a": 2, "b": 1}


async def test_a_failure_stands_until_its_child_is_retried(place):
    replies = iter([Reply(error="no"), "yes"])
    script = "(await run('a', name='kid')).status"
    async with agents_of(place, Echo(a=lambda _: next(replies))) as agents:
        for _ in range(2):
            assert (await agents.workflow(script, name="w")).value == "failed"
        await tool(agents, "resume", id="kid")
        assert (await agents.workflow(script, name="w")).value == "done"


async def test_run_takes_every_option_that_a_workflow_may_set(place):
    options = ", ".join(f"{n}=None" for n in set_by(By.WORKFLOW))
    async with agents_of(place, Echo()) as agents:
        assert (await agents.workflow(f"(await run('a', {options})).text")).value == "did a"


async def test_a_runner_works_for_a_script_but_not_under_a_cap_that_it_cannot_keep(place):
    script = "result = await run('job', runner='other')\nresult.value"
    async with ScriptedRunner(place, ["Done by another."]).session() as session:
        agents = Subagents(session)
        assert (await agents.workflow(script)).value == "Done by another."
        assert "max_cost" in (await agents.workflow(script, max_cost=1)).error
