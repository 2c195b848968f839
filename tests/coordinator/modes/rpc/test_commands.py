import base64
import json
from pathlib import Path

import anyio
import pytest

from coordinator import Command, Reply, text_of
from coordinator.modes.rpc.actions import MAX_QUEUED
from coordinator.modes.rpc.context import MAX_JOBS
from coordinator.transcript.messages import user_message
from coordinator.transcript.store import has_writer
from tests.support.pictures import picture
from tests.support.rpc import serving
from tests.support.scripts import Cast, Hold, calls, start

PNG = base64.b64encode(picture()).decode()
TWO_MODELS = {
    "providers": {
        "local": {
            "baseUrl": "http://127.0.0.1:9/v1",
            "api": "openai-completions",
            "apiKey": "dummy-key-for-tests",
            "models": [{"id": "plain"}, {"id": "deep", "reasoning": True}],
        }
    }
}


async def said(wire, role="user"):
    messages = (await wire.ask("get_messages"))["messages"]
    return [text_of(m["content"]) for m in messages if m["role"] == role]


async def test_a_prompt_is_answered_first_and_then_streams(place):
    async with serving(place, Cast(["Hello\u2028there"])) as wire:
        assert await wire.ask("get_last_assistant_text") == {"text": None}
        assert (await wire.run("Hi"))["status"] == "done"
        assert wire.types()[1:4] == ["response", "agent_start", "turn_start"]
        updates = [r["assistantMessageEvent"] for r in wire.records if "assistantMessageEvent" in r]
        assert "".join(update.get("delta", "") for update in updates) == "Hello\u2028there"
        assert await wire.ask("get_last_assistant_text") == {"text": "Hello\u2028there"}
        assert (await wire.ask("get_state"))["messageCount"] == 2


async def test_a_busy_session_queues_only_when_told_how(place):
    hold = Hold()
    async with serving(place, Cast([hold])) as wire:
        await wire.ask("prompt", message="first")
        await hold.reached.wait()
        assert "streamingBehavior" in await wire.refusal("prompt", message="lost")
        queued = await wire.ask("prompt", message="later", streamingBehavior="followUp")
        assert queued == {"disposition": "queued"}
        await wire.ask("set_steering_mode", mode="all")
        await wire.ask("steer", message="left")
        await wire.ask("prompt", message="right", streamingBehavior="steer")
        state = await wire.ask("get_state")
        assert (state["isStreaming"], state["pendingMessageCount"]) == (True, 3)
        hold.release()
        await wire.find(type="agent_settled")
        assert await said(wire) == ["first", "left", "right", "later"]
        assert len(await said(wire, "assistant")) == 3


async def test_abort_answers_once_idle_and_keeps_the_queue(place):
    hold = Hold()
    async with serving(place, Cast([hold])) as wire:
        await wire.ask("prompt", message="first")
        await hold.reached.wait()
        await wire.ask("follow_up", message="later")
        await wire.ask("abort")
        assert wire.records[-2]["type"] == "agent_settled" and wire.records[-2]["aborted"]
        assert await wire.ask("clear_queue") == {"steering": [], "followUp": ["later"]}


async def test_commands_sent_together_take_effect_in_order(place):
    async with serving(place, lambda request: Hold()(request)) as wire:
        wire.post("prompt", message="old")
        wire.post("abort")
        wire.post("prompt", message="older")
        wire.post("new_session")
        wire.post("prompt", message="new")
        assert await said(wire) == ["new"]
        assert all(record.get("success", True) for record in wire.records)


async def test_images_are_checked_before_they_are_saved(place):
    def image(data):
        return [{"type": "image", "data": data, "mimeType": "image/jpeg"}]

    async with serving(place, Cast()) as wire:
        assert "base64" in await wire.refusal("prompt", message="x", images=image("é!"))
        assert "not a PNG" in await wire.refusal("steer", message="x", images=image("AAAA"))
        assert "empty" in await wire.refusal("prompt", message=" ")
        await wire.run("Look", images=image(PNG))
        first, _ = (await wire.ask("get_messages"))["messages"]
        assert first["content"][1] == {"type": "image", "data": PNG, "mimeType": "image/png"}


