import os
import re
import sys
from pathlib import Path

from coordinator.tools import output
from coordinator.tools.leftovers import TempFolder
from subagents.copies import outputs
from tests.subagents.worktrees.conftest import ONE_WAY
from tests.support.repositories import commit, isolated, must, sh
from tests.support.scripts import Cast, calls
from tests.support.undoing import killed_during

pytestmark = ONE_WAY


async def test_prune_shows_the_home_and_clears_all_but_unmerged_work(place, temp):
    commit(place, {".gitignore": "dist\n"})
    build = "mkdir dist; seq 200000 | tee dist/bundle $TMPDIR/notes; touch "
    cast = Cast(a=[sh(build + "a")], b=[sh(build + "b")])
    for name in "ab":
        async with place.session(cast) as session:
            await isolated(session, name)
            if name == "a":
                await must(session, "merge", id="a")

    def prune(*flags):
        return place.run("subagents", "prune", *flags, cwd=place.root)  # from another folder

    shown = prune().stdout
    assert re.search(r"Ignored files that children wrote +2\.6 MB", shown), shown
    assert re.search(r"Long output of commands +2\.6 MB", shown)
    assert "temp folders hold 2.6 MB" in shown
    assert "--all needs --older-than" in prune("--all").stderr

    shown = prune("--all", "--older-than", 0).stdout
    assert re.search(r"Ignored files that children wrote +1\.3 MB", shown), shown
    assert "Long output" not in shown and "Undo history" not in shown and not os.listdir(temp)
    assert list(place.home.glob("sessions/*/*.jsonl")) == [session.transcript.path]
    async with place.session(cast, session.transcript.path) as session:
        await must(session, "merge", id="b")
    assert (place.cwd / "b").exists()


async def test_logs_and_kept_files_stop_growing(place, monkeypatch):
    monkeypatch.setattr(output, "MAX_SAVED", 250_000)
    monkeypatch.setattr(outputs, "MOST_KEPT", 100_000)
    monkeypatch.setattr(outputs, "SMALL_OUTPUT", 100)
    commit(place, {".gitignore": "dist\n"})
    build = sh("mkdir -p dist; seq 20000 > dist/bundle; echo 2 > dist/total")
    report = calls(("write", {"path": "dist/report.md", "content": "findings" * 20_000}))
    logs = [sh(f"seq {20_000 + number}") for number in range(5)]
    cast = Cast(logs, a=[build], b=[build, report], c=[sh("mkdir dist; echo 1 > dist/small")])
    async with place.session(cast) as session:
        reports = [await isolated(session, name) for name in "abc"]
        await must(session, "resume", id="a", task="again", wait=True)
        await session.prompt("go")
    assert ["dropped dist/bundle," in text for text in reports] == [False, True, False]
    kept = sorted(path.name for path in place.home.glob("worktrees/*/kept/*/dist/*"))
    assert kept == ["bundle", "report.md", "small", "total", "total"]
    last_lines = {path.read_text().split()[-1] for path in place.home.glob("sessions/**/*.log")}
    assert last_lines == {"20002", "20003", "20004"}


async def test_prune_clears_plan_modes_logs_and_spares_what_undo_set_aside(place, temp):
    users_edit = place.write(place.home / "checkpoints/undone/2020-01-01-000000-abcd/f", "mine")
    async with place.session(Cast([sh("seq 20000")])) as session:
        await session.prompt(await session.host.expand(session, "/plan look"))
    assert list(place.home.glob("sessions/**/*.log"))
    place.run("subagents", "prune", "--all", "--older-than", 0)
    assert (users_edit.exists(), list(place.home.glob("sessions/*/*"))) == (True, [])


def test_a_killed_session_leaves_only_what_its_child_wrote(place, temp):
    in_use, killed = TempFolder(disposable=True), temp / "agent-0123abcd.12345678.tmp"
    place.write(killed / "caches/package", "")
    killed_during(place, "touch $TMPDIR/notes")
    assert list(temp.glob("*/.sandbox")) and not killed.exists()
    place.run("subagents", "prune")
    assert [path.name for path in temp.glob("*/*")] == ["notes"]
    os.utime(next(temp.glob("*/notes")).parent, (0, 0))
    place.run("subagents", "prune")
    assert list(temp.iterdir()) == [Path(in_use.path)]


async def test_sockets_fit_although_the_temp_folder_is_as_long_as_on_a_mac(place, monkeypatch):
    long = place.root / "private/var/folders/zz/zyxvpxvq6csfxvn_n0000000000000/T"
    long.mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(long))
    bind = "socket.socket(socket.AF_UNIX).bind(mkdtemp('', 'pymp-') + '/listener-12345678')"
    command = f'{sys.executable} -c "import socket; from tempfile import mkdtemp; {bind}"'
    cast = Cast(a=[sh(f"{command} && rm -r $TMPDIR/pymp-* && touch bound")])
    async with place.session(cast) as session:
        await must(session, "start", task="a", name="a")
    assert (place.cwd / "bound").exists()
