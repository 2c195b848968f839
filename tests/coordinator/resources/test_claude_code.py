"""A project's Claude Code guards hold for all agents."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, strategies as st

from coordinator import text_of
from coordinator.tools.command_lines import commands_in, files_named_in
from tests.support.place import RecordingUI
from tests.support.scripts import Cast, act, calls, results, start

SETTINGS = ".claude/settings.json"
DENY = ["Read(./private/**)", "Edit(db/schema.sql)", "Read(.env*)", "Read(!.env.example)"]
HOOK = """
import json, os, sys
event = json.load(sys.stdin)
with open(os.environ["CLAUDE_PROJECT_DIR"] + "/seen.jsonl", "a") as log:
    print(json.dumps(event), file=log)
text = json.dumps(event["tool_input"])
if "forbidden" in text:
    print("not that word", file=sys.stderr)
    sys.exit(2)
for word in ("deny", "ask"):
    if f"echo {word}" in text:
        answer = {"permissionDecision": word, "permissionDecisionReason": "by policy"}
        print(json.dumps({"hookSpecificOutput": answer}))
sys.exit("it broke" if "crash" in text else 0)
"""


def sh(command):
    return "bash", {"command": command}


def write(path):
    return "write", {"path": path, "content": "new"}


async def answer(session, call):
    return text_of((await session.call_tool(*call))["content"])


@pytest.fixture
def project(place):
    for name in ("private/plan.txt", "api/.env.local"):
        place.write(name, "needle hidden\n")
    for name in ("db/schema.sql", ".env.example", "notes.txt"):
        place.write(name, "needle shown\n")
    return place.cwd


async def test_denials_hold_without_trust_and_without_the_sandbox(place, project):
    others = ["Bash(git push:*)", "Bash(* --force)", "WebFetch(domain:*.invalid)", "Read(~/diary)"]
    place.write(SETTINGS, {"permissions": {"deny": DENY}})
    place.write(".claude/settings.local.json", {"permissions": {"deny": others}})
    (project / "link").symlink_to("private")
    refused = [
        *(("read", {"path": path}) for path in ("db/../private/plan.txt", "link/plan.txt")),
        *(("read", {"path": path}) for path in ("api/.env.local", "~/diary/today")),
        ("ls", {"path": "private"}),
        *map(write, ("db/schema.sql", str(project / "private/new.txt"))),
        ("web_fetch", {"url": "https://docs.invalid/page"}),
        *map(sh, ("cat private/*", "cd db && sed -i s/a/b/ schema.sql", "echo x >db/schema.sql")),
        *map(sh, ("rm -r private", "wc -l < link/plan.txt", "git push", "true\n(git push -u a)")),
        *map(sh, ("A=b timeout 5 /usr/bin/git push", "sh -c 'git push'", 'echo "$(git push)"')),
        sh("true --force && true"),
    ]
    allowed = [
        *(("read", {"path": path}) for path in ("db/schema.sql", ".env.example")),
        *map(sh, ("cat db/schema.sql", "echo 'a; git push' .env >> notes.txt", "git pushy")),
        sh("cat > how.md <<'END'\ngit push\nEND\ngrep -c .env how.md # git push"),
    ]
    async with place.session(Cast(), sandbox=False) as session:
        for call in refused:
            assert (await answer(session, call)).startswith("Blocked by"), call
        for call in allowed:
            assert not (await answer(session, call)).startswith("Blocked"), call
        found = await answer(session, ("grep", {"pattern": "needle"}))
        assert "shown" in found and "hidden" not in found
        assert "plan" not in await answer(session, ("find", {"pattern": "*.txt"}))
        assert session.host.ui.notices == []


@pytest.mark.parametrize("namespaces", [True, False])
async def test_denials_hold_in_a_private_copy_and_at_its_merge(place, project, namespaces):
    place.write(SETTINGS, {"permissions": {"deny": DENY}})
    commit = "git init -q && git add -A && git -c user.name=A -c user.email=a@b commit -qm first"
    subprocess.run(commit, shell=True, cwd=project, env=place.env, check=True)
    tries = [sh("cat private/plan.txt"), write("db/schema.sql"), ("grep", {"pattern": "needle"})]
    hidden_write = sh('file=db/schema.sql; echo new > "$file"')
    parent = [calls(start("kid", isolation="worktree")), calls(act("merge", id="kid"))]
    cast = Cast(parent, kid=[calls(*tries), calls(hidden_write)])
    async with place.session(cast, subagents={"namespaces": namespaces}) as session:
        await session.prompt("Go")
        assert "db/schema.sql" in results(session)[-1]
    seen = cast.requests["kid"][-1]
    assert seen.count("Blocked by") == 2 and "needle shown" in seen and "needle hidden" not in seen
    assert (project / "db/schema.sql").read_text() == "needle shown\n"


async def test_hooks_run_once_trusted_and_judge_children_too(place, project):
    script = place.write(".claude/hooks/guard.py", HOOK)
    command = f'{sys.executable} -IS "$CLAUDE_PROJECT_DIR/.claude/hooks/guard.py"'
    group = {"matcher": "Bash|Edit", "hooks": [{"type": "command", "command": command}]}
    place.write(SETTINGS, {"hooks": {"PreToolUse": [group]}})
    edit = "edit", {"path": "notes.txt", "edits": [{"oldText": "shown", "newText": "forbidden"}]}
    cast, ui = Cast([calls(start("kid"))], kid=[calls(edit)]), RecordingUI(True)
    async with place.session(cast, ui=ui) as session:
        assert ui.questions == ["Trust this project?"]
        await session.prompt("Go")
        assert "not that word" in cast.requests["kid"][-1]
        assert "by policy" in await answer(session, sh("echo deny"))
        assert await answer(session, sh("echo ask")) == "ask\n"
        ui.answer = False
        assert "not given" in await answer(session, sh("echo ask"))
        assert await answer(session, sh("echo crash")) == "crash\n"
        assert "it broke" in ui.notices[-1]
        assert "Wrote" in await answer(session, write("forbidden.txt"))
    events = map(json.loads, (project / "seen.jsonl").read_text().splitlines())
    event = next(event for event in events if event["tool_name"] == "Edit")
    assert event["tool_input"]["file_path"] == str(project / "notes.txt")
    assert event["tool_input"]["new_string"] == "forbidden"

    place.write(SETTINGS, {"hooks": {"PreToolUse": [group]}, "model": "other"})
    async with place.session(Cast()) as session:
        assert "not that word" in await answer(session, sh("echo forbidden"))
    script.write_text(HOOK + "# changed")
    async with place.session(Cast()) as session:
        assert await answer(session, sh("echo forbidden")) == "forbidden\n"
        assert "until you trust" in session.host.ui.notices[-1]


async def test_each_guard_that_is_not_applied_is_named(place):
    groups = [{"matcher": "(", "hooks": []}, {"hooks": [{"type": "prompt"}]}, {"hooks": 3}]
    permissions = {"deny": ["Agent(Explore)", "WebSearch", "Edit"], "ask": ["Bash(rm *)"]}
    place.write(
        SETTINGS, {"permissions": permissions, "hooks": {"PreToolUse": groups, "Stop": [1]}}
    )
    place.write(".claude/settings.local.json", "{broken")
    async with place.session(Cast(), approve=True) as session:
        named, broken = session.host.ui.notices
        assert "denies Edit" in await answer(session, write("a.txt"))
    for part in ("Agent(Explore)", "Bash(rm *)", "Stop", "'('", "type prompt", "valid list"):
        assert part in named
    assert "WebSearch" not in named and "settings.local.json, line 1" in broken


@given(st.text("ab /;&|()<>'\"\\$`#=*\n\0-", max_size=30), st.sampled_from(["", "sh -c ", "cd "]))
def test_any_line_can_be_taken_apart(line, lead):
    assert ["git", "push"] in commands_in(f"git push; {lead}{line}")
    _, changed = files_named_in(
        f"rm x; {lead}{line}", "/nowhere", "/home", lambda path: "/n" + path
    )
    assert changed[0] == "/n/nowhere/x"
