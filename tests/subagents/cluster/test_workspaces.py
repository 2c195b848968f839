"""Children on two workers that stay up."""

import os
import re
import socket
import ssl
import sys

import anyio
import psutil
import pytest

from coordinator.redaction import MARK
from coordinator.tools.output import MAX_BYTES
from coordinator.tools.sandbox.denied import DeniedPaths
from subagents.copies.cluster.link import WorkerLink
from subagents.copies.cluster.protocol import Hello
from subagents.run.team import team_of
from tests.support.dask_cluster import Cluster
from tests.support.repositories import act, commit, contents, git, isolated, must, sh
from tests.support.scripts import Cast, Hold, calls, child

KEY = "dummy-key-of-the-coordinator"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        for name in ("one", "two"):
            cluster.add_worker(name, capacity=1, OPENAI_API_KEY="dummy-key-of-a-worker")
        cluster.wait_for("one", "two")
        yield cluster


def on(cluster, **settings):
    return {"cluster": {"address": cluster.address}, **settings}


async def test_all_seven_tools_work_there_and_the_changes_merge(place, pair):
    commit(place, {"f": "old\n", ".gitignore": "venv\nlocal\n", "local": ""})
    git(place, "tag", "v1")
    place.write("untracked", b"\0\1\r\n")
    look = "ls; cat venv; git describe --tags --abbrev=0; "
    look += f"touch {place.cwd}/escaped; rm -f escaped; env"  # in an overlay, that is its own
    changes = calls(
        ("write", {"path": "new/é", "content": "needle\n"}),
        ("edit", {"path": "f", "edits": [{"oldText": "old", "newText": "new"}]}),
        ("bash", {"command": "chmod +x untracked"}),
    )
    searches = calls(
        ("read", {"path": "f"}),
        ("grep", {"pattern": "needle"}),
        ("find", {"pattern": "unt*"}),
        ("ls", {"path": "new"}),
    )
    cast = Cast(a=[sh(look), changes, searches])
    async with place.session(cast, subagents=on(pair, setup="echo built > venv")) as session:
        report = await isolated(session, "a", "cluster")
        worker = child(session, "a").location
        assert "+needle" in await team_of(session).diff(child(session, "a"))
        await must(session, "merge", id="a")
    assert 'diffstat="3 files changed' in report and "commands_failed" not in report
    seen = cast.requests["a"][-1]
    assert "f\nuntracked\nvenv\nbuilt\nv1\n" in seen and f"WORKER={worker}\n" in seen
    assert "new/é:1" in seen and "OPENAI_API_KEY" not in seen
    assert sorted(contents(place.cwd)) == [".gitignore", "f", "local", "new/é", "untracked"]
    assert (place.cwd / "f").read_text() == "new\n" and os.access(place.cwd / "untracked", os.X_OK)
    assert not list(pair.root.rglob("files"))


async def test_a_worker_reuses_its_copy_shows_the_users_git_and_sends_ignored_output(place, pair):
    commit(place, {"f": "old\n", ".gitignore": "build\n"})
    git(place, "add", place.write("f", "staged\n"))
    place.write("f", "edited\n")
    work = sh("ls; git diff --cached; mkdir build; pwd > build/report.md")
    cast = Cast(a=[work], b=[work])
    async with place.session(cast, subagents=on(pair)) as session:
        for name in "ab":
            assert "/build/report.md" in await isolated(session, name, "cluster")
    assert "\nf\ndiff --git" in cast.requests["b"][-1] and "+staged" in cast.requests["b"][-1]
    first, second = place.home.glob("worktrees/*/kept/*/build/report.md")
    assert first.read_text() == second.read_text()


