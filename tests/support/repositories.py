"""Git repositories for isolated children, and short ways to drive such children."""

import os
import stat
import subprocess

from coordinator import text_of
from tests.support.scripts import calls


class Processes:
    """Runs git for a `Store` that has no host around it."""

    async def run(self, argv, *, stdin=b"", env=None, timeout=None):
        done = subprocess.run(argv, input=stdin, env=env, capture_output=True)
        return done.returncode, done.stdout, done.stderr


def git(place, *arguments, cwd=None):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    done = subprocess.run(
        ["git", *identity, *map(str, arguments)],
        cwd=cwd or place.cwd,
        env=place.env,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout)


def commit(place, files, *options):
    """Make the project a repository, if it is none yet, and commit these files."""
    git(place, "init", "-q", *options)
    for path, content in files.items():
        place.write(path, content)
    git(place, "add", "-A")
    git(place, "commit", "-qm", "Add files")


def contents(folder, *, skip=(".git",)):
    """Each file's bytes or link target, and its mode."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (os.path.join(parent, name) for name in [*folders, *files]):
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                found[os.path.relpath(path, folder)] = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, folder)] = (file.read(), mode)
    return found


def clones(place):
    """The copies and layers on disk, idle ones too, but not those cached for the next run."""
    found = place.home.glob("worktrees/**/files")
    return sorted(path for path in found if set(cached_copies(place)).isdisjoint(path.parents))


def cached_copies(place):
    return [note.parent for note in place.home.glob("worktrees/*/copies-*/*/cached.json")]


def sh(command):
    return calls(("bash", {"command": command}))


async def act(session, action, **fields):
    """Call the tool as a program does. Returns the text, and whether it is an error."""
    result = await session.call_tool("subagent", {"action": action, **fields})
    return text_of(result["content"]), result.get("isError", False)


async def must(session, action, **fields):
    text, failed = await act(session, action, **fields)
    assert not failed, text
    return text


async def isolated(session, name, isolation="worktree", **fields):
    """Run a child to its report."""
    text = await must(session, "start", task=name, name=name, isolation=isolation, **fields)
    assert 'status="done"' in text or fields.get("wait") is False, text
    return text