async def test_models_and_thinking_levels(place):
    place.write(place.home / "models.json", TWO_MODELS)
    async with serving(place, Cast(), models=["local/plain", "local/deep:high"]) as wire:
        models = (await wire.ask("get_available_models"))["models"]
        assert {"plain", "deep"} <= {model["id"] for model in models}
        assert "Unknown model" in await wire.refusal("set_model", provider="local", modelId="no")
        assert (await wire.ask("set_model", provider="local", modelId="plain"))["id"] == "plain"
        assert await wire.ask("get_available_thinking_levels") == {"levels": ["off"]}
        assert (await wire.reply(wire.post("cycle_thinking_level")))["data"] is None
        cycled = await wire.ask("cycle_model")
        assert (cycled["model"]["id"], cycled["thinkingLevel"]) == ("deep", "high")
        assert cycled["isScoped"]
        await wire.ask("set_thinking_level", level="low")
        assert await wire.ask("cycle_thinking_level") == {"level": "medium"}
        await wire.ask("new_session")
        state = await wire.ask("get_state")
        assert (state["model"]["id"], state["thinkingLevel"]) == ("deep", "medium")


async def test_one_model_does_not_cycle_and_one_without_a_key_is_refused(place):
    async with serving(place, Cast()) as wire:
        assert (await wire.reply(wire.post("cycle_model")))["data"] is None
        keyless = wire.host.models.resolve("anthropic/sonnet")[0]
        error = await wire.refusal("set_model", provider="anthropic", modelId=keyless.id)
        assert "No API key found for anthropic" in error


async def test_retries_can_be_given_up_and_turned_off(place):
    failure = Reply(error="overloaded", error_kind="transient")
    slow = {"retry": {"baseDelayMs": 60_000}}
    async with serving(place, lambda request: failure, settings=slow) as wire:
        await wire.ask("prompt", message="Hi")
        await wire.find(type="auto_retry_start")
        await wire.ask("abort_retry")
        assert (await wire.find(type="agent_settled"))["errorMessage"] == "overloaded"
        await wire.ask("set_auto_retry", enabled=False)
        assert (await wire.run("Again"))["status"] == "failed"
        assert wire.types().count("auto_retry_start") == 1


async def test_a_compaction_blocks_no_command_and_can_be_aborted(place):
    hold = Hold()
    async with serving(place, Cast(["long " * 500] * 2, summary=[hold, "In short."])) as wire:
        await wire.run("one")
        await wire.run("two")
        compacting = wire.post("compact")
        await hold.reached.wait()
        assert (await wire.ask("get_state"))["isCompacting"]
        await wire.ask("abort")
        assert (await wire.reply(compacting))["error"] == "Aborted"
        assert "In short." in (await wire.ask("compact", customInstructions="Brief"))["summary"]
        await wire.ask("set_auto_compaction", enabled=False)
        await wire.ask("set_follow_up_mode", mode="all")
        state = await wire.ask("get_state")
        assert (state["autoCompactionEnabled"], state["followUpMode"]) == (False, "all")


async def test_bash_streams_and_joins_the_conversation(place):
    cast = Cast()
    async with serving(place, cast) as wire:
        id = wire.post("bash", command="echo seen; exit 3")
        result = {"output": "seen\n", "exitCode": 3, "cancelled": False, "truncated": False}
        assert (await wire.reply(id))["data"] == result
        assert (await wire.find(type="bash_execution_update", id=id))["delta"] == "seen\n"
        await wire.ask("bash", command="echo private", excludeFromContext=True)
        assert (await wire.ask("bash", command="true"))["output"] == ""
        long = await wire.ask("bash", command="seq 5000", excludeFromContext=True)
        assert long["truncated"] and Path(long["fullOutputPath"]).read_text().startswith("1\n2\n")
        await wire.run("Well?")
    assert "seen" in cast.requests["parent"][0] and "private" not in cast.requests["parent"][0]


