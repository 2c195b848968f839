"""What a runner may do, what it may spend, and what cannot apply to it."""

import json
import os

import pytest

from coordinator import Command, text_of
from coordinator.transcript.usage import format_cost
from subagents import Subagents
from subagents.cli import main
from tests.support.repositories import act, commit, must
from tests.support.rpc import serving
from tests.support.runners import ScriptedRunner, cost, messages_of
from tests.support.scripts import Cast, child

JOB = {"task": "job", "name": "job", "runner": "other"}


def outputs(session):
    results = (m for m in messages_of(session, "job") if m["role"] == "toolResult")
    return [(text_of(result["content"]), result["isError"]) for result in results]


@pytest.mark.parametrize("namespaces", [True, False])
async def test_readonly_holds_and_only_its_own_state_is_added(place, namespaces):
    home = place.home.parent
    for path in (".codex/auth.json", ".codex/config.toml", ".claude/.credentials.json"):
        place.write(home / path, "before")
    allowed = ["cat ~/.codex/auth.json", "touch ~/.codex/history"]
    refused = ["touch made", "touch ~/made", "cat ~/.claude/.credentials.json"]
    settings = ["echo after > ~/.codex/config.toml", "echo new > ~/.codex/hooks.json"]
    steps = [{"run": command} for command in [*allowed, *refused, *settings]]
    runner = ScriptedRunner(place, [*steps, "Tried."])
    async with runner.session(subagents={"namespaces": namespaces}) as session:
        report = await must(session, "start", **JOB, readonly=True)
        mounted = namespaces and session.host.machine.guardian.has_namespaces
        failures = [failed for _, failed in outputs(session)][:5]
    assert failures == [False, False, not mounted, True, True]
    assert not (place.cwd / "made").exists()
    assert ((home / ".codex/config.toml").read_text() == "before") == mounted
    assert ("config.toml was changed" in report) != mounted
    assert "hooks.json was added" in report


async def test_permission_requests_pass_the_guards_and_are_granted_only_once(place):
    def setup(api):
        @api.on_tool_call
        async def guard(call):
            return "not that" if "guarded" in call.arguments.get("command", "") else None

    usual = ["allow_always", "allow_once", "reject_always", "reject_once"]
    asks = [("free", usual), ("guarded", usual), ("forever", ["allow_always"])]
    steps = [{"run": f"touch {name}", "ask": kinds} for name, kinds in asks]
    runner = ScriptedRunner(place, [*steps, "Asked."])
    async with runner.session(setup=setup) as session:
        await must(session, "start", **JOB)
        assert outputs(session)[1] == ("Blocked by extension inline: not that", True)
    answers = [message["result"]["outcome"] for message in runner.heard if "result" in message]
    assert [answer.get("optionId") for answer in answers] == ["allow_once", "reject_once", None]
    assert [path.name for path in place.cwd.iterdir()] == ["free"]


async def test_it_gets_only_the_keys_that_its_entry_names_and_they_are_not_saved(place):
    ours, named, own = (f"dummy-key-{word}-0123456789abcdef" for word in ("ours", "named", "own"))
    place.env |= {"OPENAI_API_KEY": ours, "ANTHROPIC_API_KEY": named}
    env = {"ANTHROPIC_API_KEY": "${ANTHROPIC_API_KEY}", "ITS_API_KEY": own}
    steps = [{"run": "env | tee ~/.codex/env"}, f"My key is {own}"]
    runner = ScriptedRunner(place, steps, env=env)
    async with runner.session() as session:
        await must(session, "start", **JOB)
        saved = child(session, "job").path.read_text()
    given = (runner.folder / "env").read_text()
    assert (ours in given, named in given, own in given) == (False, True, True)
    assert "dummy-key" not in saved and "ITS_API_KEY" in saved


@pytest.mark.parametrize("folder", ["~/", "~/.coordinator", "/"])
async def test_a_state_folder_cannot_hold_what_the_sandbox_protects(place, folder):
    runner = ScriptedRunner(place, ["Ran."], writable=[folder])
    async with runner.session() as session:
        report, _ = await act(session, "start", **JOB)
    assert "list only the folders" in report and not runner.heard


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"fork": True}, "fork cannot apply"),
        ({"model": "scripted"}, "model cannot apply"),
        ({"thinking": "high"}, "thinking cannot apply"),
        ({"tools": ["read"]}, "tools cannot apply"),
        ({"agent": "narrow"}, "limits its tools"),
        ({"isolation": "cluster"}, "only on this machine"),
        ({"max_cost": 1}, "refused under max_cost"),
        ({"runner": "absent"}, "use one of: other"),
    ],
)
async def test_what_cannot_apply_is_refused(place, fields, cause):
    commit(place, {"a": ""})
    place.write(place.home / "agents/narrow.md", "---\ntools: read\n---\nRead.")
    runner = ScriptedRunner(place)
    async with runner.session() as session:
        text, failed = await act(session, "start", **JOB | fields)
        assert failed and cause in text and "<subagent" not in text


async def test_it_is_no_way_around_a_missing_shell_or_sandbox(place, monkeypatch):
    runner = ScriptedRunner(place)
    async with runner.session(subagents={"tools": ["read"]}) as session:
        assert "runs commands" in (await act(session, "start", **JOB))[0]
    monkeypatch.setattr("coordinator.tools.context.is_available", lambda: False)
    async with runner.session(subagents={"allowUnsandboxed": True}) as session:
        assert "no sandbox" in (await act(session, "start", **JOB))[0]


