"""The cases that a release is made to save, for the tests in `tests/subagents/saved/`.

Each case is a function that uses the release's own commands. They write all that is saved.
"""

import json
import signal
import subprocess
import sys
import threading

from tests.support import kill_at_step
from tests.support.model_server import Reply
from tests.support.repositories import commit, git
from tests.support.saved import PRICES, obey

MODEL = ["--model", "local/model"]
JOB = ["run", "Run: echo new >> {item}.txt", "--items", "../items", "--out", "../out.jsonl", *MODEL]
WORKFLOW = """\
first = await run("Run: echo new >> a.txt", name="a", isolation="worktree")
await merge(first)
second = await run("Run: echo new >> b.txt", name="b", isolation="worktree")
third = await run("Run: echo new >> c.txt", name="c", isolation="worktree")
await merge(second)
await merge(third)
[first.status, second.status, third.status]
"""


class Model:
    """Obeys, except for the children whose file is in `refused` or `held`."""

    def __init__(self):
        self.refused, self.held = [], []
        self.holding = threading.Semaphore(0)
        self.ended = threading.Event()

    def __call__(self, request):
        task = request.prompts[0]
        if any(name in task for name in self.refused):
            return Reply(status=400, error="not today")
        if request.results and any(name in task for name in self.held):
            self.holding.release()
            return Reply("Nearly done", hold=self.ended)
        return obey(request)