@pytest.mark.parametrize("ending", ["abort_bash", "new_session"])
async def test_an_ended_bash_command_gives_what_it_printed(place, ending):
    async with serving(place, Cast()) as wire:
        path = Path((await wire.ask("get_state"))["sessionFile"])
        id = wire.post("bash", command="echo begun; sleep 600")
        await wire.find(type="bash_execution_update")
        await wire.ask(ending)
        result = {"output": "begun\n", "cancelled": True, "truncated": False}
        assert (await wire.reply(id))["data"] == result
        assert '"output":"begun\\n"' in path.read_text()


async def test_fork_clone_and_switch(place):
    async with serving(place, Cast(["1", "2"])) as wire:
        await wire.ask("set_session_name", name=" The\nwork ")
        await wire.run("one")
        await wire.run("two")
        first = await wire.ask("get_state")
        assert first["sessionName"] == "The work"
        _, point = (await wire.ask("get_fork_messages"))["messages"]
        assert "not a user message" in await wire.refusal("fork", entryId="nothing")

        assert await wire.ask("fork", entryId=point["entryId"]) == {
            "text": "two",
            "cancelled": False,
        }
        assert await said(wire) == ["one"]
        assert not has_writer(Path(first["sessionFile"]))
        await wire.ask("clone")
        assert await said(wire) == ["one"]
        assert (await wire.ask("get_session_stats"))["cost"] == 0

        await wire.ask("switch_session", sessionPath=first["sessionFile"])
        assert await said(wire) == ["one", "two"]
        moves = [r["sessionId"] for r in wire.records if r["type"] == "session_changed"]
        assert len(set(moves)) == 3 and moves[-1] == first["sessionId"]

        await wire.ask("new_session", parentSession=first["sessionFile"])
        await wire.run("three")
        path = Path((await wire.ask("get_state"))["sessionFile"])
        assert json.loads(path.read_text().split("\n")[0])["parentSession"] == first["sessionFile"]


async def test_a_failed_switch_leaves_the_run_alone(place):
    hold = Hold()
    async with serving(place, Cast([hold])) as wire:
        await wire.ask("prompt", message="Hi")
        assert "no session" in await wire.refusal("switch_session", sessionPath="typo.jsonl")
        other = place.write("notes.jsonl", "notes\n")
        assert "not a session" in await wire.refusal("switch_session", sessionPath=str(other))
        hold.release()
        assert (await wire.find(type="agent_settled"))["status"] == "done"


async def test_children_outlive_a_switch_and_report_only_to_their_owner(place):
    hold = Hold("the findings")
    cast = Cast([calls(start("kid", wait=False)), "started"], kid=[hold])
    async with serving(place, cast) as wire:
        await wire.run("Go")
        await hold.reached.wait()
        old = await wire.ask("get_state")
        assert old["unfinishedSubagents"] == 1
        await wire.ask("new_session")
        assert has_writer(Path(old["sessionFile"]))
        hold.release()
        await wire.find(type="subagent_update", status="done", sessionId=old["sessionId"])
        while has_writer(Path(old["sessionFile"])):
            await wire.ask("get_state")
        assert await wire.ask("get_messages") == {"messages": []}
        assert len(cast.requests["parent"]) == 2

        cast.steps["parent"] = [calls(("subagent", {"action": "wait"}))]
        await wire.ask("switch_session", sessionPath=old["sessionId"][:8])
        await wire.run("And?")
        assert cast.requests["parent"][-1].count("the findings") == 1


async def test_a_session_that_was_left_and_taken_again_stays_open(place):
    hold = Hold()
    async with serving(place, Cast([calls(start("kid", wait=False))], kid=[hold])) as wire:
        await wire.run("Go")
        old = await wire.ask("get_state")
        await wire.ask("new_session")
        await wire.ask("switch_session", sessionPath=old["sessionFile"])
        hold.release()
        assert "sessionId" not in await wire.find(type="subagent_update", status="done")
        assert (await wire.run("And?"))["status"] == "done"
        assert [session.id for session in wire.host.sessions] == [old["sessionId"]]