async def test_a_role_can_name_it_and_a_resume_cannot_change_who_works(place):
    place.write(place.home / "agents/outside.md", "---\nrunner: other\n---\nBe thorough.")
    runner = ScriptedRunner(place, ["By the runner."], ["Read-only now."])
    async with runner.session() as session:
        assert "By the runner." in await must(session, "start", task="a", name="a", agent="outside")
        assert "cannot apply" in (await act(session, "resume", id="a", thinking="low"))[0]
        assert "Read-only now." in await must(session, "resume", id="a", agent="explorer")
        await must(session, "start", task="b", name="b")
        assert "start a new one" in (await act(session, "resume", id="b", agent="outside"))[0]
    assert "Be thorough." in runner.prompts[0] and "being read-only" in runner.prompts[1]


async def test_only_the_users_own_settings_list_runners_and_only_then_is_the_field_offered(place):
    runner = ScriptedRunner(place)
    listed = {"subagents": {"runners": {"other": runner.entry}}}
    place.write(".coordinator/settings.json", listed)
    async with place.session(Cast(), approve=True) as session:
        assert "runner" not in session.tools["subagent"].parameters["properties"]
        assert "Unknown runner" in (await act(session, "start", **JOB))[0]
    async with runner.session() as session:
        tool = session.tools["subagent"]
        assert "runner" in tool.parameters["properties"] and ": other" in session.system_prompt
    spec = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    assert len(json.dumps({"type": "function", "function": spec})) <= 3400


@pytest.mark.parametrize(
    ("turns", "shown"),
    [
        ([[]], "unknown"),
        ([[cost(0)]], "unknown"),
        ([[cost(3, "EUR")]], "unknown"),
        ([[cost(0.25), cost(0.5)], [cost(0.75)]], "$0.750 (reported)"),
        ([[cost(0.5)], [cost(0.25)]], "$0.750 (reported)"),
        ([[cost(0.5)], []], "$0.500+unknown (reported)"),
    ],
)
async def test_cost_is_what_it_reports_or_unknown(place, turns, shown):
    runner = ScriptedRunner(place, *([*steps, "Done."] for steps in turns))
    async with runner.session() as session:
        agents = Subagents(session)
        handle = await agents.start("job", runner="other")
        for _ in turns[1:]:
            await handle.result()
            await handle.send("More")
        assert ((await handle.result()).cost is None) == (shown == "unknown")
        assert session.spending.children["input"] == 70 * len(turns)
    async with runner.session(source=session.transcript.path) as session:
        assert format_cost(session.spending.combined) == shown


@pytest.mark.parametrize(
    ("steps", "dollars", "shown"), [([], None, "unknown"), ([cost(2)], 2, "$2.00 (reported)")]
)
async def test_the_total_over_rpc_is_marked_too(place, steps, dollars, shown):
    runner = ScriptedRunner(place, [*steps, "Done."])
    place.write(place.home / "settings.json", {"subagents": {"runners": {"other": runner.entry}}})

    def setup(api):
        async def start(session, text):
            await must(session, "start", **JOB)

        api.add_command(Command("job", "Starts it", start))

    async with serving(place, Cast(), setup=setup) as wire:
        await wire.ask("prompt", message="/job")
        stats = await wire.ask("get_session_stats")
    assert (stats["cost"], stats["costText"]) == (dollars, shown)


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([], "The cost is unknown, since the runner"),
        ([cost(2), "Done.", {"result": {"stopReason": "end_turn"}}], "$2.00 each, reported)"),
    ],
)
def test_a_forecast_rests_on_what_it_reports(place, monkeypatch, capfd, steps, said):
    runner = ScriptedRunner(place, [*steps, "Done."], flatRate=True)
    place.write(place.home / "settings.json", {"subagents": {"runners": {"other": runner.entry}}})
    place.write("items.txt", "a\nb")
    job = "run {item} --items items.txt --out out.jsonl --runner other --limit 1 --max-cost 1"
    monkeypatch.setattr("sys.argv", ["subagents", *job.split()])
    monkeypatch.setattr(os, "environ", place.env)
    monkeypatch.chdir(place.cwd)
    assert main() == 0
    assert said in (printed := capfd.readouterr().err) and "over the cap" not in printed


async def test_under_a_cap_only_a_flat_rate_runs_and_it_stays_outside(place):
    runner = ScriptedRunner(place, [cost(50), "Costly."])
    async with runner.session(max_cost=1) as session:
        assert "refused under --max-cost" in (await act(session, "start", **JOB))[0]
    runner.entry["flatRate"] = True
    async with runner.session(max_cost=1) as session:
        assert 'cost="$50.00 (reported)"' in await must(session, "start", **JOB)
        assert (await session.prompt("Go on")).status == "done"
        assert format_cost(session.spending.combined).endswith(" ($50.00 reported)")


async def test_a_cap_that_comes_later_holds_for_a_resume(place):
    runner = ScriptedRunner(place, ["Done."])
    async with runner.session() as session:
        await must(session, "start", **JOB)
    async with runner.session(source=session.transcript.path, max_cost=1) as session:
        assert "refused under --max-cost" in (await act(session, "resume", id="job"))[0]
    assert len(runner.prompts) == 1
