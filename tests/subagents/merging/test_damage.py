"""Files in the home that are damaged, moved or cannot be written."""

import os
import stat

import pytest

from coordinator import StorageError
from coordinator.disk import append_line, save_file
from coordinator.vcs.write_journal import journal_path
from subagents.migration.marks import OLD_JOURNAL
from tests.support.place import RecordingUI
from tests.support.repositories import act, commit, isolated, must, sh
from tests.support.saved import unpack
from tests.support.scripts import Cast


def full_disk(*_, **__):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize("text", ['{"author": "a", "sto', "{}", "[]"])
async def test_a_damaged_journal_of_a_write_is_reported_and_blocks_nothing(place, text):
    commit(place, {"f": ""})
    journal = journal_path(place.home, place.cwd)
    save_file(journal, text.encode())
    ui = RecordingUI()
    async with place.session(Cast(a=[sh("touch a")]), ui=ui) as session:
        await isolated(session, "a")
        await must(session, "merge", id="a")
    assert (place.cwd / "a").exists()
    assert f"{journal} is damaged" in ui.notices[0]


async def test_a_merge_that_cannot_be_recorded_says_that_the_files_changed(place, monkeypatch):
    commit(place, {"f": ""})
    async with place.session(Cast(a=[sh("touch a")])) as session:
        await isolated(session, "a")
        monkeypatch.setattr("coordinator.vcs.writer.append_line", full_disk)
        with pytest.raises(StorageError, match="The files were changed"):
            await must(session, "merge", id="a")
        assert (place.cwd / "a").exists() and list(place.home.glob("worktrees/*/undo/*"))
        monkeypatch.setattr("coordinator.vcs.writer.append_line", append_line)
        assert "Already merged" in await must(session, "merge", id="a")


async def test_a_merge_that_cannot_write_to_the_store_says_where(place, monkeypatch):
    commit(place, {"f": ""})
    async with place.session(Cast(a=[sh("touch a")])) as session:
        await isolated(session, "a")
        place.write(place.cwd / "f", "edited since")
        with monkeypatch.context() as patch:
            patch.setattr("coordinator.vcs.objects.atomic_write", full_disk)
            text, failed = await act(session, "merge", id="a")
        assert failed and "Cannot save in" in text and "Free some disk space" in text
        await must(session, "merge", id="a")
    assert (place.cwd / "a").exists()


async def test_a_merge_needs_no_log_of_authors(place, monkeypatch):
    commit(place, {"f": ""})
    monkeypatch.setattr("coordinator.vcs.authors.append_line", full_disk)
    async with place.session(Cast(a=[sh("touch a")])) as session:
        await isolated(session, "a")
        await must(session, "merge", id="a")
    assert (place.cwd / "a").exists()


async def test_a_moved_session_still_knows_what_it_merged_after_a_prune(place):
    commit(place, {"f": ""})
    async with place.session(Cast(a=[sh("touch a")])) as session:
        await isolated(session, "a")
        await must(session, "merge", id="a")
    folder = session.transcript.path.parent
    moved = folder.rename(place.root / "moved") / session.transcript.path.name
    place.run("subagents", "prune")
    async with place.session(Cast(), moved) as session:
        assert "Already merged" in await must(session, "merge", id="a")


async def test_the_ledger_of_a_session_that_is_gone_is_pruned_once_it_is_old(place):
    commit(place, {"f": ""})
    async with place.session(Cast(a=[sh("touch a")]), save_sessions=False) as session:
        await isolated(session, "a")
        await must(session, "merge", id="a")
    place.run("subagents", "prune", "--older-than", 1)
    assert list(place.home.glob("ledgers/*"))
    place.run("subagents", "prune", "--older-than", 0)
    assert not list(place.home.glob("ledgers/*"))


@pytest.mark.parametrize("damaged", ["record", "merge", "journal"])
async def test_one_damaged_file_of_an_old_release_costs_no_other_child_its_work(place, damaged):
    saved = unpack(place, "0.1/worktrees")
    (storage,) = place.home.glob("worktrees/*")
    path = storage / "store/merges/1.json"
    if damaged == "journal":
        path = storage / OLD_JOURNAL
    if damaged == "record":
        path = next(p for p in storage.glob("*/record.json") if '"cut"' in p.read_text())
    save_file(path, b"{")
    ui = RecordingUI()
    async with place.session(Cast(), saved, ui=ui) as session:
        await must(session, "merge", id="done")
    assert (place.cwd / "new").exists()
    assert any(f"{path} is damaged" in notice for notice in ui.notices)
    place.run("subagents", "prune")
    assert path.exists() or path.with_suffix(".json.damaged").exists()


async def test_a_damaged_line_of_a_ledger_gets_a_warning_and_costs_no_other_line(place):
    commit(place, {"f": ""})
    async with place.session(Cast(a=[sh("touch a")])) as session:
        await isolated(session, "a")
    (ledger,) = place.home.glob("ledgers/*")
    ledger.write_bytes(b'{"type": "sav\0\n\n' + ledger.read_bytes())
    ui = RecordingUI()
    async with place.session(Cast(), session.transcript.path, ui=ui) as session:
        await must(session, "merge", id="a")
    assert f"{ledger} is damaged" in ui.notices[0] and " 1 of its lines" in ui.notices[0]
    assert f"{ledger} is damaged" in place.run("subagents", "list").stderr


def test_a_saved_file_has_its_name_synced_too(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    save_file(tmp_path / "journal", b"")
    assert stat.S_ISREG(synced[0].st_mode)
    assert os.path.samestat(synced[-1], tmp_path.stat())
