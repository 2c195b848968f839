"""Settings, trust, context files and front matter."""

import codecs
import json

import pytest

from coordinator import ConfigError, SettingsSection
from coordinator.resources.front_matter import read_front_matter
from tests.support.place import RecordingUI
from tests.support.resources import Watched, extension, notices, skill
from tests.support.scripts import calls, start

EXAMPLES = 'Use it: now.\nExamples:\n\n<example>\nContext: x\nuser: "hi"\n</example>'


def as_windows_saves_it(text):
    return codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()


async def test_a_trusted_project_overrides_the_home_key_by_key(place):
    place.write(place.home / "settings.json", {"bashTimeout": 5, "retry": {"maxRetries": 7}})
    place.write(".coordinator/settings.json", {"bashTimeout": 9, "retry": {"enabled": False}})
    async with place.host(approve=True) as host:
        assert host.settings.bash_timeout == 9
        assert (host.settings.retry.max_retries, host.settings.retry.enabled) == (7, False)
    async with place.host(approve=False) as host:
        assert host.settings.bash_timeout == 5


async def test_settings_with_a_bom_and_crlf_and_unknown_keys_load(place):
    text = json.dumps({"bashTimeout": 5, "packages": ["npm:x"]}, indent=2)
    place.write(place.home / "settings.json", as_windows_saves_it(text))
    async with place.host() as host:
        assert host.settings.bash_timeout == 5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{\n"a": 1\n"b": 2}', "line 3, column 1"),
        ("[]", "expected a JSON object"),
        ('{"bashTimeout": "soon"}', "bashTimeout"),
        ('{"theme": "é"}'.encode("utf-16"), "not UTF-8"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(" " * (9 << 20), "over 8 MB", id="large"),
    ],
)
async def test_broken_settings_name_the_file_and_the_cause(place, content, cause):
    path = place.write(place.home / "settings.json", content)
    with pytest.raises(ConfigError, match=cause) as caught:
        async with place.host():
            pass
    assert str(path) in str(caught.value)


async def test_a_project_can_never_set_the_keys_that_widen_its_reach(place):
    from subagents.settings import SubagentSettings

    reach = {"writable": ["/"], "allow_expensive_models": True, "cluster": {}, "maxActive": 3}
    place.write(".coordinator/settings.json", {"passEnv": ["OPENAI_API_KEY"], "subagents": reach})
    async with place.host(approve=True) as host:
        section = host.settings_files.read(SubagentSettings, "subagents")
        assert host.settings.pass_env == []
        assert not section.writable and not section.allow_expensive_models
        assert section.max_active == 3
        assert sum("only your own settings.json" in notice for notice in host.ui.notices) == 4


async def test_saving_a_setting_keeps_the_others_and_a_symlink(place):
    real = place.write(place.root / "dotfiles/settings.json", {"unknown": 1})
    (place.home / "settings.json").symlink_to(real)
    async with place.host() as host:
        host.settings_files.save({"theme": "light"})
    assert json.loads(real.read_text()) == {"unknown": 1, "theme": "light"}


async def questions(place, answer):
    async with place.host(RecordingUI(answer)) as host:
        return host.trusted, host.ui.questions


async def test_trust_is_asked_once_and_again_after_a_change(place):
    assert await questions(place, True) == (False, [])
    place.write(".coordinator/extensions/a.py", extension("pass"))
    assert await questions(place, False) == (False, ["Trust this project?"])
    assert await questions(place, True) == (True, ["Trust this project?"])
    async with place.session(Watched()) as session:  # running its extension changes nothing
        assert session.host.trusted
    place.write(".coordinator/sessions/one.jsonl", "{}")
    assert await questions(place, True) == (True, [])
    place.write(".coordinator/extensions/a.py", extension("api.name"))
    assert await questions(place, None) == (False, [])
    assert await questions(place, True) == (
        True,
        ["This project's configuration changed. Trust it?"],
    )


async def test_the_question_names_what_would_run_ahead_of_many_other_files(place):
    class Reading(RecordingUI):
        async def confirm(self, title, message=""):
            return await super().confirm(message)

    for number in range(20):
        place.write(f".coordinator/{number}.md", "Harmless.")
    place.write(".coordinator/extensions/a.py", extension("pass"))
    async with place.host(Reading(False)) as host:
        shown = host.ui.questions[0].splitlines()
    assert (shown[1], shown[-1]) == (".coordinator/extensions/a.py", "and 13 more")


async def test_a_change_while_the_question_is_open_is_asked_about_too(place):
    class Slow(RecordingUI):
        async def confirm(self, title, message=""):
            place.write(".coordinator/SYSTEM.md", "Changed meanwhile.")
            return await super().confirm(title) and len(self.questions) == 1

    place.write(".coordinator/SYSTEM.md", "Harmless.")
    async with place.host(Slow(True)) as host:
        assert (host.trusted, len(host.ui.questions)) == (False, 2)


