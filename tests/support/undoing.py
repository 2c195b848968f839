"""A user who prompts an agent and then types `/undo`."""

import signal
import time
from contextlib import asynccontextmanager

from tests.support.repositories import contents, sh
from tests.support.scripts import Cast, calls


def state(folder):
    """Files, links and folders, with their modes."""
    inner = (path for path in folder.rglob("*") if ".git" not in path.parts)
    folders = {str(p): p.stat().st_mode for p in inner if p.is_dir() and not p.is_symlink()}
    return contents(folder) | folders


class User:
    def __init__(self, session, cast):
        self.session, self.cast = session, cast

    async def ask(self, *steps):
        """One prompt. A step that is text is a command."""
        self.cast.steps["parent"] = [sh(s) if isinstance(s, str) else s for s in steps]
        assert (await self.session.prompt("go")).status == "done"

    async def type(self, command):
        notices = self.session.host.ui.notices
        notices.clear()
        await self.session.host.expand(self.session, command)
        return "\n".join(notices)


@asynccontextmanager
async def user_of(place, source=None, children=None, **options):
    cast = Cast(**children or {})
    async with place.session(cast, source, **options) as session:
        yield User(session, cast)


def write(path, content):
    return calls(("write", {"path": path, "content": content}))


def killed_during(place, command, *flags, by_parent=False):
    """Runs `coordinator`, and kills it with -9 during a child's command, or its own."""
    command += "; touch ready; sleep 60"
    extension = place.write(
        place.root / "model.py",
        "from coordinator import Reply\n"
        "def script(request):\n"
        f"    if request.foreground and not {by_parent}:\n"
        "        return Reply(calls=[('subagent', {'action': 'start', 'task': 'go'})])\n"
        f"    return Reply(calls=[('bash', {{'command': {command!r}}})])\n"
        "def setup(api):\n"
        "    api.host.models.add_scripted(script, id='careless')\n",
    )
    with place.start(
        "coordinator", "-e", extension, "--model", "careless", *flags, "-p", "go"
    ) as run:
        while not (place.cwd / "ready").exists():
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.02)
        run.send_signal(signal.SIGKILL)
