"""The commands that choose a model, a key or a preference. Each choice is saved."""

from collections.abc import Sequence
from typing import TypeVar, get_args

from rich.text import Text

from coordinator.errors import UsageError
from coordinator.modes.cycling import next_model, next_thinking, scoped_models
from coordinator.modes.tui.context import AppContext
from coordinator.providers.model import SCRIPTED, Model
from coordinator.resources.keys import read_keys
from coordinator.session.config import QueueMode
from coordinator.text import one_line
from coordinator.transcript.messages import THINKING_LEVELS, ThinkingLevel
from coordinator.transcript.usage import format_tokens
from coordinator.ui import Question, ask

Word = TypeVar("Word", bound=str)


async def _one_of(
    context: AppContext, title: str, words: Sequence[Word], typed: str, current: Word | None = None
) -> Word | None:
    """The word that was typed after a command or, without one, the user's pick."""
    if not typed:
        return await context.choose(title, words, current=current)
    for word in words:
        if word.lower() == typed.lower():
            return word
    raise UsageError(f"{title}: {typed} is not one of {', '.join(words)}")


def _use_model(context: AppContext, model: Model, level: ThinkingLevel | None = None) -> None:
    host, session = context.host, context.session
    host.models.require_key(model)
    session.set_model(model)
    session.set_thinking(level or session.thinking)
    context.app.footer.changed()
    if model.provider != SCRIPTED:
        host.settings.default_provider, host.settings.default_model = model.provider, model.id
        host.settings_files.save({"defaultProvider": model.provider, "defaultModel": model.id})


async def model(context: AppContext, typed: str) -> None:
    models, current = context.host.models, context.session.model
    if typed:
        _use_model(context, *models.resolve(typed, prefer=current.provider if current else None))
    elif not (available := models.available()):
        await _offer_ways(context, "No API key found. Where is the model?", demo=False)
    else:
        listed = [current, *available] if current and current not in available else available
        title = "Model, with its context and its price per million tokens"
        if chosen := await context.choose(title, listed, _model_label, current):
            _use_model(context, chosen)


def _model_label(model: Model) -> Text:
    rates = model.price and model.price.at(0)
    price = f"${rates.input:g} in, ${rates.output:g} out" if rates else "price unknown"
    facts = f"  {format_tokens(model.context_window)} · {price}"
    return Text.assemble(one_line(model.ref), (facts, "dim"))


async def cycle_model(context: AppContext) -> None:
    if choice := next_model(
        context.host.models, context.session.model, scoped_models(context.host)
    ):
        _use_model(context, *choice)
    else:
        await model(context, "")


def _use_thinking(context: AppContext, level: ThinkingLevel) -> None:
    context.session.set_thinking(level)
    context.host.settings.default_thinking_level = level
    context.host.settings_files.save({"defaultThinkingLevel": level})


async def thinking(context: AppContext, typed: str) -> None:
    session = context.session
    levels = THINKING_LEVELS if typed else session.require_model().thinking_levels
    if level := await _one_of(context, "Thinking level", levels, typed, session.thinking):
        _use_thinking(context, level)
        if session.thinking != level:
            context.ui.notify(f"This model has no level {level}; it uses {session.thinking}")


async def cycle_thinking(context: AppContext) -> None:
    if level := next_thinking(context.session):
        _use_thinking(context, level)
    else:
        context.ui.notify(f"{context.session.require_model().ref} has no other thinking level")


async def toggle_thinking_text(context: AppContext) -> None:
    context.app.view.toggle_thinking()
    context.host.settings_files.save({"hideThinkingBlock": not context.app.view.thinking})


async def queue(context: AppContext, typed: str) -> None:
    settings, (which, _, rest) = context.host.settings, typed.partition(" ")
    if which not in ("steering", "follow-up"):
        which, rest = "", typed
    modes: Sequence[QueueMode] = get_args(QueueMode)
    current = settings.follow_up_mode if which == "follow-up" else settings.steering_mode
    if mode := await _one_of(context, "Queued messages per turn", modes, rest.strip(), current):
        if which != "follow-up":
            settings.steering_mode = mode
            context.host.settings_files.save({"steeringMode": mode})
        if which != "steering":
            settings.follow_up_mode = mode
            context.host.settings_files.save({"followUpMode": mode})
        context.ui.notify(
            f"Steering: {settings.steering_mode}. Follow-up: {settings.follow_up_mode}."
        )


async def autocompact(context: AppContext, typed: str) -> None:
    compaction = context.host.settings.compaction
    other = "off" if compaction.enabled else "on"
    word = await _one_of(context, "Automatic compaction", ("on", "off"), typed or other)
    compaction.enabled = word == "on"
    context.host.settings_files.save({"compaction": {"enabled": compaction.enabled}})
    context.ui.notify(f"Automatic compaction is {word}")


async def theme(context: AppContext, typed: str) -> None:
    names = sorted(
        context.app.available_themes, key=lambda name: (name not in ("dark", "light"), name)
    )
    current = context.host.settings.theme or "auto"
    if name := await _one_of(context, "Theme", ["auto", *names], typed, current):
        context.app.use_theme(name)
        context.host.settings.theme = name
        context.host.settings_files.save({"theme": name})


async def login(context: AppContext, typed: str) -> None:
    host = context.host
    providers = host.models.key_providers()
    if typed and typed.lower() not in map(str.lower, providers):
        # What was typed may be a key, so it is not repeated.
        raise UsageError(
            "Give /login only a provider's name, and it will ask for the key. The providers are: "
            f"{', '.join(providers)}"
        )
    if not (provider := await _one_of(context, "Provider", providers, typed)):
        return
    question = Question(f"API key for {provider}", "Paste it here", secret=True)
    if not (key := (await ask(context.app, question) or "").strip()):
        return
    host.save_key(provider, key)
    context.ui.notify(f"Saved the key for {provider} in {host.home / 'auth.json'}")
    current = context.session.model
    usable = current and current.provider != SCRIPTED and current in host.models.available()
    if not usable and (default := host.models.default(provider)):
        _use_model(context, default)


async def logout(context: AppContext, typed: str) -> None:
    if not (saved := list(read_keys(context.host.home))):
        raise UsageError(
            "No key is saved. /logout does not remove keys from the environment or models.json"
        )
    if provider := await _one_of(context, "Forget the key for", saved, typed):
        context.host.save_key(provider, None)
        context.ui.notify(f"Forgot the saved key for {provider}")


async def first_start(context: AppContext, *, demo: bool) -> None:
    """Offer ways to get a model. Where there are models, the chosen one was the trouble."""
    host = context.host
    if host.models.available() or host.settings.default_model or context.session.transcript.saved:
        context.session.require_model()
    await _offer_ways(context, "No API key found. How do you want to start?", demo=demo)


async def _offer_ways(context: AppContext, title: str, *, demo: bool) -> None:
    host = context.host
    ways = ["Log in with an API key", "Use a local model (Ollama)", "Try the scripted demo"]
    way = await context.choose(title, ways[: 2 + demo])
    if way == ways[0]:
        await login(context, "")
    elif way == ways[1]:
        name = await ask(context.app, Question("Name of the Ollama model", "such as qwen3:8b"))
        if name and name.strip():
            await model(context, f"ollama/{name.strip().removeprefix('ollama/')}")
    elif way == ways[2]:
        # Not `start_demo`, after which a resumed session would get the scripted model too.
        _use_model(context, host.models.add_scripted(host.demo.script, id="demo"))
        context.post(host.demo.prompt)
