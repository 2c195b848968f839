"""Files that were written for other agents, where those keep them."""

import hashlib
import json
import re
import subprocess

import pytest
from hypothesis import given, strategies as st

from coordinator import ModelError, UsageError, text_of
from coordinator.resources.json_files import read_json, update_json
from coordinator.transcript.codec import merged
from tests.support.place import RecordingUI
from tests.support.repositories import commit
from tests.support.resources import Watched, extension, notices, skill
from tests.support.scripts import Cast, calls, start

KEY = "sk-dummy-0123456789abcdef"


async def test_claude_codes_commands_and_skills_do_what_they_meant(place):
    place.write(".claude/commands/git/ship.md", "---\nmodel: haiku\n---\n- !`git status`\n$0 to $1")
    place.write(".claude/commands/old.md", "Review $1")
    body = "# Title\n\nFills forms.\n\nRun ${CLAUDE_SKILL_DIR}/go $ARGUMENTS where id = $1"
    folder = place.write(".claude/skills/forms/SKILL.md", body).parent
    async with place.session(Watched(), approve=True) as session:
        expand = session.host.expand
        for _ in range(2):
            shipped = await expand(session, "/git:ship a b")
        assert shipped.startswith("- !`git status`\na to b\n\n") and "run them first" in shipped
        assert [notices(session).count(word) for word in ("ignored model", "not run")] == [1, 1]
        assert await expand(session, "/old a") == "Review a"
        assert f"Run {folder}/go a.pdf where id = $1" in await expand(session, "/skill:forms a.pdf")
        assert ">Fills forms.</skill>" in session.system_prompt


async def test_a_skill_or_a_nested_command_answers_to_its_own_name(place):
    for name in ("git/ship", "git/log", "hg/log", "forms"):
        place.write(f".claude/commands/{name}.md", f"Template {name}")
    for name in ("commit", "forms"):
        place.write(f".claude/skills/{name}/SKILL.md", "Skill for $ARGUMENTS")
    async with place.session(Watched(), approve=True) as session:
        expand = session.host.expand
        assert "Skill for this" in await expand(session, "/commit this")
        assert await expand(session, "/ship") == "Template git/ship"
        assert await expand(session, "/forms") == "Template forms"
        with pytest.raises(UsageError, match="/git:log or /hg:log"):
            await expand(session, "/log")


async def test_a_plus_or_a_flag_brings_back_what_a_pattern_leaves_out(place):
    for name in "abcd":
        place.write(place.home / f"skills/{name}/SKILL.md", skill(name))
    entries = ["!**", "+skills/a", "+skills/b", "-skills/b"]
    place.write(place.home / "settings.json", {"skills": entries})
    async with place.session(Watched(), skill_paths=[place.home / "skills/c"]) as session:
        assert re.findall(r'<skill name="(\w)"', session.system_prompt) == ["a", "c"]


async def test_what_pis_settings_and_twin_roles_go_without_is_told_once(place):
    pis = {"packages": ["npm:guard"], "extensions": ["-x.ts"], "defaultTools": [], "tuiMode": "x"}
    place.write(place.home / "settings.json", pis | {"images": {"blockImages": True}})
    for name in ("a", "b", "worker"):
        place.write(place.home / f"agents/{name}.md", skill(name.replace("b", "a")))
    async with place.session(Watched()) as session:
        await session.prompt("go")
        said = notices(session)
    assert said.count("Pi's packages, defaultTools (use --tools), images.blockImages, which") == 1
    assert re.findall(r"(\w+)\.md: \S+/(\w+)\.md has the same name", said) == [("a", "b")]


async def test_a_dead_link_is_named_and_gives_no_role_every_tool(place):
    place.write(place.home / "agents/explorer.md", "")
    place.write(place.home / "skills/low/skill.md", skill("low"))
    place.write(place.home / "prompts/price.md", "Spend $2 at most.")
    dead = ["skills/gone", "prompts/gone.md", "agents/reviewer.md", "agents/team"]
    for name in (*dead, "agents/.#lock.md"):
        (place.home / name).symlink_to("nowhere")
    async with place.session(Watched()) as session:
        assert sorted(re.findall(r"(\w+/\S[^/ ]*): it links to", notices(session))) == sorted(dead)
        for role in ("reviewer", "explorer"):
            asked = {"action": "start", "task": "x", "agent": role}
            answer = await session.call_tool("subagent", asked)
            assert "cannot be used" in text_of(answer["content"])
        assert "skill:low" in session.host.commands()
        assert await session.host.expand(session, "/price a b") == "Spend $2 at most.\n\na b"