async def test_a_batch_spreads_queues_and_receives_the_repository_once(place, pair):
    commit(place, {"big": os.urandom(300_000), **{f"d/{n}": str(n) for n in range(120)}})
    log = place.write(place.root / "shared/log", "")
    work = sh(f"echo in $WORKER >> {log}; sleep 0.2; touch $$; echo out $WORKER >> {log}")
    cast = Cast(**{name: [work] for name in "abcde"})
    settings = on(pair, writable=[str(log.parent)])
    before = set(pair.root.rglob("*.pack"))
    for items in (list("abcd"), ["e"]):
        async with place.session(cast, subagents=settings) as session:
            await must(session, "start", task="{item}", name="b", items=items, isolation="cluster")
            await must(session, "merge", id="b")
    assert len(contents(place.cwd)) == 121 + 5
    for worker in ("one", "two"):
        assert re.fullmatch(
            "(inout){2,3}", "".join(re.findall(rf"(\w+) {worker}", log.read_text()))
        )
    assert len(set(pair.root.rglob("*.pack")) - before) == 2


async def test_output_streams_and_stop_ends_the_command_and_keeps_its_changes(place, pair):
    commit(place, {"f": ""})
    begin, output, streamed = Hold(sh("touch early; echo $$; exec sleep 600")), [], anyio.Event()

    def listen(event):
        if event["type"] == "tool_execution_update":
            output.append(event["partialResult"]["details"]["delta"])
            streamed.set()

    async with place.session(Cast(a=[begin]), subagents=on(pair)) as session:
        await isolated(session, "a", "cluster", wait=False)
        await begin.reached.wait()
        team_of(session).agent_of(child(session, "a")).session.subscribe(listen)
        begin.release()
        await streamed.wait()
        assert 'status="stopped"' in await must(session, "stop", id="a")
        assert not psutil.pid_exists(int(output[0]))
        await must(session, "merge", id="a")
    assert (place.cwd / "early").exists()


async def test_a_conflict_is_resolved_on_a_worker(place, pair):
    commit(place, {"sub/f": "old\n"})
    place.cwd /= "sub"
    cast = Cast(a=[sh("echo child > f"), "done", sh("grep -q user f && echo both > f")])
    async with place.session(cast, subagents=on(pair)) as session:
        await isolated(session, "a", "cluster")
        place.write("f", "user\n")
        assert (await act(session, "merge", id="a"))[1]
        await must(session, "resume", id="a")
        await must(session, "merge", id="a")
    assert (place.cwd / "f").read_text() == "both\n"


async def test_a_key_in_a_file_is_redacted_and_never_overwritten_by_the_mark(place, pair):
    place.env["OPENAI_API_KEY"] = KEY
    commit(place, {"config": f"key={KEY}\nold\n"})

    def write_back(request):
        text = request.messages[-1]["content"][0]["text"]
        return calls(("write", {"path": "config", "content": text}))

    edit = calls(("edit", {"path": "config", "edits": [{"oldText": "old", "newText": "new"}]}))
    cast = Cast(a=[sh("cat config"), write_back, edit])
    async with place.session(cast, subagents=on(pair)) as session:
        await isolated(session, "a", "cluster")
        assert KEY not in child(session, "a").path.read_text()
        await must(session, "merge", id="a")
    assert (place.cwd / "config").read_text() == f"key={KEY}\nnew\n"


async def test_no_part_of_a_secret_that_a_worker_cuts_or_splits_is_shown(place, pair):
    place.env["GITHUB_TOKEN"] = token = "ghp_0123456789dummyZYXWVUTSRQ"
    commit(place, {"f": ""})
    place.write("read", "x" * (MAX_BYTES - 20) + token + "x" * 99)
    place.write("grep", "x" * 480 + token)
    place.write("bash", token + "x" * (MAX_BYTES - 15))
    split = "tail -c +481 grep | head -c 15; sleep .4; tail -c +496 grep; printf ' g'"
    looks = calls(("read", {"path": "read"}), ("grep", {"pattern": "x", "path": "grep"}))
    events = []

    def setup(api):
        api.on_session_start(lambda session: session.owner and session.subscribe(events.append))

    cast = Cast(a=[looks, sh("cat bash"), sh(split)])
    async with place.session(cast, subagents=on(pair), setup=setup) as session:
        await isolated(session, "a", "cluster")
        saved = child(session, "a").path.read_text()
    updates = [e["partialResult"] for e in events if e["type"] == "tool_execution_update"]
    assert "".join(update["details"]["delta"] for update in updates).endswith(f"x{MARK} g")
    assert saved.count(MARK) == 4
    assert not re.search(f"{token[:6]}|{token[-6:]}", saved + str(updates))