class Release:
    """Runs the commands of the release whose code is in `source`, in a small repository."""

    def __init__(self, source, place, server):
        self.place, self.model = place, server.script
        self._env = place.env | {"PYTHONPATH": str(source)}
        server.write_models_json(place.home, cost=PRICES)
        self.set_settings()
        files = {f"{name}.txt": "old\n" for name in "abcdefgh"}
        commit(place, files | {".gitignore": "build/\n"}, "--template=", "-b", "main")
        git(place, "config", "user.name", "Test")
        git(place, "config", "user.email", "test@localhost")
        place.write("draft", "the user's\n")
        place.write("../items", "a\nb\nc\n")

    def set_settings(self, **settings):
        """Release 0.1's sandbox needs a package that is no longer among our dependencies."""
        subagents = {"allowUnsandboxed": True, **settings}
        self.place.write(self.place.home / "settings.json", {"subagents": subagents})

    def _start(self, command, arguments, launcher=("-c",)):
        code = f"import sys; from {command}.cli import main; sys.exit(main())"
        return subprocess.Popen(
            [sys.executable, "-P", *launcher, code, *arguments],
            cwd=self.place.cwd,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def _finish(self, process, code):
        output, errors = process.communicate(timeout=120)
        assert process.returncode == code, f"{process.args}: {process.returncode}\n{errors}"
        return output

    def subagents(self, *arguments, code=0):
        return self._finish(self._start("subagents", arguments), code)

    def prompt(self, *orders):
        """Send one prompt to the folder's session, or to a new one."""
        arguments = ["-c", "-p", "\n".join(orders), *MODEL]
        return self._finish(self._start("coordinator", arguments), 0)

    def item(self, name):
        lines = (self.place.root / "out.jsonl").read_text().splitlines()
        return next(line["id"] for line in map(json.loads, lines) if line["item"] == name)

    def kill_at_write(self, file, *arguments):
        """Kill a `subagents` command just before it writes this file of the user's."""
        launcher = [kill_at_step.__file__, str(self.place.cwd / file), "1"]
        self._finish(self._start("subagents", arguments, launcher), -signal.SIGKILL)

    def start_and_hold(self, files, *arguments):
        """Start a `subagents` command. Returns once these files' children have made their edit."""
        self.model.held = files
        process = self._start("subagents", arguments)
        for _ in files:
            assert self.model.holding.acquire(timeout=60), process.kill()
        return process


def call(action, **fields):
    return f"Call: {json.dumps({'action': action, **fields})}"


def child(name, command, **fields):
    return call("start", name=name, task=f"Run: {command}", isolation="worktree", **fields)


def refused_child(release):
    release.prompt(child("refused", "echo child > b.txt"))
    release.place.write("b.txt", "user\n")
    release.prompt(call("merge", id="refused"))


def session(release):
    """A parent whose children are named after the state of their work."""
    release.prompt(
        child("unmerged", "echo new >> a.txt; mkdir build; echo kept > build/report"),
        child("merged", "echo new >> c.txt; chmod +x c.txt; rm h.txt"),
        call("merge", id="merged"),
        child("discarded", "echo new >> d.txt"),
        call("discard", id="discarded"),
        child("undone", "echo new >> e.txt"),
        call("merge", id="undone"),
        call("undo", id="undone"),
        child("unchanged", "true"),
    )
    refused_child(release)


def chains(release):
    """Work that builds on other work: another child's, merged or not, or the child's own."""
    release.prompt(
        child("first", "echo first >> a.txt"),
        child("second", "echo second >> a.txt", after=["first"]),
        child("lower", "echo lower >> b.txt"),
        child("upper", "echo upper >> b.txt", after=["lower"]),
        call("merge", id="upper"),
        child("twice", "echo once >> c.txt"),
        call("merge", id="twice"),
        call("resume", id="twice", task="Run: echo twice >> c.txt"),
        call("wait", id="twice"),
    )


def clones(release):
    """In release 0.1 each child had a clone, in which it could commit."""
    commit_all = "git -c user.name=Child -c user.email=child@localhost commit -qam Mine"
    release.prompt(
        child("committed", f"echo new >> a.txt && {commit_all}"),
        child("merged", "echo new >> c.txt"),
        call("merge", id="merged"),
        child("reverted", f"echo only here > d.txt && {commit_all} && git reset --hard HEAD~"),
    )
    refused_child(release)


def pruned(release):
    """The unmerged child keeps the store, and the merged one loses its record."""
    release.prompt(
        child("unmerged", "echo new >> a.txt"),
        child("merged", "echo new >> c.txt"),
        call("merge", id="merged"),
    )
    release.subagents("prune")


def checkpoints(release):
    """Two prompts with a merge each. The second also edits the file that the first one merged."""
    release.prompt(child("early", "echo early >> a.txt"), call("merge", id="early"))
    release.prompt(
        "Run: echo parent >> a.txt", child("late", "echo late >> b.txt"), call("merge", id="late")
    )


def checkpoints_undone(release):
    checkpoints(release)
    release.prompt("/undo")


def job_unmerged(release):
    """Its item `c` has failed."""
    release.model.refused = ["c.txt"]
    release.subagents(*JOB, "--isolation", "worktree", code=1)


def job_merged(release):
    release.subagents(*JOB, "--merge")


def job_pruned(release):
    """Nothing is unmerged, so the whole store goes."""
    job_merged(release)
    release.subagents("prune")


def job_undone(release):
    job_merged(release)
    release.subagents("undo", release.item("b"))


def branch(release):
    release.subagents(*JOB, "--branch", "work")


def branch_undone(release):
    branch(release)
    release.subagents("undo", release.item("b"))


def job_killed(release):
    """`a` is done. The edits of `b` and `c` are only in their copies."""
    process = release.start_and_hold(["b.txt", "c.txt"], *JOB, "--merge", "--max-active", "2")
    process.kill()
    process.communicate()


def job_killed_in_real_copies(release):
    release.set_settings(namespaces=False)
    job_killed(release)


def merge_killed(release):
    release.kill_at_write("b.txt", *JOB, "--merge")


def undo_killed(release):
    job_merged(release)
    release.kill_at_write("b.txt", "undo")


def workflow(release):
    """`a` is merged, `b` is done, and `c` has made its edit."""
    release.place.write("../flow.py", WORKFLOW)
    process = release.start_and_hold(["c.txt"], "workflow", "../flow.py", *MODEL)
    process.terminate()
    process.communicate()


_OF_BOTH = [pruned, job_unmerged, job_merged, job_pruned, job_killed, merge_killed]
CASES = {
    "0.1": [*_OF_BOTH, clones],
    "0.2": [
        *_OF_BOTH,
        session,
        chains,
        checkpoints,
        checkpoints_undone,
        job_undone,
        branch,
        branch_undone,
        job_killed_in_real_copies,
        undo_killed,
        workflow,
    ],
}
