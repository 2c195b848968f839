import json
import stat

from coordinator import Command
from tests.support.scripts import Cast, Hold, calls, child, conversation_text, start
from tests.support.terminal_app import open_app


async def say(user, *texts):
    for text in texts:
        user.send(text)
        await user.see(f"re: {text}", without=["Esc aborts"])


def echo(request):
    return f"re: {request.messages[-1]['content'][0]['text']}"


async def test_choices_persist(place):
    models = [{"id": name, "reasoning": True} for name in ("one", "two")]
    models[1]["cost"] = {"input": 1.5, "output": 6, "cacheRead": 0, "cacheWrite": 0}
    lab = {"baseUrl": "http://127.0.0.1:9", "api": "openai-completions", "apiKey": "dummy"}
    place.write(place.home / "models.json", {"providers": {"lab": lab | {"models": models}}})
    async with open_app(place, models=["lab/*", "openai/gpt-5.5"]) as user:  # one has no key
        await user.see("lab/one · medium")
        user.send("/model")
        await user.see("lab/two", "$1.5 in, $6 out")
        await user.answer("Type to filter", "two")
        await user.see("lab/two · medium")
        await user.press("ctrl+p")
        await user.see("lab/one · medium")
        await user.press("ctrl+p", "shift+tab")
        await user.see("lab/two · high")
        for line in ("/queue follow-up all", "/autocompact", "/theme light", "/thinking lots"):
            user.send(line)
        await user.see("lots is not one of off")
    async with open_app(place) as user:
        await user.see("lab/two · high")
        settings = user.host.settings
        assert (settings.steering_mode, settings.follow_up_mode) == ("one-at-a-time", "all")
        assert not settings.compaction.enabled and user.app.theme == "light"


async def test_a_first_start_offers_login_and_the_key_stays_private(place):
    async with open_app(place) as user:
        await user.see("Log in", "local model", "demo")
        await user.answer("No API key found")
        await user.answer("Provider", "anthropic")
        await user.see("API key for anthropic")
        await user.until(lambda: user.app.focused)
        user.paste("dummy-key-for-tests\n")
        await user.see("•••", without=["dummy-key"])
        user.send("")
        await user.see("anthropic/claude", "Saved the key", without=["dummy-key"])
        saved = place.home / "auth.json"
        assert json.loads(saved.read_text())["anthropic"]["key"] == "dummy-key-for-tests"
        assert stat.S_IMODE(saved.stat().st_mode) == 0o600
        user.send("/logout anthropic")
        user.send("hello")
        await user.see("No API key found for anthropic")
        assert json.loads(saved.read_text()) == {} and user.app.editor.text == "hello"


async def test_a_first_start_can_choose_a_local_model_and_later_another(place):
    async with open_app(place) as user:
        await user.see("No API key found")
        user.type("", "down", "enter")
        await user.answer("Name of the Ollama model", "qwen3:8b")
        await user.see("ollama/qwen3:8b · ")
        user.send("/model")
        await user.answer("Where is the model?", "local")
        await user.answer("Name of the Ollama model", "ollama/gemma3")
        await user.see("ollama/gemma3 · ")
    assert json.loads((place.home / "settings.json").read_text())["defaultModel"] == "gemma3"


async def test_a_first_start_can_run_the_demo(place):
    place.write("src/a.py", "# TODO\n")
    async with open_app(place) as user:
        await user.answer("No API key found", "demo")
        await user.see("1 of 1 subagent reported", "Scripted demo")
    assert not (place.home / "settings.json").exists()


async def test_branch_tree_and_fork(place):
    async with open_app(place, echo) as user:
        await say(user, "one", "two")
        user.send("/branch")
        await user.answer("Go back to before")
        await user.see("re: one", without=["re: two", "Go back"])
        await user.until(lambda: user.app.editor.text == "two")
        user.send("!")
        await user.see("re: two!", without=["Esc aborts"])
        user.send("/tree")
        await user.see("├ you: two!")
        await user.answer("Continue from", "model two")
        await user.answer("The branch that you leave")
        await user.see("re: two", without=["two!"])
        original = user.session
        user.send("/fork")
        await user.answer("Fork from before")
        await user.see("new session", "re: one", without=["re: two"])
        assert user.session is not original and user.app.editor.text == "two"


