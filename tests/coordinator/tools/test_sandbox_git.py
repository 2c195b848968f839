import subprocess

import pytest

IDENTITY = "-c user.name=test -c user.email=test@example.com"
READS = [
    "status -s", "diff", "log --oneline", "blame a", "show HEAD:a", "branch", "branch -vv",
    "branch --contains HEAD", "tag -l 'v*'", "stash list", "remote -v", "config core.bare",
    "config --get-regexp core", "-C sub --no-pager log", "clean -nd", "worktree list", "st",
    "symbolic-ref --short HEAD", "describe --always --dirty", "reflog", "--version",
]  # fmt: skip
WRITES = [
    f"{IDENTITY} commit -am x", "switch -c topic", "checkout -b topic", "checkout other",
    "checkout other --", "reset --hard", "stash", "config core.fsmonitor evil", "branch topic",
    "branch -D other", "tag v2", "-C sub reset --hard other", "remote add a b", "gc", "undo",
    "config --unset core.bare", "symbolic-ref HEAD refs/heads/other", "worktree add x",
]  # fmt: skip
STAGES = ["add -A", "mv a b", "restore --staged .", "checkout -- a", "checkout .", "clean -fd"]


def sh(folder, command):
    subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def repository(root, need):
    need("git")
    sh(
        root,
        f"git init -q --template= && mkdir sub && echo one > a && cp a sub && git add . && "
        f"git {IDENTITY} commit -qm one && git branch other && git config alias.st status && "
        "git config alias.undo 'reset --hard' && echo two > a && touch untracked",
    )


async def test_a_child_reads_git_and_cannot_write_it(child, root):
    await child.ok("bash", command="set -ex\n" + "\n".join(f"git {read}" for read in READS))
    before = contents(root)
    for command in [*(f"git {w}" for w in WRITES + STAGES), "rm -rf .git", "mv sub/../.git/ x"]:
        result = await child.call("bash", command=command)
        assert result["isError"], command
        assert "you may" in result["text"], command
        assert "git show HEAD" not in result["text"]  # a model would write that over the file
        assert ".git to subagents.writable" in result["details"]["refused"]
    assert contents(root) == before


async def test_what_gets_past_the_wrapper_is_stopped_or_flagged(child, root, namespaces):
    (root / ".claude").mkdir()
    before = contents(root)
    result = await child.call(
        "bash",
        command="PATH=${PATH#*:}; git config core.fsmonitor evil; git branch new; touch .claude/a",
    )
    if namespaces:
        await child.error("bash", command="PATH=${PATH#*:}; rm -rf .git || mv .git x")
        assert "agent's configuration" in result["text"]
        assert contents(root) == before
    else:
        assert result["details"]["flags"] == [
            ".claude/a was added",
            ".git/config was changed",
            ".git/refs/heads/new was added",
        ]


async def test_other_repositories_are_guarded_and_a_childs_own_are_not(new_child, root):
    await new_child(root.parent).error("bash", command="rm -rf project/.git")
    await new_child(root.parent).error("bash", command="cd project && git stash")
    assert "you may" in await new_child(root / "sub").error("bash", command="git add .")
    own = f"git init -q && touch a && git add a && git {IDENTITY} commit -qm a && rm -rf .git"
    await new_child().ok("bash", command=f"(cd $TMPDIR && {own}) && mkdir new && cd new && {own}")


@pytest.mark.parametrize("folder", [".", "sub", "../linked"])
async def test_writable_frees_git(new_child, root, folder):
    sh(root, "git worktree add -q ../linked other")
    child = new_child(root / folder, writable=(".git",))
    work = f"touch new && git add new && git {IDENTITY} commit -qm two"
    assert "flags" not in (await child.call("bash", command=work))["details"]
    assert await child.ok("bash", command="git log -1 --format=%s") == "two\n"
    reader = new_child(root / folder, writable=(".git",), readonly=True)
    await reader.error("bash", command="git branch new")


@pytest.mark.parametrize("folder", [".", "sub"])
async def test_a_private_copy_has_an_index_and_no_history(new_child, root, folder, namespaces):
    child = new_child(root / folder, private_git=str(root / ".git"), writable=(".git",))
    for command in WRITES:
        command = command.replace("-C sub ", "")
        assert "merged for you" in await child.error("bash", command=f"git {command}"), command
    if namespaces:
        for command in (WRITES[0] + " --allow-empty", "switch -c topic", "config a.b c"):
            await child.error("bash", command=f"PATH=${{PATH#*:}}; git {command}")
    work = "echo three > a; git restore a; git mv a b; touch c; git add c; git status -s b c"
    assert (await child.ok("bash", command=f"set -e; {work}")).split() == ["A", "b", "A", "c"]
    await child.ok("bash", command="echo four > b && git checkout -- b && grep one b")


async def test_git_stays_guarded_after_the_user_replaces_its_files(new_child, root, namespaces):
    child = new_child(private_git=str(root / ".git"))
    await child.ok("bash", command="true")
    sh(root, "git config a.b c")
    result = await child.call("bash", command="echo >> .git/config")
    assert result["isError"] if namespaces else result["details"]["flags"]
