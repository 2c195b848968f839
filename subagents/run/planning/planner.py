"""Turns a start or a resume into a child's spec, with the user's consent where that is needed."""

from dataclasses import dataclass, field, replace

from coordinator import Model, ModelError, ThinkingLevel, UsageError
from coordinator.session.callers import Caller, ModelCaller
from subagents.items.templates import Item, require_fields
from subagents.run.planning.models import compare_prices, costs_more, list_models
from subagents.run.planning.toolset import choose_tools, permitted
from subagents.run.request import Changes, StartRequest, limits_of, vet_merge_check
from subagents.run.roles import Role, suggest_roles
from subagents.run.runners import choosing as runners
from subagents.run.service import Owner, Service
from subagents.state.children import Limits
from subagents.state.entries import ASK
from subagents.state.spec import Spec

_MAX_NAME = 80
_UNSANDBOXED = "Let subagents run commands without a sandbox?"
_NO_SANDBOX = "This system has no sandbox, so their commands could write wherever you can."
_NO_CHECK = (
    "A check cannot run, since this system has no sandbox; the user can set "
    "subagents.allowUnsandboxed to allow it"
)
_NO_ROLE = Role.model_validate({"name": ""})


@dataclass(slots=True)
class Plan:
    task: str
    spec: Spec
    limits: Limits
    items: list[Item] | None
    expensive_models: list[Model] = field(default_factory=list)
    """Those of its models that cost more than the parent's."""
    unsandboxed: bool = False
    """It would have `bash` or a check on a system with no sandbox."""