async def test_tree_keeps_the_results_of_the_chosen_reply(place):
    cast = Cast([calls(("bash", {"command": "echo $((6*7))"}))])
    async with open_app(place, cast) as user:
        user.send("go")
        await user.see("parent finished", without=["Esc aborts"])
        user.send("/tree")
        await user.answer("Continue from", "bash")
        await user.answer("The branch that you leave")
        await user.see("42", without=["parent finished", "The branch"])
        assert conversation_text(user.session).strip().endswith("42")


async def test_name_new_resume_and_the_picker(place):
    async with open_app(place, echo) as user:
        await say(user, "one")
        first = user.session
        for line in ("/name My [work]", "/copy", "/clear"):
            user.send(line)
        await say(user, "two")
        assert "re: one" not in user.screen and user.app.clipboard == "re: one"
        await user.until(lambda: first.closed)
        user.send("/resume")
        await user.answer("My [work]", "work")
        await user.see("re: one", without=["re: two", "Resume"])
        user.send("/session")
        await user.see(first.id, "Combined")
    async with open_app(place, None, pick=True, ready=False) as user:
        await user.answer("Resume a session", "two")
        await user.see("re: two", "is not available")


async def test_compaction_keeps_the_cost_and_the_conversation_on_screen(place):
    async with open_app(place, Cast(["first " * 50, "second " * 50])) as user:
        user.send("one")
        user.type("two", "ctrl+q")
        await user.see("second", without=["Esc aborts"])
        before = user.session.spending.own["cost"]["total"]
        user.send("/compact")
        await user.see("Compacted from", "first", without=["Esc aborts"])
        assert user.session.spending.own["cost"]["total"] > before


async def test_extension_commands_complete_and_unknown_ones_are_not_sent(place):
    async def greet(session, text):
        return f"hello {text}"

    def setup(api):
        api.add_command(Command("greet", "Says hello", greet))

    async with open_app(place, echo, setup=setup, size=(100, 60)) as user:
        user.type("/gre")
        await user.see("Says hello")
        user.type("", "tab")
        user.send("you")
        await user.see("re: hello you", without=["Esc aborts"])
        await say(user, "/etc/hosts is odd")
        user.send("/help")
        await user.see("/greet", "/subagents", "Shift+Tab")
        user.send("/nope x")
        await user.see("Unknown command /nope")
        user.send("/other")
        await user.see("Unknown command /other", without=["re: /nope"])
        await user.press("up", "up")
        assert user.app.editor.text == "/nope x"


async def test_the_screen_follows_an_extension_to_another_branch(place):
    async def undo(session, text):
        await session.branch(None)

    def setup(api):
        api.add_command(Command("undo", "Starts over", undo))

    async with open_app(place, echo, setup=setup) as user:
        await say(user, "one")
        user.send("/undo")
        await user.see(without=["re: one"])
        await say(user, "two")


async def test_after_new_the_old_children_go_on_visibly_and_wake_nobody(place):
    cast = Cast([calls(start("a", wait=False))], a=[hold := Hold()])
    async with open_app(place, cast) as user:
        user.send("go")
        await user.see("parent finished", without=["Esc aborts"])
        old = user.session
        user.send("/new")
        await user.see("Earlier session  1 running", without=["parent finished"])
        user.send("/subagents")
        await user.see("earlier session: a", "s stop")
        hold.release()
        await user.until(lambda: old not in user.host.sessions)
        await user.press("b")
        await user.see("own $", without=["Earlier session"])
        assert len(cast.requests["parent"]) == 2 and child(old, "a").run.unread


async def test_quitting_asks_first_and_leaves_children_interrupted(place):
    async with open_app(place, Cast([calls(start("a"))], a=[hold := Hold()])) as user:
        user.send("go")
        await hold.reached.wait()
        for key, text, keys in (("n", "", ["ctrl+d"] * 2), ("y", "/quit", ["enter"])):
            user.type(text, *keys)
            await user.see("Quit with 1 subagent unfinished?")
            assert not user.app.leaving
            user.type(key)
            await user.until(lambda: user.app.leaving or "Quit with" not in user.screen)
        await user.see("Waiting for 1 reply or call in flight")
        user.type("", "escape")
        await user.until(lambda: user.app.leaving)
    assert child(user.session, "a").status == "interrupted"