async def test_a_background_report_starts_a_run_and_its_cost_is_counted(place):
    hold = Hold("the findings")
    cast = Cast([calls(start("kid", wait=False)), "started", "heard"], kid=[hold])
    async with serving(place, cast) as wire:
        await wire.run("Go")
        hold.release()
        await wire.find(len(wire.records), type="agent_settled")
        assert await wire.ask("get_last_assistant_text") == {"text": "heard"}
        stats = await wire.ask("get_session_stats")
    own, children = (stats["usage"][share]["cost"]["total"] for share in ("own", "children"))
    assert children > 0 and stats["cost"] == pytest.approx(own + children)
    counts = [stats[k] for k in ("userMessages", "assistantMessages", "toolCalls", "toolResults")]
    assert counts == [1, 3, 1, 1]
    assert 0 < stats["contextUsage"]["percent"] < 100


async def test_entries_and_the_tree_hold_every_branch(place):
    async with serving(place, Cast()) as wire:
        await wire.run("one")
        before = await wire.ask("get_entries")
        transcript = wire.host.sessions[0].transcript
        root = before["entries"][0]["id"]
        transcript.move_to(root)
        other = transcript.append_message(user_message("other"))
        label = transcript.append("label", targetId=root, label="start")
        since = await wire.ask("get_entries", since=before["leafId"])
        assert since == {"entries": [other, label], "leafId": label["id"]}
        assert (await wire.ask("get_entries", since=label["id"]))["entries"] == []
        assert "Unknown entry" in await wire.refusal("get_entries", since="")
        (top,) = (await wire.ask("get_tree"))["tree"]
        assert top["label"] == "start"
        assert [node["entry"] for node in top["children"]] == [before["entries"][1], other]


async def test_export(place):
    async with serving(place, Cast(["The answer"])) as wire:
        await wire.run("Hi")
        assert await wire.ask("export_html", outputPath="a.html") == {"path": f"{place.cwd}/a.html"}
        assert "The answer" in Path((await wire.ask("export_html"))["path"]).read_text()


async def test_slash_commands(place):
    heard = []

    async def note(session, text):
        heard.append(text)

    template = place.write(place.home / "prompts/fix.md", "---\ndescription: Mend\n---\nFix $1")

    def setup(api):
        api.add_command(Command("note", "Take a note", note))

    async with serving(place, Cast(), setup=setup) as wire:
        listed = {
            command["name"]: command for command in (await wire.ask("get_commands"))["commands"]
        }
        assert (listed["note"]["source"], listed["fix"]["source"]) == ("extension", "prompt")
        assert listed["fix"]["sourceInfo"]["path"] == str(template)
        assert await wire.ask("prompt", message="/note milk") == {"disposition": "handled"}
        assert "cannot be queued" in await wire.refusal("steer", message="/note eggs")
        await wire.ask("follow_up", message="/fix docs")
        await wire.run("/fix tests")
        assert await said(wire) == ["Fix tests", "Fix docs"]
    assert heard == ["milk"]


async def test_queues_and_long_commands_are_limited(place):
    def setup(api):
        api.add_command(Command("hang", "", lambda session, text: anyio.sleep_forever()))

    async with serving(place, Cast(), setup=setup) as wire:
        hanging = [wire.post("prompt", message="/hang") for _ in range(MAX_JOBS)]
        assert "long commands" in await wire.refusal("bash", command="true")
        await wire.ask("abort")
        assert {(await wire.reply(id))["error"] for id in hanging} == {"Aborted"}
        wire.host.sessions[0].queues.steering += [user_message("x")] * MAX_QUEUED
        assert "clear_queue" in await wire.refusal("follow_up", message="x")
