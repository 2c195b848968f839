"""What stands between a merge and the user's files: a last look, a second test, and guards."""

import os

from tests.support.repositories import act, commit, isolated, must, sh
from tests.support.scripts import Cast, child

LINES = "".join(f"{number}\n" for number in range(20))


async def test_an_edit_saved_just_before_the_write_is_kept(place, monkeypatch):
    commit(place, {"f": LINES})
    fsync, edits = os.fsync, [LINES + "the user's\n"]

    def edit_once_the_merge_has_staged_its_files(descriptor):
        if edits and set(os.listdir(place.cwd)) - {".git", "f"}:
            place.write("f", edits.pop())
        fsync(descriptor)

    async with place.session(Cast(a=[sh("sed -i 's/^1$/one/' f")])) as session:
        await isolated(session, "a")
        monkeypatch.setattr(os, "fsync", edit_once_the_merge_has_staged_its_files)
        await must(session, "merge", id="a")
    assert (place.cwd / "f").read_text() == LINES.replace("\n1\n", "\none\n") + "the user's\n"


async def test_work_that_changed_during_the_merge_check_is_tested_again(place):
    commit(place, {"f": "old\n"})
    checks = []

    async def resume_during_the_first_check(call):
        if call.arguments.get("command") == "test -s f":
            checks.append(call)
            if len(checks) == 1:
                await must(call.session, "resume", id="a")

    cast = Cast(a=[sh("echo first > f"), "done", sh("echo second > f")])
    async with place.session(
        cast, setup=lambda api: api.on_tool_call(resume_during_the_first_check)
    ) as session:
        await isolated(session, "a", merge_check="test -s f")
        await must(session, "merge", id="a")
        assert child(session, "a").merge == "merged"
    assert (place.cwd / "f").read_text() == "second\n" and len(checks) == 2


async def test_a_guard_can_refuse_the_merge_check(place):
    commit(place, {"f": "old\n"})

    async def guard(call):
        return "No deploying" if call.arguments.get("command") == "echo deploy" else None

    cast = Cast(a=[sh("echo new > f")])
    async with place.session(cast, setup=lambda api: api.on_tool_call(guard)) as session:
        await isolated(session, "a", merge_check="echo deploy")
        text, failed = await act(session, "merge", id="a")
        assert failed and "No deploying" in text
        assert child(session, "a").merge == "unmerged"
    assert (place.cwd / "f").read_text() == "old\n"