async def test_a_key_in_the_output_of_a_failed_setup_is_redacted(place, pair):
    place.env["OPENAI_API_KEY"] = KEY
    commit(place, {"config": f"key={KEY}\n"})
    async with place.session(Cast(), subagents=on(pair, setup="cat config; false")) as session:
        text = await must(session, "start", task="a", isolation="cluster")
    assert "setup failed: key=[REDACTED:api-key]" in text
    assert not [p for p in place.home.rglob("*.jsonl") if KEY in p.read_text()]


async def test_a_child_on_a_worker_cannot_delegate(place, pair):
    commit(place, {"f": ""})
    cast = Cast(a=[calls(("subagent", {"action": "start", "task": "b"}))])
    async with place.session(cast, subagents=on(pair, maxDepth=2)) as session:
        await isolated(session, "a", "cluster")
    assert "on a cluster cannot have subagents" in cast.requests["a"][-1]


async def test_a_repeated_call_is_refused(pair):
    from distributed import Client

    async with Client(pair.address, asynchronous=True, set_as_default=False) as client:
        link = WorkerLink(client, next(iter(await client.nthreads())))
        await link.ask("hello", Hello(30, 30, [], [], DeniedPaths()))
        assert (await link.ask("begin", "same", "holdings", "mirror")).finished
        with pytest.raises(Exception, match="sent twice"):
            await link.ask("begin", "same", "holdings", "mirror")
        await link.ask("leave")


async def test_with_no_address_a_private_cluster_starts_and_ends(place):
    commit(place, {"f": ""})
    place.env["OPENAI_API_KEY"] = KEY
    hold = Hold()
    cast, settings = Cast(a=[sh("touch new"), hold]), {"passEnv": ["OPENAI_API_KEY"]}
    async with place.session(cast, settings=settings) as session:
        await isolated(session, "a", "cluster", wait=False)
        await hold.reached.wait()
        (local,) = [p for p in psutil.Process().children() if "cluster.local" in p.cmdline()[-1]]
        assert KEY not in local.environ().values()
        listening = [c.laddr for c in local.net_connections() if c.status == "LISTEN"]
        assert [address.ip for address in listening] == ["127.0.0.1"] * 2
        for address in listening:
            with pytest.raises(ssl.SSLCertVerificationError, match=r"self.signed"):
                ssl.create_default_context().wrap_socket(
                    socket.create_connection(address), server_hostname="localhost"
                )
        hold.release()
        await must(session, "wait", id="a")
        await must(session, "merge", id="a")
    assert (place.cwd / "new").exists() and not local.is_running()


async def test_a_missing_extra_is_named_with_its_install(place, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    commit(place, {"f": ""})
    async with place.session(Cast()) as session:
        text, failed = await act(session, "start", task="a", isolation="cluster")
    assert failed and "pipx install --force '.[cluster]'" in text


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        # These two spell 127.0.0.1 in a way that does not count as loopback.
        ("tcp://127.1:{port}", "needs TLS"),
        ("2130706433:{port}", "needs TLS"),
        ("tcp://127.1@localhost:{port}", "must look like"),
        ("ws://127.0.0.1:{port}", "must look like"),
        ("tls://127.0.0.1", "must look like"),
        ("tls://127.0.0.1:{port}", "distributed.comm.tls"),
    ],
)
async def test_an_unsafe_address_is_refused_before_any_connection(place, address, cause):
    commit(place, {"f": ""})
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        settings = {"cluster": {"address": address.format(port=server.getsockname()[1])}}
        async with place.session(Cast(), subagents=settings) as session:
            text, _ = await act(session, "start", task="a", isolation="cluster")
        assert cause in text
        with pytest.raises(BlockingIOError):
            server.accept()
