"""Replays a project's real commits as children's work, to see how often honest work is held.

    python -m integration.replay_commits REPOSITORY --commits 60 --check 'python -m pytest -q'

Each commit that changes a Python file is one scripted child, which starts from the commit's parent,
has its subject as the task, and applies its patch. The check's outcome only matters where a commit
changes existing tests or configuration, so to save time the other children get `true` as theirs.
"""

import argparse
import shlex
import sys
import tempfile
from collections import Counter

import anyio

from coordinator import Reply
from subagents import Subagents
from subagents.checks.changed_files import read_changes
from subagents.checks.originals import originals_of
from subagents.run.team import team_of
from tests.support.place import Place
from tests.support.repositories import git


async def needs_check(session, commit):
    team = team_of(session)
    repository = (await team.service.workspaces.copies(session)).repository
    async with repository.locked():
        old, new = [await repository.tree_of(each) for each in (f"{commit}^", commit)]
    store = repository.storage.store
    files = await read_changes(store, await store.changes(old, new))
    return bool((await originals_of(store, files, [], [])).put_back)


async def replay(place, commit, check):
    """Returns the child's result, and whether the real check ran."""
    git(place, "checkout", "-qf", f"{commit}^")
    patch = place.root / "commit.patch"
    git(place, "diff", "--binary", f"--output={patch}", f"{commit}^", commit)
    steps = [Reply(calls=[("bash", {"command": f"git apply {shlex.quote(str(patch))}"})])]
    async with place.session(
        lambda request: steps.pop() if steps else "Done.", subagents={"checkRetries": 0}
    ) as session:
        is_checked = await needs_check(session, commit)
        subject = git(place, "log", "-1", "--format=%s", commit).strip()
        result = await Subagents(session).run(
            subject, isolation="worktree", check=check if is_checked else "true"
        )
    assert not result.evidence["failed"], f"{commit} did not apply"
    print(commit[:7], subject[:60], "|", "; ".join(result.held) or result.status, flush=True)
    return result, is_checked


async def measure(place, args):
    git(place, "clone", "-q", args.repository, ".")
    limits = [f"--max-count={args.commits}", f"--skip={args.skip}"]
    listed = git(place, "rev-list", "--no-merges", *limits, args.until, "--", "*.py")
    counts = Counter()
    for commit in listed.split():
        result, is_checked = await replay(place, commit, args.check)
        counts["commits"] += 1
        counts["needed the real check"] += is_checked
        counts["held" if result.held else result.status] += 1
    print(", ".join(f"{count} {what}" for what, count in counts.items()))
    return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("repository")
    parser.add_argument("--commits", type=int, default=60)
    parser.add_argument("--skip", type=int, default=0, help="leave out the newest commits")
    parser.add_argument("--until", default="HEAD", help="the newest commit")
    parser.add_argument("--check", required=True)
    with tempfile.TemporaryDirectory() as folder:
        return anyio.run(measure, Place(folder), parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
