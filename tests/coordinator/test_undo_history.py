"""git's own files and ignored data survive commands, and `/undo` loses nothing."""

import errno
import os
from pathlib import Path

import pytest

from coordinator import watcher
from coordinator.undo import backups, listing, storage
from tests.support.repositories import commit, contents, git
from tests.support.undoing import killed_during, state, user_of, write

GIT = "git -c user.name=A -c user.email=a@localhost"
IN_PLACE = "for f in $(find {} -type f); do chmod u+w $f; echo junk > $f; done"


def with_history(place, *options):
    """Packed and loose objects and refs, a stash, and a staged change."""
    commit(place, {"old": "old\n", ".gitignore": "data/\n*.sqlite3\n"}, "-b", "main", *options)
    git(place, "branch", "old-idea")
    git(place, "gc", "-q")
    commit(place, {"sub/f": "second\n"})
    place.write("old", "stashed\n")
    git(place, "stash", "-q")
    place.write("staged", "staged\n")
    git(place, "add", "staged")


def history(place, cwd=None):
    git(place, "fsck", "--full", cwd=cwd)
    asked = ["for-each-ref", "stash list", "ls-files --stage", "log -p", "config --local -l"]
    return [git(place, *question.split(), cwd=cwd) for question in asked]


def notices(user):
    return "\n".join(user.session.host.ui.notices)


def copies_in(said):
    return Path(said.rpartition("removed or overwritten: ")[2])


@pytest.fixture
def no_links(monkeypatch):
    """As with a home on another file system."""

    def link(*arguments, **options):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", link)


async def test_each_kind_of_damage_is_told_at_once_and_repaired(place):
    with_history(place)
    before = history(place), state(place.cwd)
    commands = [
        "rm -rf .git",
        "find . -type f -exec sed -i 's/[\\ra]//g' {} +",
        "grep -rl old . | xargs sed -i s/old/new/g",
        IN_PLACE.format(".git"),
        IN_PLACE.format(".git/objects/??"),
        "rm -rf .git; git init -q -b other",
        "rm -f .git/objects/pack/*",
        "rm .git/refs/heads/main",
        "rm .git/refs/stash",
        "echo '[' > .git/config",
    ]
    async with user_of(place) as user:
        # In a namespace git's hooks are read-only, and sed may stop there before it does damage.
        user.session.host.machine.guardian.has_namespaces = False
        for command in commands:
            user.session.host.ui.notices.clear()
            await user.ask(command)
            assert "damaged the git repository" in notices(user), command
            said = await user.type("/undo")
            assert "Repaired git" in said and "Not " not in said, command
            git(place, "update-ref", "-d", "refs/heads/new-idea")  # sed made it, and it is valid
            assert (history(place), state(place.cwd)) == before, command


async def test_gits_own_commands_raise_no_alarm(place):
    with_history(place)
    async with user_of(place) as user:
        await user.ask(
            f"{GIT} commit -qm More; git branch -m main trunk; git tag v1",
            "git branch -D old-idea; git stash drop; git tag -d v1",
            "git gc -q",
            "git gc -q --prune=now; git clone -q . clone; git worktree add -q made",
            "rm -rf clone; git worktree remove made; git checkout -q --detach; touch last",
        )
        assert not notices(user)
        after = contents(place.cwd / ".git")
        assert "Repaired" not in await user.type("/undo")
    assert contents(place.cwd / ".git") == after


async def test_a_valid_ref_is_never_moved(place):
    with_history(place, "--object-format=sha256")
    old = git(place, "rev-parse", "main").strip()
    async with user_of(place) as user:
        start_over = "git init -q -b main --object-format=sha256"
        await user.ask(f"rm -rf .git; {start_over}; {GIT} commit -q --allow-empty -m New")
        new = git(place, "rev-parse", "main")
        assert f"refs/heads/main was at {old[:10]}" in await user.type("/undo")
    assert git(place, "rev-parse", "main") == new
    assert git(place, "show", f"{old}:sub/f", "old-idea:old") == "second\nold\n"


async def test_a_linked_worktree_and_its_submodule_come_back(place):
    with_history(place)
    main = place.cwd.rename(place.root / "main")
    git(place, "worktree", "add", "-q", place.cwd, "old-idea", cwd=main)
    git(place, "-c", "protocol.file.allow=always", "submodule", "add", "-q", main, "lib")
    folders = [main, place.cwd, place.cwd / "lib"]
    before = [history(place, folder) for folder in folders]
    async with user_of(place) as user:
        for command, alarm in (("rm .git lib/.git", True), ("rm -rf lib", False)):
            await user.ask(command)
            assert ("damaged" in notices(user)) == alarm
            await user.type("/undo")
        await user.ask("rm -rf $(git rev-parse --git-common-dir)/worktrees")
        await user.type("/undo")
    assert [history(place, folder) for folder in folders] == before


