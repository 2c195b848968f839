import os
import signal

import anyio
import pytest

from coordinator import UI, Outcome, Transcript
from coordinator.rpc import HostExited, RpcClient, RpcError, commands
from coordinator.rpc.framing import MAX_LINE_BYTES
from coordinator.transcript.messages import user_message

# A model that echoes, and holds "hold" and summaries until /release; /ask opens each dialog.
EXTENSION = """
import anyio
from coordinator import Command, text_of

def setup(api):
    released, ui = anyio.Event(), api.host.ui

    async def echo(request):
        text = text_of(request.messages[-1]["content"])
        if text == "hold" or not request.tools:
            await released.wait()
        return f"You said {text}"

    async def release(session, text):
        released.set()

    async def ask(session, text):
        asked = ui.confirm("c"), ui.select("s", ["a", "b"]), ui.input("i"), ui.editor("e", "x")
        ui.notify(repr([await question for question in asked]))

    @api.on_session_start
    async def choose(session):
        session.set_model(api.host.models.add_scripted(echo))

    api.add_command(Command("release", "", release))
    api.add_command(Command("ask", "", ask))
"""


class Person(UI):
    def __init__(self):
        self.notices = []

    async def confirm(self, title, message=""):
        return True

    async def select(self, title, options):
        return options[1]

    async def input(self, title, placeholder=""):
        raise RuntimeError("a broken dialog")

    async def editor(self, title, prefill=""):
        return prefill + "y"

    def notify(self, message, level="info"):
        self.notices.append(message)


def client_in(place, *arguments, **options):
    place.write(place.home / "extensions/echo.py", EXTENSION)
    return RpcClient(arguments, cwd=place.cwd, env=place.env, **options)


async def test_runs_requests_and_dialogs(place):
    place.write("coordinator/__init__.py", "raise SystemExit('the project, not the program')")
    person, heard = Person(), []
    async with client_in(place, ui=person) as client:
        client.subscribe(lambda record: 1 / 0)
        client.subscribe(lambda record: heard.append(record["type"]))
        assert await client.run("hi") == Outcome("done", "You said hi")
        assert heard[0] == "agent_start" and heard[-1] == "agent_settled"
        with pytest.raises(RpcError, match="Unknown entry"):
            await client.request(commands.GetEntries("nothing"))
        with pytest.raises(RpcError, match="at most 64 MiB"):
            await client.run("x" * MAX_LINE_BYTES)
        assert await client.run("/ask") == Outcome("done")

        await client.request(commands.Prompt("hold"))
        async with anyio.create_task_group() as tasks:
            client.subscribe(
                lambda r: r.get("followUp") and tasks.start_soon(client.run, "/release")
            )
            assert (await client.run("next")).text == "You said next"
    assert person.notices == ["[True, 'b', None, 'xy']"]
    assert (await client.wait_exit()).code == 0


async def test_a_run_that_waits_for_an_aborted_compaction_ends(place):
    async def compact():
        with pytest.raises(RpcError, match="Aborted"):
            await client.request(commands.Compact())

    async with client_in(place) as client, anyio.create_task_group() as tasks:
        for _ in range(2):
            await client.run("long " * 500)
        compacting = anyio.Event()
        client.subscribe(lambda r: r["type"] == "compaction_start" and compacting.set())
        client.subscribe(
            lambda r: r.get("followUp") and tasks.start_soon(client.request, commands.Abort())
        )
        tasks.start_soon(compact)
        await compacting.wait()
        with anyio.fail_after(30):
            assert (await client.run("next")).status == "aborted"


async def test_a_long_session_s_tree_arrives(place):
    transcript = Transcript.create(place.root / "long.jsonl", place.cwd)
    for number in range(3000):
        last = transcript.append_message(user_message(str(number)))
    async with client_in(place, "--session", str(transcript.path)) as client:
        (node,) = (await client.request(commands.GetTree()))["tree"]
    for _ in range(2999):
        (node,) = node["children"]
    assert node["entry"] == last


async def test_a_host_that_cannot_start_says_why(place):
    with pytest.raises(HostExited, match=r'code 1: Unknown provider "nowhere"'):
        async with client_in(place, "--provider", "nowhere", "--model", "x"):
            pass
    with pytest.raises(RpcError, match=r"Cannot start a host in .*gone"):
        async with RpcClient(cwd=place.cwd / "gone", env=place.env):
            pass


async def test_a_crash_fails_what_is_under_way_and_what_follows(place):
    async with client_in(place) as client:
        client.subscribe(
            lambda r: r["type"] == "turn_start" and os.kill(client.pid, signal.SIGKILL)
        )
        with pytest.raises(HostExited, match="signal 9"):
            await client.run("hold")
        with pytest.raises(HostExited):
            await client.request(commands.GetState())


async def test_cancelling_stops_the_host_in_order(place):
    heard = []
    with anyio.CancelScope() as scope:
        async with client_in(place) as client:
            client.subscribe(lambda record: (heard.append(record), scope.cancel()))
            await client.run("hold")
    assert heard[-1]["type"] == "agent_settled" and heard[-1]["aborted"]
    assert (await client.wait_exit()).code == 0
