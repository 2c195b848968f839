"""Calls that are not quite right: done where the meaning is plain, else shown the nearest."""

import pytest
from hypothesis import given, strategies as st

from coordinator import text_of
from coordinator.tools.dialects import translate_calls
from coordinator.tools.editing.replacing import apply_edits
from coordinator.tools.specs import BUILTIN_TOOLS, EditArgs, Replacement
from coordinator.tools.workspace import Confinement
from tests.support.scripts import Cast, calls


def edited(text, old, new):
    edits = [Replacement(oldText=old, newText=new)]
    return apply_edits("a", text.encode(), edits, str)[0].decode()


@pytest.mark.parametrize(
    ("text", "old", "new", "result"),
    [
        ("say “hi” – it’s\n", 'say "hi" - it\'s', 'say "bye" - it\'s', "say “bye” – it’s\n"),
        ('x = "a"\n', "x = “a”", "y = “a”", 'y = "a"\n'),
        ("a  \r\nb\t\r\nc\r\n", "a\nb\nc", "a\nb\nd", "a  \r\nb\t\r\nd\r\n"),
        ("a\nb\n", "a \nb", "a \nc", "a\nc\n"),
        ("5\u00a0km\n", "5 km", "6 km\nmore", "6\u00a0km\nmore\n"),
        ("'a' ‘a’\n", "'a'", "b", "b ‘a’\n"),
    ],
)
def test_an_edit_passes_over_typography_and_keeps_it(text, old, new, result):
    assert edited(text, old, new) == result


def test_edits_may_be_a_string_with_raw_line_breaks():
    call = EditArgs(path="a", edits='[{"oldText": "a\n\tb", "newText": "c\\nd"}]')
    assert call.edits == [Replacement(oldText="a\n\tb", newText="c\nd")]
    text = '{"old_string": "a\nb", "new_string": "c"}'
    block = {"type": "toolCall", "id": "1", "name": "edit", "arguments": {"edits": text}}
    translate_calls({"role": "assistant", "content": [block]}, BUILTIN_TOOLS)
    assert block["arguments"] == {"edits": [{"oldText": "a\nb", "newText": "c"}]}


@given(st.text("ab “”’–\u00a0\n"))
def test_a_loose_edit_changes_only_what_it_changes(middle):
    plain = middle.translate(str.maketrans("“”’–\u00a0", '""\'- '))
    assert edited(f"<\n{middle}\nx>", f"<\n{plain}\nx>", f"<\n{plain}\ny>") == f"<\n{middle}\ny>"


async def test_an_edit_that_is_not_plain_shows_the_nearest_text(agent, root, key):
    text = f"def f():\n\ttotal = price * count\n\treturn total  # {key}\n‘a’ ‛a’\n"
    (root / "a").write_text(text)
    shown = (await agent.edit("a", "    total = price * count\n    return total", "x"))["text"]
    assert "line 2; copy from it exactly:\n\ttotal = price * count\n\treturn total  # [RED" in shown
    assert "\ttotal = price * count" in (await agent.edit("a", "total = cost * count", "x"))["text"]
    assert "more than once" in (await agent.edit("a", "'a'", "x"))["text"]
    assert "made already" in (await agent.edit("a", "gone", "total = price * count"))["text"]
    assert (root / "a").read_text() == text


async def test_a_name_that_only_looks_the_same_is_found(agent, root):
    (root / "Bob’s").mkdir()
    (root / "Bob’s/Shot 1.02\u202fPM cafe\u0301.txt").write_text("inside")
    path = "Bob's/Shot 1.02 PM café.txt"
    assert (await agent.ok("read", path=path)).startswith("inside")
    assert "Shot" in await agent.ok("ls", path="Bob's")
    assert "inside" in await agent.ok("grep", pattern="ins", path=path)
    assert "1.02\\u202fPM" in (await agent.edit(path, "inside", "x"))["text"]


async def test_a_missing_path_shows_the_nearest_but_none_that_is_hidden(new_agent, root, tmp_path):
    (root / "src").mkdir()
    (root / "src/parser.py").write_text("x")
    (tmp_path / "home/.ssh").mkdir()
    (tmp_path / "home/.ssh/id_work").write_text("dummy")
    child = new_agent(Confinement())
    for path in ("src/parsre.py", "Src/Parser.py", "@src/parser.py", '"src/parser.py"'):
        assert (await child.error("read", path=path)).endswith("The nearest is src/parser.py")
    assert "nearest" not in await child.error("read", path="src/other.txt")
    for path in ("~/.ssh/id_wor", "~/.sssh/id_wor", "@~/.ssh/id_wor"):
        assert "id_work" not in await child.error("read", path=path)


async def test_other_agents_words_are_put_into_ours_before_a_guard_sees_them(place):
    place.write("sub/a.txt", "one\ntwo\nthree\n")
    seen = []

    def guard(api):
        @api.on_tool_call
        async def note(call):
            seen.append((call.name, call.arguments))

    made = [
        ("Read", {"file_path": "sub/a.txt", "start_line": 2, "end_line": 2}),
        ("Edit", {"file_path": "sub/a.txt", "old_string": "one", "new_string": "1"}),
        ("MultiEdit", {"filePath": "sub/a.txt", "edits": [{"old_str": "two", "new_str": "2"}]}),
        ("shell", {"cmd": ["cat", "a.txt"], "workdir": "sub"}),
        ("Glob", {"pattern": "*.txt"}),
        ("Grep", {"query": "THREE", "-i": True}),
    ]
    async with place.session(Cast([calls(call) for call in made]), setup=guard) as session:
        await session.prompt("go")
        messages = session.history.conversation.messages
    texts = [text_of(m["content"]) for m in messages if m["role"] == "toolResult"]
    assert texts[0].startswith("two\n\n[Lines 2-2")
    assert [text.strip() for text in texts[3:]] == ["1\n2\nthree", "sub/a.txt", "sub/a.txt:3:three"]
    assert seen[1] == ("edit", {"path": "sub/a.txt", "oldText": "one", "newText": "1"})
    assert seen[3] == ("bash", {"command": "cd sub || exit\ncat a.txt"})


async def test_replace_all_is_honoured_and_append_never_replaces(agent, root):
    await agent.ok("write", path="a", content="x y x")
    await agent.ok("edit", path="a", oldText="x", newText="z", replace_all=True)
    assert "cannot append" in await agent.error("write", path="a", content="w", append=True)
    assert (root / "a").read_text() == "z y z"
