"""A job inside a session: the tool's `job` action, Python's `fix`, and MCP."""

import pytest
from mcp import Client

from coordinator import text_of
from coordinator.modes.spending import limit_spending
from subagents import Subagents
from subagents.mcp_server import build_server
from subagents.run.team import TEAM
from tests.support.place import RecordingUI
from tests.support.repositories import commit, git
from tests.support.scripted_fix import LINT, LINTER
from tests.support.scripts import Cast, Hold, act, calls, conversation_text, results

ONE_LINE = "sed -i '0,/^bad/s//good/' a.py"


def bash(command):
    return [calls(("bash", {"command": command})), "Done."]


def job(*args, **fields):
    return calls(act("job", args=list(args), **fields))


@pytest.fixture(autouse=True)
def project(place):
    commit(place, {"lint": LINTER, "a.py": "bad\nbad\n"})
    place.write(place.root / "home/.gitconfig", "[user]\nname = Me\nemail = me@localhost\n")


class Asking(RecordingUI):
    async def confirm(self, title, message=""):
        return await super().confirm(f"{title}\n{message}")


async def test_a_fix_is_confirmed_and_gives_one_report_after_its_rounds(place):
    args = ["fix", LINT, "--merge-check", "! grep fails a.py", "--branch", "x", "--max-cost", "2"]
    steps = [*bash("echo fails > a.py"), *bash("printf 'good\\nbad\\n' > a.py"), *bash(ONE_LINE)]
    cast, ui = Cast([job(*args)], Fix=steps), Asking(True)
    async with place.session(cast, ui=ui) as session:
        await session.prompt("Make the linter pass, on a branch")
        (report,) = results(session)
        assert conversation_text(session).count("<subagent ") == 1

    (question,) = ui.questions
    for part in (f"subagents fix '{LINT}'", "1 item: a.py", "2 findings in 1 file", "Cap: $2"):
        assert part in question
    assert 'status="done"' in report and f"`{LINT}` passes" in report
    assert git(place, "show", "x:a.py").split() == ["good", "good"]


async def test_what_is_declined_or_only_for_the_user_starts_no_child(place):
    flags = ["--no-hold", "--no-verify", "--isolation=none", "--detach", "--approve", "-e=x.py"]
    flags += ["--no-ho", "--no-hold=1", "--iso=none", "--no-verif", "-c", "--limit=1"]
    refused = [act("job", args=["fix", LINT, flag]) for flag in [*flags, "--no-sandbox"]]
    others = [job(), job("fix", LINT, "--dry-run"), job("fix", "true"), job("fix", LINT)]
    cast = Cast([calls(*refused), *others])
    ui = Asking(False)
    async with place.session(cast, ui=ui) as session:
        limit_spending(session.host, session, ask=True)
        await session.prompt("Go")
        *refusals, guide, preview, clean, declined = results(session)

    assert len(refusals) == 13 and all("only by the user" in text for text in refusals)
    assert "fix CMD [TASK]" in guide and "a.py:2: misc: bad" in preview
    assert "nothing to fix" in clean and "declined" in declined
    assert list(cast.requests) == ["parent"]
    assert "Cap: $25" in ui.questions[0]  # the default of defaultMaxCost


async def test_in_plan_mode_no_job_starts_or_delivers(place):
    commit(place, {"b.py": "bad\n"})
    hold = Hold()
    cast = Cast([job("fix", LINT, wait=False)], Fix=[*bash("echo good > a.py"), hold])
    async with place.session(cast, wakes=True, subagents={"maxActive": 1}) as session:
        await session.prompt("Go")
        await hold.reached.wait()
        path = session.transcript.path

    starts = [job("fix", LINT), job("run", "Do {item}", "--merge", items=["x"])]
    cast = Cast([calls(act("wait")), *starts], Fix=bash("echo good > b.py"))
    async with place.session(cast, path) as session:
        await session.prompt(await session.host.expand(session, "/plan what is left"))
        assert (place.cwd / "a.py").read_text() == "bad\nbad\n"
        assert all("plan mode" in text for text in results(session)[-3:])

        await session.host.expand(session, "/plan off")
        (batch,) = session.state[TEAM].roster.started
        await session.call_tool(*act("resume", id=batch.id))
    assert [(place.cwd / name).read_text() for name in ("a.py", "b.py")] == ["good\n"] * 2


async def test_in_plan_mode_an_interrupted_batch_does_not_merge_itself(place):
    hold = Hold()
    start = calls(act("start", task="Write {item}", items=["one", "two"], wait=False))
    cast = Cast([start], Write=[*bash("echo made > one"), hold])
    async with place.session(cast, wakes=True, subagents={"maxActive": 1}) as session:
        await session.prompt("Go")
        await hold.reached.wait()
        path = session.transcript.path
    async with place.session(Cast([calls(act("wait"))]), path) as session:
        await session.prompt(await session.host.expand(session, "/plan what is left"))
        assert not (place.cwd / "one").exists()
        assert "Nothing was merged" in results(session)[-1]


async def test_an_interrupted_job_lands_its_work_when_the_parent_waits_again(place):
    hold = Hold()
    run = job("run", "Write {item}", "--merge", "--max-cost", "2", items=["new.txt"], wait=False)
    async with place.session(Cast([run], Write=[hold]), wakes=True) as session:
        await session.prompt("Go")
        await hold.reached.wait()
        path = session.transcript.path
    cast = Cast([calls(act("wait"))], Write=bash("echo made > new.txt"))
    async with place.session(cast, path) as session:
        await session.prompt("Go on")
        assert 'status="done"' in results(session)[-1]
    assert (place.cwd / "new.txt").read_text() == "made\n"


async def test_python_and_mcp_fix_too(place):
    gives_up = calls(("give_up", {"reason": "too hard"}))
    cast = Cast(Fix=[*bash(ONE_LINE), gives_up, *bash(ONE_LINE)])
    async with place.session(cast) as session:
        fixed = await Subagents(session).fix(LINT)
        assert not fixed.passed and "1 misc: a.py (1)" in fixed.text
        assert [(each.item, each.status) for each in fixed.results] == [("a.py", "failed")]
        assert (place.cwd / "a.py").read_text() == "good\nbad\n"

        async with Client(build_server(session)) as client:
            reply = await client.call_tool("subagent", {"action": "job", "args": ["fix", LINT]})
        assert f"`{LINT}` passes" in text_of([part.model_dump() for part in reply.content])
    assert (place.cwd / "a.py").read_text() == "good\ngood\n"


async def test_work_that_reverts_the_users_edits_is_delivered_if_they_agree(place):
    place.write("a.py", "mine\n")
    run = job("run", "Write {item}", "--merge", items=["a.py"])
    cast, ui = Cast([run], Write=bash("printf 'bad\\nbad\\n' > a.py")), Asking(True)
    async with place.session(cast, ui=ui) as session:
        await session.prompt("Go")
    assert "delete or revert your uncommitted work" in ui.questions[-1]
    assert (place.cwd / "a.py").read_text() == "bad\nbad\n"