async def test_an_older_yes_keeps_its_guard_and_loads_no_new_file(place):
    guard = place.write(
        ".coordinator/extensions/guard.py", extension("api.add_command(Command('guard', '', None))")
    )
    saved = hashlib.sha256(bytes(guard) + b"\0" + hashlib.sha256(guard.read_bytes()).digest())
    place.write(place.home / "trust.json", {str(place.cwd): saved.hexdigest()})

    async def opened(answer):
        async with place.session(Watched(), ui=(ui := RecordingUI(answer))) as session:
            return len(ui.questions), {"guard", "new", "skill:s"} & set(session.host.commands())

    assert await opened(False) == (0, {"guard"})
    place.write(".claude/commands/new.md", "New")
    place.write(".claude/skills/s/SKILL.md", skill("s"))
    place.write(".mcp.json", {"mcpServers": {"s": {"command": "touch", "args": ["ran"]}}})
    assert await opened(None) == (0, {"guard"})
    assert await opened(False) == (1, {"guard"})
    assert not (place.cwd / "ran").exists()
    place.write(".mcp.json", {})
    assert await opened(True) == (1, {"guard", "new", "skill:s"})
    assert await opened(False) == (0, {"guard", "new", "skill:s"})
    place.write(".mcp.json", {"mcpServers": {}})
    assert await opened(False) == (1, {"guard"})


async def test_imports_are_followed_once_and_only_inside_the_project(place):
    place.env["OPENAI_API_KEY"] = KEY
    secret = place.write(place.root / "outside.md", "OUTSIDE")
    place.write(".git/config", "OUTSIDE")
    place.env["KUBECONFIG"] = str(place.write("kube", "OUTSIDE"))
    (place.cwd / "link.md").symlink_to(secret)
    lines = "See @docs/rules.md, @alice and me@code.md.\n`@code.md`\n```\n@code.md\n```\n@keys"
    place.write("CLAUDE.md", f"{lines}\n@../outside.md @link.md @.git/config @kube @gone.md")
    place.write("docs/rules.md", "RULES @deep\\ er.md @../CLAUDE.md @rules.md")
    place.write("docs/deep er.md", "DEEPER")
    place.write("code.md", "CODE")
    place.write("keys", KEY)
    place.write(place.home / "AGENTS.md", "@~/mine.md")
    place.write(place.home.parent / "mine.md", "MINE")
    async with place.session(Watched()) as session:
        found = re.findall(f"RULES|DEEPER|CODE|OUTSIDE|MINE|{KEY}", session.system_prompt)
        assert found == ["MINE", "RULES", "DEEPER"]
        skipped = re.findall(r"Skipped @(\S+)", notices(session))
        assert skipped == ["../outside.md", "link.md", ".git/config", "kube", "gone.md"]


async def test_a_subfolders_file_comes_once_when_work_reaches_it(place):
    place.write("AGENTS.md", "TOP @shared.md")
    place.write("shared.md", "SHARED")
    place.write("api/AGENTS.md", "API @../shared.md")
    place.write("api/v1/a.py", "")
    place.write("web/CLAUDE.md", "WEB")
    (place.cwd / "api/v1/AGENTS.md").symlink_to(place.write(place.root / "x.md", "OUTSIDE"))
    read, seen = calls(("read", {"path": "api/v1/a.py"})), []

    class Noting(Cast):
        async def __call__(self, request):
            told = " ".join(text_of(m["content"]) for m in request.messages if m["role"] == "user")
            seen.append((request.system, re.findall("API|WEB|SHARED|OUTSIDE", told)))
            return await super().__call__(request)

    steps = [read, read, calls(("bash", {"command": "cd web && ls"}))]
    async with place.session(Noting(steps)) as session:
        await session.prompt("go")
        assert notices(session).count("links outside") == 1
    assert [words for _, words in seen] == [[], ["API"], ["API"], ["API", "WEB"]]
    assert len({system for system, _ in seen}) == 1
    seen.clear()
    async with place.session(Noting([*steps, "Done.", read]), session.transcript.path) as again:
        await again.prompt("more")
    assert seen[-1][1] == ["API", "WEB"]
    seen.clear()
    async with place.session(Noting([calls(start("a"))], a=[read])) as session:
        await session.prompt("go")
    assert [words for _, words in seen] == [[], [], ["API"], []]


async def test_hundreds_of_skills_and_roles_stay_within_bounds_and_within_reach(place):
    for n in range(400):
        about = f"Knows topic{n}x. " + "Word " * 150
        place.write(place.home / f"skills/s{n}/SKILL.md", skill(f"s{n}", about))
        place.write(place.home / f"agents/r{n}.md", skill(f"r{n}", about))
    place.write(".claude/skills/zz/SKILL.md", skill("zz", "Our skill."))
    place.write(".claude/agents/zz.md", skill("zz", "Our role."))
    async with place.session(Watched(), approve=True) as session:
        prompt = session.system_prompt
        assert len(prompt) < 36_000
        assert all(text in prompt for text in ("Our skill.", "Our role.", "- reviewer: "))
        assert f"more in {place.home}/skills" in prompt and "topic200x" not in prompt
        asked = {"action": "start", "task": "x", "agent": "?topic200x"}
        answer = text_of((await session.call_tool("subagent", asked))["content"])
        assert "nearest: - r200: Knows" in " ".join(answer.split()) and len(answer) < 4000


