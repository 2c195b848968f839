"""Transcript files, whole and damaged."""

import json
import stat
import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given, settings, strategies as st

from coordinator import SessionError, SessionInUse, Transcript, text_of
from coordinator.transcript.context import Conversation, build_context
from coordinator.transcript.directory import SessionDirectory, keep_name_findable
from coordinator.transcript.messages import user_message
from coordinator.transcript.store import folder_of, has_writer
from coordinator.transcript.usage import format_cost, total_usage

TEXTS = ["naïve 🚀", "line\u2028sep\u0085", "three"]


def usage(tokens, dollars):
    return {"input": tokens, "output": 0, "totalTokens": tokens, "cost": {"total": dollars}}


def saved(path, **header):
    transcript = Transcript.create(path, "/project", **header)
    for text in TEXTS:
        transcript.append_message(user_message(text))
    return path.read_bytes()


def texts(transcript):
    context = build_context(transcript.branch)
    return [m.get("summary") or text_of(m["content"]) for _, m in context]


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: b"\n" + data.replace(b"\n", b"  \n\n"),
        lambda data: b"".join(
            json.dumps(json.loads(x)).encode() + b"\n" for x in data.splitlines()
        ),
    ],
)
def test_a_file_as_editors_save_it_opens_and_takes_appends(tmp_path, resave):
    path = tmp_path / "s.jsonl"
    path.write_bytes(resave(saved(path)))
    Transcript.open(path, "/").append_message(user_message("four"))
    transcript = Transcript.load(path)
    assert (texts(transcript), transcript.damage) == ([*TEXTS, "four"], None)


def test_a_file_cut_at_any_byte_opens_and_the_next_append_is_readable(tmp_path):
    path = tmp_path / "s.jsonl"
    data = saved(path)
    for size in range(len(data)):
        path.write_bytes(data[:size])
        Transcript.open(path, "/").append_message(user_message("next"))
        whole = max(0, data[: size + 1].count(b"\n") - 1)
        assert texts(Transcript.load(path)) == [*TEXTS[:whole], "next"], size


@pytest.mark.parametrize("line", [1, 3])
@pytest.mark.parametrize(
    "damage", [b"\0\0\xff", b"[1]", b'{"type":"message","id":"x","message":7}']
)
def test_a_damaged_line_is_skipped_and_told_and_never_rewritten(tmp_path, line, damage):
    path = tmp_path / "s.jsonl"
    lines = saved(path).splitlines()
    lines[line - 1] = damage
    path.write_bytes(before := b"\n".join(lines) + b"\n")
    transcript = Transcript.open(path, "/")
    transcript.append_message(user_message("four"))
    assert texts(transcript) == [t for i, t in enumerate(TEXTS, 2) if i != line] + ["four"]
    assert f"line {line}" in transcript.damage
    assert path.read_bytes().startswith(before)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["text", "toolCall", "x", ""]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "text", "content", "cost", "total"]), inner)
    ),
    max_leaves=6,
)
ROLES = st.sampled_from(
    ["user", "assistant", "toolResult", "custom", "bashExecution", "branchSummary"]
)
KINDS = st.sampled_from(
    ["message", "custom_message", "compaction", "branch_summary", "context_edit"]
)
MESSAGES = st.fixed_dictionaries(
    {"role": ROLES | VALUES}, optional=dict.fromkeys(["content", "usage", "toolCallId"], VALUES)
)
FIELDS = dict.fromkeys(["summary", "content", "usage", "replacement", "customType"], VALUES)
ENTRIES = st.fixed_dictionaries(
    {"type": KINDS, "targetId": st.just("0")}, optional={"message": MESSAGES, **FIELDS}
)


@settings(max_examples=300)
@given(st.lists(ENTRIES, max_size=4))
def test_whatever_its_entries_hold_a_file_gives_a_conversation(tmp_path_factory, entries):
    path = tmp_path_factory.getbasetemp() / "odd.jsonl"
    first = {"type": "message", "message": user_message("first")}
    lines = [{"type": "session", "version": 3, "id": "s"}]
    lines += [{**e, "id": str(i), "parentId": str(i - 1)} for i, e in enumerate([first, *entries])]
    path.write_text("\n".join(map(json.dumps, lines)))
    transcript = Transcript.load(path)
    conversation = Conversation(message for _, message in build_context(transcript.branch))
    assert all(isinstance(text_of(m["content"]), str) for m in conversation.messages)
    assert transcript.usage["cost"]["total"] >= 0


def test_compactions_and_context_edits_shape_the_context(tmp_path):
    transcript = Transcript.create(tmp_path / "s.jsonl", "/")
    ids = [transcript.append_message(user_message(text))["id"] for text in "abcd"]
    transcript.append("compaction", summary="old", firstKeptEntryId=ids[0], tokensBefore=1)
    transcript.append("context_edit", targetId=ids[2], replacement=None)
    transcript.append("compaction", summary="new", firstKeptEntryId=ids[1], tokensBefore=1)
    transcript.append("context_edit", targetId=ids[3], replacement={"content": "D"})
    transcript.append("from_the_future", field=1)
    assert texts(Transcript.load(transcript.path)) == ["new", "b", "D"]
    transcript.move_to(ids[3])
    assert texts(transcript) == [*"abcd"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"type":"session","version":2,"id":"x"}\n', "open it once in Pi"),
        ('{"type":"session","id":"x"}\n', "open it once in Pi"),
        ('{"type":"session","version":4,"id":"x"}\n', "upgrade"),
        ('{"type":"session","version":3,"id":"x"}\r{"type":"custom"}\r', "not a session file"),
        ("My shopping list\n", "not a session file"),
    ],
)
def test_another_kind_of_file_is_refused_and_left_alone(tmp_path, content, cause):
    (path := tmp_path / "s.jsonl").write_text(content)
    with pytest.raises(SessionError, match=cause):
        Transcript.open(path, "/", exclusive=True)
    assert path.read_bytes() == content.encode()


