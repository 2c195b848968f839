"""What a child is told of its sandbox, and the settings that widen it."""

import os
import socket
import time
from pathlib import Path

import pytest

from tests.support.repositories import must
from tests.support.scripts import Cast, calls, start


async def systems_of(place, settings=None, **arguments):
    seen = []

    def look(request):
        seen.append(request.system)
        return "seen"

    async with place.session(Cast(a=[look], b=[look]), subagents=settings or {}) as session:
        for name in "ab":
            await session.call_tool(*start(name, **arguments))
    return seen


async def test_siblings_are_told_of_their_sandbox_in_the_same_words(place):
    first, second = await systems_of(place)
    assert first == second
    for fact in ("$TMPDIR", "not commit", "end when you give your report"):
        assert fact in first
    assert f"Date: {time.strftime('%Y-%m-%d')}\nSystem: " in first


@pytest.mark.parametrize("readonly", [False, True])
async def test_a_child_is_told_what_else_it_may_write(place, readonly):
    system, _ = await systems_of(place, {"writable": [".git", "~/data"]}, readonly=readonly)
    assert "You may also write in: ~/data" in system
    assert ("lets you write git" in system) != readonly


@pytest.mark.parametrize("namespaces", [True, False])
@pytest.mark.parametrize("readable", [[], ["~/.aws"]])
async def test_only_readable_lets_a_credential_reach_the_model(place, namespaces, readable):
    folder = Path(place.env["HOME"], ".aws")
    folder.mkdir(parents=True)
    (folder / "credentials").write_text("dummy-credential")
    path = "~/.aws/credentials"
    cast = Cast(a=[calls(("read", {"path": path}), ("bash", {"command": f"cat {path}"}))])
    settings = {"namespaces": namespaces, "readable": readable}
    async with place.session(cast, subagents=settings) as session:
        await session.call_tool(*start("a"))
    assert cast.requests["a"][-1].count("dummy-credential") == 2 * len(readable)


@pytest.mark.parametrize("allowed", [False, True])
async def test_only_the_user_gives_readonly_children_the_network(place, allowed):
    place.write(".coordinator/settings.json", '{"subagents": {"readonlyNetwork": true}}')
    with socket.create_server(("127.0.0.1", 0)) as server:
        send = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo sent at $(nice)"
        cast = Cast(a=[calls(("bash", {"command": send}))])
        settings = {"readonlyNetwork": True} if allowed else {}
        async with place.session(cast, subagents=settings) as session:
            await session.call_tool(*start("a", readonly=True))
            script = f"(await shell({send!r})).text"
            workflow = await must(session, "workflow", script=script)
    lowered = f"sent at {min(os.nice(0) + 10, 19)}"
    assert (lowered in cast.requests["a"][-1]) == allowed
    assert lowered in workflow