class Planner:
    def __init__(self, service: Service, owner: Owner) -> None:
        self._service = service
        self._owner = owner
        self._session = owner.session
        self._models = service.host.models

    def plan(self, request: StartRequest, caller: Caller) -> Plan:
        if not request.task:
            raise UsageError("start needs a task: what the child should do, and what to report")
        role = self.role(request.agent)
        if runner := request.runner or role.runner:
            runners.refuse_what_cannot_apply(runner, vars(request), role)
        model, level = (
            (runners.model_for(runner), None) if runner else self._named_model(request.model, role)
        )
        model = model or self._session.require_model()
        thinking = request.thinking or level or role.thinking or self._session.thinking
        spec = self._spec(request, role, model, thinking)
        limits = Limits(maxTurns=role.max_turns) if role.max_turns else Limits()
        limits |= limits_of(request.max_cost, request.max_turns, request.timeout)
        items = None if request.items is None else _vet_items(request.items)
        require_fields(request.task, items or ())
        if request.check or request.protect or role.check or self._service.settings.check:
            spec = self._with_checks(spec, request, role, items)
        if runner:
            caps = [cap.name for cap in self._session.account.caps]
            caps += ["max_cost"] * ("maxCost" in limits)
            runners.require_allowed(self._service, self._owner, spec, caps)
        elif isinstance(caller, ModelCaller):  # a program would never answer
            spec = replace(spec, tools=(*spec.tools, ASK))
        plan = Plan(request.task, spec, limits, items)
        return self._with_needs(plan, model, bool(request.model), request.escalate)

    def revise(self, saved: Spec, changes: Changes, items: list[Item] | None) -> Plan:
        """A later run's spec, by the rules of a start. Its task is the caller's to give."""
        agent = changes.get("agent", "")
        role = _NO_ROLE if agent.lower() == (saved.agent or "").lower() else self.role(agent)
        if role.isolation and not saved.isolation:
            raise UsageError(
                f"Role {role.name} needs a private copy, and this child has none; start a new one"
            )
        runner = saved.runner
        if role.runner not in (None, runner):
            raise UsageError(
                f"Role {role.name} has another runner than this child; start a new one"
            )
        if runner:
            runners.refuse_what_cannot_apply(runner, changes, role)
        model, level = (
            (runners.model_for(runner), None)
            if runner
            else self._named_model(changes.get("model"), role)
        )
        model = model or self._models.get(saved.provider, saved.model)
        level = changes.get("thinking") or level or role.thinking or saved.thinking
        thinking = model.clamp_thinking(level)
        spec = replace(saved, provider=model.provider, model=model.id, thinking=thinking)
        if role.name:
            spec = replace(spec, agent=role.name, instructions=role.body, readonly=False)
        if changes.get("readonly") or role.readonly or self._owner.readonly:
            spec = replace(spec, readonly=True)
        if "tools" in changes:
            spec = replace(spec, asked_tools=tuple(changes["tools"]))
        if role.name or "tools" in changes:
            spec = self._choose_tools(spec, self.role(spec.agent))
            if ASK in saved.tools:
                spec = replace(spec, tools=(*spec.tools, ASK))
        else:
            pool = self._service.tools_for_children(self._owner)
            barred = [name for name, tool in pool.items() if not permitted(tool, spec, self._owner)]
            spec = replace(spec, tools=tuple(name for name in saved.tools if name not in barred))
        if (check := changes.get("check") or role.check) or not spec.check:
            from subagents.run.planning.checks import choose_check

            spec = choose_check(spec, check, items, self._service)
        if "protect" in changes:
            if not saved.isolation:
                raise UsageError("protect needs a private copy, which only a start can give")
            spec = self._protect(spec, changes["protect"])
        limits = Limits(maxTurns=role.max_turns) if role.max_turns else Limits()
        named = "model" in changes and model.ref != f"{saved.provider}/{saved.model}"
        return self._with_needs(Plan("", spec, limits, None), model, named, changes.get("escalate"))

    def approve(self, name: str | None) -> None:
        """The user's own command or program has named this model to escalate to."""
        if model := self._named_model(name, _NO_ROLE)[0]:
            self._service.grant(_use(model))

    @property
    def allows_commands(self) -> bool:
        return self._service.allows_commands(self._owner)

    def describe_models(self) -> str:
        names = list_models(self._service.host, self._session.model)
        free = self._service.settings.allow_expensive_models
        rule = "" if free else " (one that costs more than yours needs the user's approval)"
        return f"Models for the subagent tool's optional `model` field{rule}: {names}"

    def _with_checks(
        self, spec: Spec, request: StartRequest, role: Role, items: list[Item] | None
    ) -> Spec:
        from subagents.run.planning.checks import choose_check, needs_copy_for_checks

        spec = choose_check(spec, request.check or role.check, items, self._service)
        if request.protect:
            spec = self._protect(spec, request.protect)
        if needs_copy_for_checks(spec, self._service, self._owner, batch=bool(items)):
            # A copy rules some tools out.
            spec = self._choose_tools(replace(spec, isolation="worktree"), role)
        return spec

    def _protect(self, spec: Spec, globs: list[str]) -> Spec:
        from subagents.checks.protecting import clean_globs

        return replace(spec, protect=tuple(clean_globs(globs, self._session.workspace.root)))

    def _with_needs(
        self, plan: Plan, model: Model, named_by_caller: bool, escalate: str | None
    ) -> Plan:
        """Note what the user must agree to."""
        settings, named = self._service.settings, [model] if named_by_caller else []
        stronger, level = self._named_model(escalate, _NO_ROLE)
        if stronger:
            self._models.require_key(stronger)
            named.append(stronger)
            thinking = stronger.clamp_thinking(level or plan.spec.thinking)
            plan.spec = replace(plan.spec, escalate=stronger.ref, escalate_thinking=thinking)
        if not settings.allow_expensive_models:
            plan.expensive_models = list(filter(self._costs_more, named))
        if ("bash" in plan.spec.tools or plan.spec.check) and not settings.allow_unsandboxed:
            plan.unsandboxed = not self._service.host.machine.sandboxed
        return plan

    async def ask_consent(self, plan: Plan, caller: Caller, children: int = 1) -> None:
        for model in plan.expensive_models:
            parent, children = self._session.require_model(), len(plan.items or ()) or children
            message = compare_prices(model, parent, plan.task, children)
            await self._service.ask_consent(_use(model), message, caller)
        if plan.unsandboxed:
            await self._service.ask_consent(_UNSANDBOXED, _NO_SANDBOX)

    def apply_consent(self, plan: Plan) -> None:
        for model in plan.expensive_models:
            if not self._service.granted(_use(model)):
                raise UsageError(
                    f"Refused: {model.ref} is more expensive than your model, and the user has not "
                    "approved it. Leave model out, or ask the user to set "
                    "subagents.allowExpensiveModels."
                )
        if plan.unsandboxed and not self._service.granted(_UNSANDBOXED):
            if plan.spec.check:
                raise UsageError(_NO_CHECK)
            kept = tuple(name for name in plan.spec.tools if name != "bash")
            plan.spec = replace(plan.spec, tools=kept)
            self._service.warn_once(
                "Subagents have no bash, since this system has no sandbox; "
                "set subagents.allowUnsandboxed to allow it"
            )

    async def require_checks_allowed(self) -> None:
        """For a merge's checks, which run the children's code."""
        service = self._service
        if not service.settings.allow_unsandboxed and not service.host.machine.sandboxed:
            await service.ask_consent(_UNSANDBOXED, _NO_SANDBOX)
            if not service.granted(_UNSANDBOXED):
                raise UsageError(_NO_CHECK)

    def role(self, name: str | None) -> Role:
        roles = self._service.roles
        if name and name.lower() not in roles:
            cure = suggest_roles(roles, name)
            raise UsageError(f"Unknown agent {name!r}; leave it out, or {cure}")
        role = roles[name.lower()] if name else _NO_ROLE
        if role.refusal:
            raise UsageError(f"Role {role.name} cannot be used until the user mends {role.refusal}")
        return role

    def _spec(self, request: StartRequest, role: Role, model: Model, level: ThinkingLevel) -> Spec:
        to_merge = request.merge_check or request.branch
        isolation = request.isolation or role.isolation or ("worktree" if to_merge else None)
        spec = Spec(
            provider=model.provider,
            model=model.id,
            thinking=model.clamp_thinking(level),
            tools=(),
            asked_tools=tuple(request.tools or ()),
            runner=request.runner or role.runner,
            name=" ".join((request.name or "").split())[:_MAX_NAME] or None,
            agent=role.name or None,
            instructions=role.body if role.name else None,
            readonly=bool(request.readonly or role.readonly or self._owner.readonly),
            isolation=isolation,
            fork=bool(request.fork),
            after=tuple(name.strip() for name in request.after or ()),
            merge_check=vet_merge_check(request.merge_check) if request.merge_check else None,
            branch=request.branch or None,
        )
        if isolation:
            self._service.workspaces.check(self._session, isolation)
        spec = self._choose_tools(spec, role)
        if request.schema:
            from subagents.reports.structured import check_schema

            spec = replace(spec, schema=check_schema(request.schema))
        return spec

    def _named_model(
        self, name: str | None, role: Role
    ) -> tuple[Model | None, ThinkingLevel | None]:
        """The caller's choice, or else the role's."""
        parent = self._session.model
        prefer = parent.provider if parent else None
        if name and name != "inherit":
            try:
                return self._models.resolve(name, prefer=prefer)
            except ModelError as error:
                cause = str(error).partition(": ")[0] if "--list-models" in str(error) else error
                raise ModelError(f"{cause}. Leave model out. {self.describe_models()}") from None
        if role.model and role.model != "inherit":
            try:
                model, level = self._models.resolve(role.model, prefer=prefer)
                self._models.require_key(model)
                return model, level
            except ModelError as error:
                warning = f"Role {role.name} uses the parent's model instead: {error}"
                self._service.warn_once(warning)
        return parent if name or role.model else None, None

    def _costs_more(self, model: Model) -> bool:
        parent = self._session.model
        if parent is None or parent.ref == model.ref:
            return False
        try:
            self._models.require_key(model)
        except ModelError:
            return False  # it cannot spend anything, and its run will say why
        return costs_more(model, parent)

    def _choose_tools(self, spec: Spec, role: Role) -> Spec:
        pool = self._service.tools_for_children(self._owner)
        return choose_tools(spec, role, pool, self._owner, self._service.warn_once)


def _vet_items(given: list[Item]) -> list[Item]:
    from subagents.items.files import MAX_ITEMS, clean_items

    if not (items := clean_items(given)):
        raise UsageError(f"A batch takes 1 to {MAX_ITEMS:,} items, and this has 0")
    return items


def _use(model: Model) -> str:
    return f"Let subagents use {model.ref}?"
