import os
import resource
import subprocess

import anyio
import pytest
from hypothesis import given, settings, strategies as st

from coordinator.tools.editing.replacing import apply_edits, view
from coordinator.tools.specs import Replacement


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\nb\n", "a", "x", b"\xef\xbb\xbfx\nb\n"),
        (b"a\r\nb\r\nc", "a\nb", "a\nnew\nB", b"a\r\nnew\r\nB\r\nc"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "a\r\nb", "ab", b"ab\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nc\nD", b"A\r\nb\nc\r\nD\n"),
        (b"caf\xe9 = 1\nx\n", "x", "y", b"caf\xe9 = 1\ny\n"),
        (b"a caf\xe9\xa0 1\n", "a caf\ufffd\ufffd 1", "b caf\ufffd\ufffd 2", b"b caf\xe9\xa0 2\n"),
        (b"", "", "x", b"x"),
    ],
)
async def test_bytes_outside_an_edit_are_unchanged(agent, root, before, old, new, after):
    (root / "a").write_bytes(before)
    assert not (await agent.edit("a", old, new))["isError"]
    assert (root / "a").read_bytes() == after


pieces = st.lists(st.sampled_from([b"a", b"b ", b"\n", b"\r\n", b"\xe9", "é".encode()]))
texts = st.text("ab \né", max_size=12)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.booleans(), pieces, pieces, pieces, texts)
def test_an_edit_changes_what_was_shown_and_nothing_else(bom, head, middle, tail, new):
    before, after = b"\xef\xbb\xbf" * bom + b"".join(head), b"".join(tail)
    target = b"<" + b"".join(middle) + b">"
    edits = [Replacement(oldText=view(target), newText=new)]
    result, _ = apply_edits("a", before + target + after, edits, str)
    assert view(result) == view(before) + new + view(after)
    assert result.startswith(before)
    assert result.endswith(after)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, 39), texts, min_size=1, max_size=6), st.booleans())
def test_every_diff_applies(tmp_path_factory, changes, blank_start):
    folder = tmp_path_factory.mktemp("diff")
    before = ("\n" * blank_start + "".join(f"<{n}>\n" for n in range(40))).encode()
    edits = [Replacement(oldText=f"<{n}>\n", newText=new) for n, new in changes.items()]
    after, diff = apply_edits("a", before, edits, str)
    (folder / "a").write_bytes(before)
    subprocess.run(["git", "apply"], input=diff.text.encode(), cwd=folder, check=True)
    assert (folder / "a").read_bytes() == after


async def test_a_diff_says_whether_it_was_cut(agent, root):
    (root / "a").write_text("one\n")
    small = await agent.edit("a", "one", "two [diff cut]")
    large = await agent.edit("a", "two", "line\n" * 10_000)
    assert "diffCut" not in small["details"] and large["details"]["diffCut"]


async def test_mode_and_symlink_survive(agent, root):
    (root / "real").write_text("a")
    (root / "real").chmod(0o751)
    (root / "link").symlink_to("real")
    assert (await agent.edit("link", "a", "b"))["details"]["path"] == "real"
    assert (root / "link").is_symlink()
    assert ((root / "real").read_text(), (root / "real").stat().st_mode & 0o777) == ("b", 0o751)


async def test_the_diff_applies_with_git(agent, root, need):
    need("git")
    before = "".join(f"line {n}\n" for n in range(100)) + "end"
    (root / "a").write_text(before)
    edits = [{"oldText": "line 50\n", "newText": "x\ny\n"}, {"oldText": "end", "newText": "End"}]
    diff = (await agent.call("edit", path="a", edits=edits))["details"]["diff"]
    assert "@@ -48,7 +48,8 @@" in diff
    subprocess.run(["git", "apply", "-R"], input=diff.encode(), cwd=root, check=True)
    assert (root / "a").read_text() == before


@pytest.mark.parametrize(
    ("old", "cause"),
    [
        ("zzz", "not found"),
        ("two\n  three", "at line 2"),
        ("e\n", "more than once (lines 1 and 3)"),
        ("ne\ntw", "overlap"),
        ("", "empty"),
    ],
)
async def test_one_bad_edit_changes_nothing(agent, root, old, cause):
    (root / "a").write_text("one\ntwo\nthree\n")
    edits = [{"oldText": "one", "newText": "1"}, {"oldText": old, "newText": "x"}]
    assert cause in await agent.error("edit", path="a", edits=edits)
    assert (root / "a").read_text() == "one\ntwo\nthree\n"