@pytest.mark.parametrize("links", [True, False])
async def test_ignored_data_comes_back_and_goes_again(place, request, links):
    if not links:
        request.getfixturevalue("no_links")
    with_history(place)
    place.write("dev.sqlite3", b"rows" * (1 << 19)).chmod(0o600)
    for name in ("data/a.csv", "data/raw/b.csv", "data/replaced"):
        place.write(name, name)
    (place.cwd / "data/link").symlink_to("a.csv")
    before = history(place), state(place.cwd)
    async with user_of(place) as user:
        await user.ask("sed -i s/data/x/ data/replaced; touch data/own", "rm data/own")
        assert not notices(user)
        await user.ask("rm -rf data dev.sqlite3 .git")
        assert "data that git ignores: data/a.csv, " in notices(user)
        assert "dev.sqlite3. /undo brings it back" in notices(user)
    os.utime(place.home / "checkpoints/pruned", (0, 0))
    async with user_of(place, user.session.transcript.path) as user:
        assert "Not " not in await user.type("/undo")
        await user.type("/redo")
        assert not {"data", "dev.sqlite3"} & set(os.listdir(place.cwd))
        await user.type("/undo")
        await user.type("/undo")
        await user.ask("true")
    assert (history(place), state(place.cwd)) == before
    assert (place.cwd / "dev.sqlite3").stat().st_nlink == 1


@pytest.mark.parametrize("watched", [True, False])
async def test_a_write_in_place_is_named_and_the_users_own_is_kept(place, monkeypatch, watched):
    if not watched:
        monkeypatch.setattr(watcher, "LOCAL_FILE_SYSTEMS", ())
    monkeypatch.setattr(listing, "ALWAYS_CHECKED", 4)
    commit(place, {".gitignore": "data/\n"})
    for name in ("written", "then-deleted", "replaced", "many/1", "many/2"):
        place.write(f"data/{name}", "old\n")
    async with user_of(place) as user:
        await user.ask("true")
        place.write("data/many/1", "the user's\n")
        await user.ask(
            "cd data; echo more | tee -a written then-deleted; sed -i s/old/new/ replaced",
            "rm -r data/then-deleted data/many",
        )
        place.write("data/replaced", "the user's\n")
        said = await user.type("/undo")
    assert "too large): data/written\n" in said + "\n" and "edited since: data/replaced" in said
    unnoticed = "" if watched else "data/many/1, "
    assert f"last written into it: {unnoticed}data/then-deleted" in said
    texts = {name: data.decode() for name, (data, _) in contents(place.cwd / "data").items()}
    assert texts["many/1"] == texts["replaced"] == "the user's\n"
    assert texts["then-deleted"] == "old\nmore\n"


async def test_a_log_that_grows_is_no_step_of_undo_but_a_deleted_one_is(place):
    commit(place, {".gitignore": "log/\ntmp/\n*.log\n"})
    for name in ("log/development", "tmp/server.log", "large.log"):
        place.write(name, bytes(2 << 20))
    async with user_of(place) as user:
        await user.ask(write("work", "x"))
        await user.ask("echo more | tee -a log/development tmp/server.log large.log")
        assert "Removed: work" in await user.type("/undo")
        await user.ask("rm -r log")
        assert "log/development" in await user.type("/undo")
    assert (place.cwd / "log/development").read_bytes().endswith(b"more\n")


async def test_what_the_user_saves_during_a_command_is_kept_as_a_plain_copy(place):
    place.write("notes/draft", "first")
    async with user_of(place) as user:
        saves = "echo -n mine | tee notes/draft new"  # as an editor would, meanwhile
        await user.ask(saves, write("by-write", "x"))
        copies = copies_in(await user.type("/undo"))
        await user.ask(write("other", "x"))
        assert "Copies" not in await user.type("/undo")
        kept = {name: data for name, (data, _) in contents(copies).items()}
        assert kept == {"notes/draft": b"mine", "new": b"mine"}
        os.utime(copies, (0, 0))
        await user.session.checkpoints.prune(str(place.cwd), None, dry_run=False)
    assert not copies.exists()


async def test_backups_stay_within_their_limit_and_unused_ones_go(place, monkeypatch):
    monkeypatch.setattr(backups, "MOST_BACKED_UP", 250_000)
    monkeypatch.setattr(storage, "MOST_COPIED", 5_000)
    commit(place, {".gitignore": "data/\n"})
    place.write("data/big", bytes(100_000))
    async with user_of(place) as user:
        await user.ask(*["cp data/big data/new; mv data/new data/big"] * 5)
        assert len(list(place.home.glob("checkpoints/*/data/*"))) == 3
    assert list(place.home.glob("checkpoints/*/git/*"))
    await user.session.checkpoints.prune(str(place.cwd), None, dry_run=False)
    assert not list(place.home.glob("checkpoints/*/git/*"))


def test_a_kill_during_the_command_loses_nothing_even_from_a_subfolder(place):
    with_history(place)
    data, before = place.write("data/a.csv", "rows"), history(place)
    place.cwd = place.cwd / "sub"
    killed_during(place, "rm -rf ../data ../.git", by_parent=True)
    done = place.run("coordinator", "-c", "-p", "/undo")
    assert "Repaired git" in done.stderr, done.stderr
    assert data.read_text() == "rows" and history(place, place.cwd.parent) == before
