"""People's instruction files reach the model, each once."""

import re

import pytest

from coordinator import text_of
from tests.support.repositories import commit, git
from tests.support.resources import Watched, notices
from tests.support.scripts import calls


def said(text):
    return re.findall(r"SAY_(\w+)", text)


async def test_each_file_for_the_whole_project_is_in_the_prompt_once(place):
    files = {
        "AGENTS.md": "SAY_agents",
        "CLAUDE.md": "@AGENTS.md SAY_claude",
        ".claude/CLAUDE.md": "SAY_dot",
        "CLAUDE.local.md": "SAY_local",
        ".claude/rules/team/style.md": "SAY_style",
        ".claude/rules/wrong.md": "---\npaths: [1]\n---\nSAY_wrong",
        ".cursor/rules/copy.mdc": "---\nglobs:\nalwaysApply: true\n---\nSAY_style",
        ".cursor/rules/main.mdc": "---\nglobs: *.ts\nalwaysApply: true\n---\nSAY_always",
        ".cursor/rules/sql.mdc": "---\ndescription: SAY_subject\nglobs:\n---\nSAY_body",
        ".claude/rules/LOUD.MD": "SAY_loud",
        ".cursor/rules/LOUD.MDC": "---\nalwaysApply: true\n---\nSAY_capitals",
        ".cursor/rules/ASKED.MDC": "SAY_manual",
        ".cursor/rules/manual.mdc": "---\nalwaysApply: false\n---\nSAY_manual",
    }
    for name, text in files.items():
        place.write(name, text)
    outside = place.write(place.root / "outside/a.md", "SAY_outside")
    (place.cwd / ".claude/rules/file.md").symlink_to(outside)
    (place.cwd / ".claude/rules/folder").symlink_to(outside.parent)
    async with place.session(Watched()) as session:
        wanted = ["agents", "claude", "dot", "local", "loud", "style", "capitals", "always"]
        assert said(session.system_prompt) == [*wanted, "subject"]
        assert "wrong.md: its patterns must be text" in notices(session)
        assert notices(session).count("outside the project's files") == 2


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (("read", {"path": "src/deep/a.tsx"}), ["claude", "cursor"]),
        (("write", {"path": "docs/new.md", "content": ""}), ["docs"]),
        (("read", {"path": "src/old/a.ts"}), ["cursor"]),
        (("bash", {"command": "cat api/a.py"}), ["api"]),
        (("bash", {"command": "cd api && wc -l 'v1/a b.sql'"}), ["api", "sql"]),
        (("bash", {"command": "cat a.sql"}), []),
    ],
)
async def test_a_rule_comes_once_when_work_reaches_its_paths(place, call, wanted):
    listed = 'paths:\n  - "src/**/*.{ts,tsx}"\n  - "!src/old"'
    place.write(".claude/rules/a.md", f"---\n{listed}\n---\nSAY_claude")
    place.write(".claude/rules/b.md", "---\npaths: docs\n---\nSAY_docs")
    place.write(".cursor/rules/a.mdc", "---\nglobs: *.{ts,tsx}, *.css\n---\nSAY_cursor")
    place.write("api/.cursor/rules/a.mdc", '---\nglobs: ["v1/*.sql"]\n---\nSAY_sql')
    for name in ("AGENTS.md", "CLAUDE.md"):
        place.write(f"api/{name}", "SAY_api")
    async with place.session(Watched([calls(call), calls(call)]), sandbox=False) as session:
        await session.prompt("go")
        messages = (entry["message"] for entry in session.transcript.branch if "message" in entry)
        told = [text_of(message["content"]) for message in messages if message["role"] == "custom"]
        told += [e["content"] for e in session.transcript.branch if e["type"] == "custom_message"]
        assert said(str(told)) == wanted and not said(session.system_prompt)


async def test_a_worktree_inside_its_repository_has_only_its_own_version(place):
    commit(place, {"AGENTS.md": "SAY_main"})
    git(place, "worktree", "add", ".worktrees/fix")
    place.write(".worktrees/fix/AGENTS.md", "SAY_branch")
    place.write("CLAUDE.local.md", "SAY_local")
    place.cwd /= ".worktrees/fix"
    async with place.session(Watched()) as session:
        assert said(session.system_prompt) == ["local", "branch"]


async def test_no_import_or_link_brings_in_a_file_that_the_project_denies(place):
    place.write(".claude/settings.json", '{"permissions": {"deny": ["Read(./private/**)"]}}')
    private = place.write("private/notes.md", "SAY_private")
    place.write(".claude/rules/a.md", "SAY_rule @../../private/notes.md")
    place.write("api/AGENTS.md", "SAY_api @../private/notes.md")
    for name in ("CLAUDE.local.md", "api/CLAUDE.local.md"):
        (place.cwd / name).symlink_to(private)
    async with place.session(Watched([calls(("read", {"path": "api/a.py"}))])) as session:
        await session.prompt("go")
        assert said(session.system_prompt + str(session.transcript.branch)) == ["rule", "api"]
        assert "the project denies reading" in notices(session)