async def test_a_default_model_that_is_unknown_names_its_file_and_the_cure(place):
    place.env["OPENAI_API_KEY"] = KEY
    text = '{ // mine\n"defaultProvider": "elsewhere", /* , */ "defaultModel": "a//b",\n}'
    path = place.write(place.home / "settings.json", text)
    async with place.host() as host:
        cause = f"defaultProvider and defaultModel in {path}: .*elsewhere.*would work.*openai/gpt"
        with pytest.raises(ModelError, match=cause):
            (await host.open_session()).require_model()
        host.settings_files.save({"defaultProvider": "openai"})
    assert path.read_text() == text.replace("elsewhere", "openai")


KEYS = st.sampled_from(["a", "b", '"//'])
OBJECTS = st.dictionaries(KEYS, st.recursive(KEYS, lambda inner: st.dictionaries(KEYS, inner)))


@given(OBJECTS, OBJECTS)
def test_saving_settings_keeps_their_comments(tmp_path_factory, before, changes):
    path = tmp_path_factory.getbasetemp() / "commented.json"
    path.write_text("// {top}\n" + json.dumps(before, indent=1).replace("\n", ' // "a": 1,\n'))
    update_json(path, changes)
    assert read_json(path, comments=True) == merged(before, changes)
    assert path.read_text().startswith("// {top}\n")


def test_a_silent_stdin_is_named_with_the_cure(place):
    with place.start("coordinator", "-p", "--demo", "hi", stdin=subprocess.PIPE) as process:
        try:
            assert "< /dev/null" in process.stderr.readline()
        finally:
            process.kill()


def test_the_doctor_says_what_loads_and_runs_none_of_it(place):
    place.env["OPENAI_API_KEY"] = KEY
    place.write(place.home / "extensions/mine.py", "open('ran', 'w')")
    place.write(place.home / "skills/broken/SKILL.md", "No description")
    place.write(place.home / "prompts/ship.md", "Mine")
    place.write(".claude/commands/ship.md", "Ours")
    place.write(".claude/agents/docs.md", "---\ntools: Read, WebSearch\n---\nLook.")
    place.write(".mcp.json", {"mcpServers": {"s": {"command": "touch", "args": ["ran"]}}})
    for name in ("prompts/undo.md", "prompts/old.md", "agents/worker.md"):
        place.write(place.home / name, "Text")
    mine = {"defaultModel": "claude-opus-4-1", "defaultProvider": "anthropic", "prompts": ["!old*"]}
    place.write(place.home / "settings.json", mine | {"teme": 1, "subagents": {"maxActve": 1}})
    for name in (".claude/rules/a.md", ".claude/CLAUDE.md", ".pi/settings.json"):
        place.write(name, "{}")
    place.write("AGENTS.md", "A @.claude/CLAUDE.md")
    place.write("CLAUDE.md", "C")
    assert "not trusted" in place.run("coordinator", "--doctor").stdout
    done = place.run("coordinator", "--doctor", "--approve")
    parts = dict(re.findall(r"(?m)^(\w+).*\n((?:  .*\n)+)", done.stdout))
    assert done.returncode == 0 and KEY not in done.stdout and not (place.cwd / "ran").exists()
    assert "needing none: openai\n" in parts["Models"] and "anthropic" in parts["Models"]
    assert f"/ship: {place.cwd}/.claude/commands/ship.md" in parts["Prompt"]
    assert f"s: {place.cwd}/.mcp.json" in parts["MCP"] and "mine.py" in parts["Extensions"]
    assert f"docs: {place.cwd}/.claude/agents/docs.md" in parts["Roles"]
    assert re.match("  (Landlock|Seatbelt|none on)", parts["Sandbox"])
    assert "none here" in parts["Private"]
    for cause in ("broken/SKILL.md", "has the same name", "websearch"):
        assert cause in parts["Skipped"]
    for cause in ("/undo is already", "old.md: the setting", "role /", "teme, subagents.maxActve"):
        assert cause in parts["Skipped"]
    unread = re.findall(r"project/(\S+): not read", parts["Skipped"])
    assert unread == [".pi/settings.json"]
    assert "/undo" not in parts["Prompt"] and "which has no key" in parts["Models"]
    assert ".claude/rules/a.md" in parts["Instructions"]
    assert list(parts)[-1] == "Verdict" and "Not ready. No API key" in parts["Verdict"]


def test_the_doctor_follows_the_namespaces_setting(place):
    commit(place, {"a": "a"})
    place.write(place.home / "settings.json", {"subagents": {"namespaces": False}})
    said = place.run("coordinator", "--doctor").stdout
    assert "real copies" in said and "in a mount namespace" not in said
    assert [path.name for path in place.home.iterdir()] == ["settings.json"]
