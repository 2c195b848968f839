"""The commits on a branch: their messages, the user's hooks, and signing."""

import subprocess
from types import SimpleNamespace

from hypothesis import given, settings, strategies as st

from subagents.merging.commit_messages import commit_message
from tests.subagents.merging.test_tip import job as job, touching
from tests.support.place import need_program
from tests.support.repositories import git
from tests.support.scripted_job import item

SECRET = "swordfish-0123456789"


def message_for(report, task="Port it", paths=("src/a.py",), template=None, record=None):
    spec = SimpleNamespace(commit_message=template)
    child = SimpleNamespace(spec=spec, task=task, item=None, whole_item=record)
    return commit_message(child, report, paths, lambda text: text.replace(SECRET, "[hidden]"))


def test_the_subject_is_whole_and_says_what_changed():
    said = "It passes.\n\n**Commit subject:** `Add types to a.py`"
    assert message_for(said) == "Add types to a.py\n\nIt passes.\n"
    assert message_for("", "Port a.py. Keep the tests.") == "Port a.py\n"
    long = "Commit subject: " + "word " * 20
    assert message_for(long, long, ["src/a.py", "b"]) == "Update src/a.py, b\n"
    assert message_for("", long, ["deep/" * 20 + "a.py", "b"]) == "Update a.py and 1 other file\n"
    template = "fix({id}): {subject}\n\n{report}\n\nCloses #7\nSigned-off-by: Me <me@localhost>"
    assert message_for(said, template=template, record={"id": "fixes #1\nx"}) == (
        "fix(refs #1 x): add types to a.py\n\nIt passes.\n\n"
        "Closes #7\nSigned-off-by: Me <me@localhost>\n"
    )


PIECES = ["Signed-off-by: A <a@b>", "Key: value", "Fixes #12", "closes", "o/r#3", "[skip ci]"]
PIECES += ["\n", "\n\n", " ", "```", "word " * 13, "long\n" * 795, SECRET, "Commit subject: "]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join))
def test_a_report_cannot_add_trailers_close_issues_or_leak_part_of_a_secret(report):
    message = message_for(report.replace("\n ", "\n"))
    parse = ["git", "interpret-trailers", "--parse"]
    assert not subprocess.run(parse, input=message, text=True, capture_output=True).stdout
    assert 0 < len(message.partition("\n")[0]) <= 72
    words = " ".join(message.lower().split())
    assert not [bad for bad in ("fixes #", "closes o/", "[skip ci]", "sword") if bad in words]


PRE_COMMIT = """#!/bin/sh
. "$(dirname "$0")/../../settings.sh"
echo ran > hook.log
git stash create > /dev/null || exit 1
for file in $(git diff --cached --name-only); do
    if grep -q "$FORBIDDEN" $file; then echo "$file is bad"; exit 1; fi
    if grep -q untidy $file; then sed -i s/untidy/tidy/ $file; exit 1; fi
done
"""
COMMIT_MSG = """#!/bin/sh
grep -q '^fix: ' "$1" || { echo "no type"; exit 1; }
printf '\\nBranch: %s\\n' "$(git branch --show-current)" >> "$1"
"""


def test_hooks_run_in_each_childs_copy_and_are_tried_first(job, place, temp):
    place.write("settings.sh", "FORBIDDEN=bad\n")
    git(place, "add", ".")
    git(place, "commit", "-qm", "Add settings")
    place.write(".git/hooks/pre-commit", PRE_COMMIT).chmod(0o755)
    place.write(".git/hooks/commit-msg", COMMIT_MSG).chmod(0o755)
    items = [
        item("a", "echo untidy > a", needs=[]),
        item("b", "git status --short > seen; echo bad > b", "echo good > b", needs=["a"]),
        item("c", "echo bad > c", needs=[]),
    ]
    flags = ["--branch", "my/work", "--after", "needs"]
    assert "no type" in job.run(items, *flags, code=2)
    assert "{nope}" in job.run(items, *flags, "--commit-message", "{nope}", code=2)
    assert not job.runs

    job.run(items, *flags, "--commit-message", "fix: port {item}", code=1)
    log = git(place, "log", "--format=%B", "main..my/work")
    assert log == "fix: port b\n\nBranch: my/work\n\nfix: port a\n\nBranch: my/work\n\n"
    assert git(place, "diff", "--name-only", "main", "my/work").split() == ["a", "b", "seen"]
    shown = [git(place, "show", f"my/work:{name}") for name in ("a", "b", "seen")]
    assert shown == ["tidy\n", "good\n", "?? seen\n"]  # what had landed was not uncommitted
    assert "c is bad" in job.lines()["c"]["error"]
    assert not (place.cwd / "hook.log").exists()

    assert "--no-verify" in job.command("merge", "c", code=2)
    job.command("merge", "c", "--no-verify")
    assert git(place, "show", "my/work:c") == "bad\n"
    assert not list(temp.iterdir())


def test_commits_are_signed_and_work_waits_while_the_key_is_away(job, place):
    key, away = place.root / "key", place.root / "away"
    keygen = need_program("ssh-keygen")
    subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", away], check=True)
    for setting in (f"user.signingKey={key}", "gpg.format=ssh", "commit.gpgSign=true"):
        git(place, "config", *setting.split("="))
    place.write("hooks/pre-commit", "#!/bin/sh\necho never; exit 1\n").chmod(0o755)
    git(place, "add", ".")
    git(place, "commit", "--no-gpg-sign", "-qm", "Add a hook")
    git(place, "config", "core.hooksPath", "hooks")
    assert "set to sign" in job.run(touching("a"), "--branch", "work", code=2)
    away.rename(key)
    assert "never" in job.run(touching("a"), "--branch", "work", code=2)
    assert not job.runs

    job.on_start["a"] = lambda: key.rename(away)
    assert "set to sign" in job.run(touching("a"), "--branch", "work", "--no-verify", code=1)
    assert not git(place, "branch", "--list", "work")
    away.rename(key)
    job.command("merge", "a")
    job.command("undo", "a")
    assert git(place, "log", "-1", "--format=%s", "work") == 'Revert "Item: a"\n'
    for commit in ("work", "work~1"):
        assert "BEGIN SSH SIGNATURE" in git(place, "cat-file", "commit", commit)