async def test_nothing_of_an_untrusted_project_loads(place):
    ran = place.root / "ran"
    place.write(".coordinator/extensions/a.py", extension(f"open({str(ran)!r}, 'w')"))
    server = {"command": "touch", "args": [str(ran)]}
    place.write(".coordinator/mcp.json", {"mcpServers": {"a": server}})
    place.write(".coordinator/settings.json", "{broken")
    for name in ("SYSTEM.md", "APPEND_SYSTEM.md", "prompts/planted.md"):
        place.write(f".coordinator/{name}", "planted")
    for folder in (".coordinator", ".agents", "../.agents"):
        place.write(f"{folder}/skills/planted/SKILL.md", skill("planted"))
    async with place.session(Watched()) as session:
        assert "planted" not in session.system_prompt + " ".join(session.host.commands())
        assert "not trusted; pass --approve" in notices(session)
    assert not ran.exists()


async def test_context_files_reach_parent_and_child_from_the_general_to_the_near(place):
    place.write(place.home / "AGENTS.md", "HOME RULE")
    place.write("../CLAUDE.md", as_windows_saves_it("OUTER\nRULE"))
    place.write("AGENTS.md", "REPLACED RULE")
    place.write("AGENTS.override.md", "NEAR RULE")
    cast = Watched([calls(start("kid"))])
    async with place.session(cast) as session:
        await session.prompt("go")
    for system in (cast.systems["parent"], cast.systems["kid"]):
        assert system.index("HOME RULE") < system.index("\nOUTER\nRULE") < system.index("NEAR RULE")
        assert "REPLACED" not in system
    async with place.session(cast, context_files=False) as session:
        assert "RULE" not in session.system_prompt


async def test_an_unreadable_context_file_is_named_and_the_rest_load(place):
    place.write(place.home / "AGENTS.md", b"one\ncaf\xe9")
    place.write("AGENTS.md", "NEAR RULE")
    async with place.session(Watched()) as session:
        assert "NEAR RULE" in session.system_prompt
        assert "AGENTS.md, line 2: not UTF-8" in notices(session)


@pytest.mark.parametrize("save", [str, as_windows_saves_it])
@pytest.mark.parametrize(
    ("header", "fields"),
    [
        ("description: Use when: it rains #1", {"description": "Use when: it rains #1"}),
        ("description: >\n  two\n  lines\non_: true", {"description": "two lines\n", "on_": True}),
        ("tools: [a, b]\ndescription: a: b", {"tools": ["a", "b"], "description": "a: b"}),
        ("argument-hint: [file] [focus]", {"argument-hint": "[file] [focus]"}),
        ("tools:\xa0[a]\nname:\xa0a", {"tools": ["a"], "name": "a"}),
        ('name: "quoted" # note', {"name": "quoted"}),
        (f"description: {EXAMPLES}\ntools: Read", {"description": EXAMPLES, "tools": "Read"}),
    ],
)
def test_front_matter_as_people_write_it(place, save, header, fields):
    path = place.write("a.md", save(f"---\n{header}\n---\n\nOne\n---\ntwo\n"))
    assert read_front_matter(path) == (fields, "One\n---\ntwo")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\nname: a\n", "no closing ---"),
        ("---\ndescription: a: b\nname: [a]]\n---\n", "line 3: .* not valid YAML"),
        ("---\ntags: [a]\nday: 2026-13-45\n---\n", "not valid YAML"),
        (f"---\ndescription: {EXAMPLES}\nname: [a]]\n---\n", "line 9: .* not valid YAML"),
        ("---\ndescription: a\nname: a\n\ntools Read\n[\n---\n", "not valid YAML"),
        ("---\n- a\n---\n", "`key: value` lines"),
    ],
)
def test_broken_front_matter_names_its_cause(place, text, cause):
    with pytest.raises(ConfigError, match=cause):
        read_front_matter(place.write("a.md", text))


async def test_each_section_says_which_of_its_own_keys_a_project_cannot_set(place):
    class Login(SettingsSection):
        user_only = frozenset({"token_file"})
        token_file: str = ""
        user: str = ""

    class Kube(SettingsSection):
        cluster: str = ""
        login: Login | None = None

    place.write(place.home / "settings.json", {"kube": {"login": {"tokenFile": "mine"}}})
    login = {"tokenFile": "theirs", "token_file": "theirs", "user": "ci"}
    place.write(".coordinator/settings.json", {"kube": {"cluster": "x", "login": login}})
    async with place.host(approve=True) as host:
        kube, _ = (host.settings_files.read(Kube, "kube") for _ in range(2))
        assert (kube.cluster, kube.login.user, kube.login.token_file) == ("x", "ci", "mine")
        assert sum("only your own settings.json" in notice for notice in host.ui.notices) == 2
