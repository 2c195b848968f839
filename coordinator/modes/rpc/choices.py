"""The commands that choose a model or a thinking level."""

from coordinator.providers.model import Model
from coordinator.rpc.records import CycledModel, Level
from coordinator.session.agent import AgentSession
from coordinator.transcript.messages import Json, ThinkingLevel


def use_model(session: AgentSession, model: Model) -> Json:
    session.host.models.require_key(model)
    session.set_model(model)
    return model.to_json()


def cycle_model(session: AgentSession) -> CycledModel | None:
    host = session.host
    scoped = host.models.match(host.options.models or host.settings.enabled_models)
    usable = scoped or [(model, None) for model in host.models.available()]
    at = next((i for i, (model, _) in enumerate(usable) if model == session.model), -1)
    if not usable or (len(usable) == 1 and at == 0):
        return None
    model, level = usable[(at + 1) % len(usable)]
    shown = use_model(session, model)
    session.set_thinking(level or session.thinking)
    return {"model": shown, "thinkingLevel": session.thinking, "isScoped": bool(scoped)}


def thinking_levels(session: AgentSession) -> tuple[ThinkingLevel, ...]:
    return session.model.thinking_levels if session.model else ("off",)


def cycle_thinking(session: AgentSession) -> Level | None:
    levels = thinking_levels(session)
    if levels == ("off",):
        return None
    session.set_thinking(levels[(levels.index(session.thinking) + 1) % len(levels)])
    return {"level": session.thinking}