def test_a_session_and_its_children_have_one_writer_and_are_private(tmp_path):
    first = Transcript.create(tmp_path / "new/s.jsonl", "/", exclusive=True)
    first.append("session_info", lazy=True, name="nothing said yet")
    assert not first.path.exists()
    first.append_message(user_message("hi"))
    saved(first.folder / "child.jsonl", id="child", parent=first.path)
    for path in (first.path, first.folder / "child.jsonl"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        with pytest.raises(SessionInUse):
            Transcript.load(path, exclusive=True)
    first.close()
    Transcript.load(first.path, exclusive=True).close()


@pytest.mark.parametrize("is_session", [False, True])
def test_a_file_named_like_the_session_folder_does_not_own_its_sessions(tmp_path, is_session):
    beside, directory = tmp_path / "runs.jsonl", SessionDirectory(tmp_path / "runs", tmp_path)
    beside.write_text('{"run": 1}\n')
    if is_session:
        beside.unlink()
        saved(beside)
    named = Transcript.open(directory.folder / f"{uuid.uuid4()}.jsonl", "/", exclusive=True)
    sessions = [directory.create(), directory.create(parent=beside), named]
    for session in sessions:
        session.append_message(user_message("hi"))
    assert not has_writer(beside)
    for session in sessions:
        assert has_writer(session.path)
        session.close()
        Transcript.load(session.path, exclusive=True).close()


@pytest.mark.parametrize("name", ["s.jsonl", "s"])
@pytest.mark.parametrize("damaged", [False, True])
def test_descendants_share_the_lock_of_their_session_even_if_it_was_moved(tmp_path, name, damaged):
    paths = [tmp_path / name]
    saved(paths[0])
    for id in (str(uuid.uuid4()), str(uuid.uuid4())):
        paths.append(folder_of(paths[-1]) / f"{id}.jsonl")
        content = saved(paths[-1], id=id, parent=tmp_path / "former.jsonl")
        paths[-1].write_bytes(content[damaged:])
    with closing(Transcript.load(paths[0], exclusive=True)):
        assert all(map(has_writer, paths))
    assert not any(map(has_writer, paths))


def test_totals_take_any_collection_and_count_each_paid_entry():
    messages = [
        {"role": "assistant", "usage": usage(1, 0.5), "stopReason": "error"},
        {"role": "toolResult", "usage": usage(2, 0.25)},
        {"role": "user", "usage": usage(100, 100)},
        {
            "role": "assistant",
            "usage": {"input": "7", "output": -1, "cost": {"total": float("nan")}},
        },
        {"role": "assistant", "usage": []},
        None,
    ]
    entries = [{"type": "message", "message": message} for message in messages]
    entries += [
        {"type": k, "usage": usage(4, 1)} for k in ("usage", "compaction", "branch_summary")
    ]
    for source in (entries, iter(entries), {"entries": entries}, SimpleNamespace(entries=entries)):
        total = total_usage(source)
        assert (total["totalTokens"], total["cost"]["total"]) == (15, 3.75)
    assert total_usage(messages)["totalTokens"] == 3
    for source in (None, 7, "text", {}, {"entries": 7}, SimpleNamespace(entries=None)):
        assert total_usage(source) == total_usage([])


@pytest.mark.parametrize(
    ("dollars", "marks", "shown"),
    [
        (0, {}, "$0.00"),
        (0.000123, {}, "$0.000123"),
        (1.205, {"estimated": True}, "~$1.21"),
        (0, {"unpriced": True}, "unknown"),
        (12.5, {"unpriced": True}, "$12.50+unknown"),
    ],
)
def test_costs_show_small_sums_and_what_is_not_known(dollars, marks, shown):
    assert format_cost(usage(1, dollars) | marks) == shown


def test_summaries_list_every_session_with_its_name_and_no_child(tmp_path):
    directory = SessionDirectory.under(tmp_path, tmp_path / "project")
    long, job = directory.create(), directory.create(program="subagents run")
    long.append_message(user_message("first words"))
    long.append_message(user_message("x" * 100_000))
    long.append("session_info", name="named midway")
    long.append_message(user_message("x" * 100_000))
    keep_name_findable(long)
    saved(long.folder / "child.jsonl")
    job.append_message(user_message("a job"))
    assert directory.latest() == directory.find(long.id[:8]) == long.path
    (directory.folder / "broken.jsonl").write_bytes(b"\xff\xfe")
    found = {(s.title, s.first_message, s.damaged) for s in directory.summaries()}
    assert found == {
        ("named midway", "first words", False),
        ("a job", "a job", False),
        ("(no messages)", "", True),
    }
    for transcript in (long, job):
        transcript.close()
