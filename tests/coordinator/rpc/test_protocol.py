import json

import anyio
from hypothesis import given, strategies as st

from coordinator import UsageError
from coordinator.aio import read_lines
from coordinator.rpc import commands
from coordinator.rpc.status import ManagedState
from coordinator.rpc.tree import build_tree, encode_tree
from coordinator.transcript.codec import dumps, loads

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("data"), inner),
    max_leaves=3,
)
FIELDS = st.sampled_from(["message", "images", "level", "mode", "enabled", "command", "name"])


@given(st.lists(st.text("ab\n\r\u2028", max_size=8).map(str.encode)), st.integers(1, 12))
def test_lines_do_not_depend_on_how_the_bytes_arrive(chunks, limit):
    async def arriving():
        for chunk in chunks:
            yield chunk

    async def read():
        return [line async for line in read_lines(arriving(), limit)]

    lines = [None if len(line) > limit else line.strip() for line in b"".join(chunks).split(b"\n")]
    assert anyio.run(read) == [line for line in lines if line != b""]


@given(st.sampled_from(sorted(commands.COMMANDS)), st.dictionaries(FIELDS, VALUES))
def test_a_command_is_refused_plainly_or_survives_the_wire(name, fields):
    try:
        sent = commands.parse_command({"type": name, **fields}).to_json()
    except UsageError as error:
        assert str(error).startswith(f"Invalid {name}: ")
    else:
        assert dumps(commands.parse_command(loads(dumps(sent))).to_json()) == dumps(sent)


def test_commands_have_the_wire_s_names():
    command = commands.Prompt("Hi", [commands.Image("AA==", "image/png")], "followUp")
    assert command.to_json() == {
        "type": "prompt",
        "message": "Hi",
        "images": [{"type": "image", "data": "AA==", "mimeType": "image/png"}],
        "streamingBehavior": "followUp",
    }
    assert commands.NewSession().to_json() == {"type": "new_session"}


def entries_under(parents):
    return [{"type": "x", "id": str(i), "parentId": str(p)} for i, p in enumerate(parents)]


@given(st.lists(st.integers(-1, 10), max_size=12))
def test_a_tree_is_encoded_whole(parents):
    tree = build_tree(entries_under(parents), None)
    assert json.loads(encode_tree(tree)) == tree
    assert encode_tree(tree).count(b'"entry"') == len(parents)


def test_a_long_session_s_tree_is_encoded():
    encoded = encode_tree(build_tree(entries_under(range(-1, 19_999)), "19999"))
    assert encoded.endswith(b'"children":[' + b"]}" * 20_001)


def test_status_follows_the_events():
    steps = [
        ({"type": "host_spawning"}, "spawning"),
        ({"type": "host_ready"}, "idle"),
        ({"type": "compaction_start"}, "compacting"),
        ({"type": "compaction_end"}, "idle"),
        ({"type": "agent_start"}, "streaming"),
        ({"type": "compaction_start"}, "compacting"),
        ({"type": "auto_retry_start"}, "retrying"),
        ({"type": "auto_retry_end"}, "compacting"),
        ({"type": "compaction_end"}, "streaming"),
        ({"type": "auto_retry_start"}, "retrying"),
        ({"type": "message_update"}, "streaming"),
        ({"type": "auto_retry_start"}, "retrying"),
        ({"type": "agent_settled", "aborted": True, "errorMessage": "Aborted"}, "idle"),
        ({"type": "agent_settled", "aborted": False, "errorMessage": "HTTP 500"}, "errored"),
        ({"type": "agent_start"}, "streaming"),
        ({"type": "host_ended", "errorMessage": "signal 9"}, "errored"),
        ({"type": "archived"}, "archived"),
        ({"type": "unarchived"}, "stopped"),
    ]
    state = ManagedState()
    for event, status in steps:
        state = state.after(event)
        assert state.status == status, event