async def test_edits_in_the_shapes_that_models_send(agent, root):
    (root / "a").write_text("a b")
    await agent.ok("edit", path="a", oldText="a", newText="1")
    await agent.ok("edit", path="a", edits='[{"oldText": "b", "newText": "2"}]')
    assert (root / "a").read_text() == "1 2"


async def test_edits_of_one_message_all_land(agent, root):
    (root / "a").write_text("".join(f"<{n}>" for n in range(20)))
    async with anyio.create_task_group() as tasks:
        for n in range(20):
            tasks.start_soon(agent.edit, "a", f"<{n}>", f"[{n}]")
            tasks.start_soon(agent.workspace.call, "read", {"path": "a"})
    assert (root / "a").read_text() == "".join(f"[{n}]" for n in range(20))


async def test_write_makes_folders_and_keeps_conventions(agent, root):
    assert (await agent.call("write", path="x/y/a", content="é"))["details"] == {"path": "x/y/a"}
    assert (root / "x/y/a").read_text() == "é"
    (root / "b").write_bytes(b"\xef\xbb\xbfa\r\n")
    await agent.ok("read", path="b")
    await agent.ok("write", path="b", content="b\nc\n")
    assert (root / "b").read_bytes() == b"\xef\xbb\xbfb\r\nc\r\n"
    (root / "c").write_bytes(b"caf\xe9")
    await agent.ok("read", path="c")
    assert "not UTF-8" in await agent.error("write", path="c", content="caf\ufffd!")


async def test_write_replaces_only_what_the_agent_has_read_or_made(agent, root):
    (root / "a").write_text("the user's work")
    (root / "link").symlink_to("a")
    (root / "empty").touch()
    for name in ("a", "link"):
        assert "Read it first" in await agent.error("write", path=name, content="x")
    assert not (await agent.edit("a", "work", "notes"))["isError"]
    assert "Read it first" in await agent.error("write", path="a", content="x")
    assert (root / "a").read_text() == "the user's notes"
    await agent.ok("read", path="link")
    for name in ("a", "empty", "new", "new"):
        await agent.ok("write", path=name, content="x")


async def test_a_write_that_fails_halfway_leaves_the_old_file(agent, root):
    (root / "a").write_text("old")
    await agent.ok("read", path="a")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, limits[1]))
    try:
        assert "too large" in await agent.error("write", path="a", content="x" * (3 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(root), (root / "a").read_text()) == (["a"], "old")


@pytest.mark.parametrize("padding", ["", "." * 300_000], ids=["small", "large"])
async def test_the_later_of_two_agents_must_read_again(new_agent, root, padding):
    first, second = new_agent(), new_agent()
    (root / "a").write_text("a b\n" + padding)
    (root / "link").symlink_to("a")
    await first.ok("read", path="a")
    await second.ok("read", path="link")
    await first.edit("a", "a", "1")
    assert "by another agent" in (await second.edit("a", "b", "2"))["text"]
    assert "by another agent" in await second.error("write", path="./a", content="")
    await second.ok("read", path="a")
    await second.edit("link", "b", "2")
    assert (root / "a").read_text() == "1 2\n" + padding


async def test_an_unread_file_of_another_agent(new_agent):
    await new_agent(name="one").ok("write", path="a", content="1")
    assert "Another agent wrote a" in await new_agent().error("write", path="a", content="2")
    await new_agent(name="one").ok("write", path="a", content="resumed")


async def test_a_change_by_the_user_counts_but_a_touch_does_not(agent, root):
    (root / "a").write_text("a")
    await agent.ok("read", path="a")
    os.utime(root / "a", (1, 1))
    await agent.ok("write", path="a", content="b")
    (root / "a").write_text("c")
    assert "changed since you read it" in await agent.error("write", path="a", content="d")


async def test_a_resumed_agent_is_still_held_to_what_it_read(new_agent, root):
    (root / "a").write_text("old")
    await new_agent(name="one").ok("read", path="a")
    (root / "a").write_text("the user's")
    assert "since you read it" in await new_agent(name="one").error("write", path="a", content="x")
    assert (root / "a").read_text() == "the user's"


@pytest.mark.parametrize("exists", [True, False])
async def test_a_change_that_comes_during_a_write_is_kept(agent, root, monkeypatch, exists):
    if exists:
        (root / "a").write_text("old")
        await agent.ok("read", path="a")
    monkeypatch.setattr(os, "fsync", lambda _: (root / "a").write_text("the user's"))
    assert "Read it again" in await agent.error("write", path="a", content="x")
    assert (os.listdir(root), (root / "a").read_text()) == (["a"], "the user's")
