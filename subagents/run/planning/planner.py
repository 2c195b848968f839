"""Turns a start or a resume into a child's spec, with the user's consent where that is needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from coordinator import Model, ModelError, ThinkingLevel, UsageError
from coordinator.errors import UnknownModel
from coordinator.session.callers import Caller, ModelCaller
from subagents.items.templates import Item, require_fields
from subagents.options import FOR_RETRY, RetryOptions, StartRequest
from subagents.run.consent import UNSANDBOXED, Consent
from subagents.run.planning.models import compare_prices, costs_more, list_models
from subagents.run.planning.toolset import choose_tools, permitted
from subagents.run.request import limits_of, merge_commands
from subagents.run.roles import Role, suggest_roles
from subagents.run.runners import choosing as runners
from subagents.run.service import Owner, Service
from subagents.state.children import Limits
from subagents.state.entries import ASK
from subagents.state.spec import Spec

_MAX_NAME = 80
_WORKED_OUT = ("agent", "model", "thinking", "tools", "check", "protect", "escalate", "review")
"""The options for which the spec holds the planner's result, and not what the caller wrote."""
_NO_CHECK = (
    "A check cannot run, since this system has {}; the user can set "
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
        self._consents = service.consents

    def plan(self, request: StartRequest, caller: Caller) -> Plan:
        if not request["task"]:
            raise UsageError("start needs a task: what the child should do, and what to report")
        role = self.role(request.get("agent"))
        wanted = _with_role(request, role)
        runner = wanted.get("runner")
        model, level = self._choose_model(request, role, runner)
        model = model or self._session.require_model()
        level = level or self._session.thinking
        spec = Spec(model.provider, model.id, model.clamp_thinking(level), tools=())
        spec = self._choose_tools(self._new_spec(spec, wanted, role), role)
        items = _vet_items(request["items"]) if "items" in request else None
        require_fields(request["task"], items or ())
        if wanted.get("check") or wanted.get("protect") or self._service.settings.check:
            spec = self._with_checks(spec, wanted, role, items)
        if items and self._gets_default_copies(spec):
            spec = replace(spec, isolation="worktree", merges_itself=True)
        limits = limits_of(wanted)
        if runner:
            caps = [cap.name for cap in self._session.account.caps]
            if "maxCost" in limits:
                caps.append("max_cost")
            runners.require_allowed(self._service, self._owner, spec, caps)
        elif isinstance(caller, ModelCaller):  # a program would never answer
            spec = replace(spec, tools=(*spec.tools, ASK))
        plan = Plan(request["task"], spec, limits, items)
        self._add_review(plan, request.get("review"))
        return self._with_needs(plan, model, "model" in request, request.get("escalate"))

    def _gets_default_copies(self, spec: Spec) -> bool:
        """Whether a batch gets private copies unasked, so that no half edit reaches the user."""
        from subagents.run.planning.checks import may_write

        if spec.isolation or spec.stays_in_folder or spec.check or not may_write(spec):
            return False
        pool, isolated = (
            self._service.tools_for_children(self._owner),
            replace(spec, isolation="worktree"),
        )
        # A tool that acts on the user's folder by itself would be of no use in a copy.
        if not all(
            permitted(pool[name], isolated, self._owner) for name in spec.tools if name in pool
        ):
            return False
        return self._service.workspaces.can_isolate(self._session)

    def revise(self, saved: Spec, changes: RetryOptions, items: list[Item] | None) -> Plan:
        """A later run's spec, by the rules of a start. Its task is the caller's to give."""
        from subagents.run.planning.checks import choose_check, may_write

        role = self._new_role(saved, changes.get("agent", ""))
        wanted = _with_role(changes, role)
        model, level = self._choose_model(changes, role, saved.runner)
        model = model or self._models.get(saved.provider, saved.model)
        thinking = model.clamp_thinking(level or saved.thinking)
        spec = replace(saved, provider=model.provider, model=model.id, thinking=thinking)
        for_retry = {name: value for name, value in wanted.items() if name in FOR_RETRY}
        spec = self._with_options(spec, for_retry, role)
        if role.name or "tools" in changes:
            spec = self._choose_tools(spec, self.role(spec.agent))
            if ASK in saved.tools:
                spec = replace(spec, tools=(*spec.tools, ASK))
        else:
            pool = self._service.tools_for_children(self._owner)
            barred = [name for name, tool in pool.items() if not permitted(tool, spec, self._owner)]
            spec = replace(spec, tools=tuple(name for name in saved.tools if name not in barred))
        if "check" in wanted or not spec.check:
            spec = choose_check(spec, wanted.get("check"), items, self._service)
        if "protect" in wanted:
            spec = self._protect(spec, changes.get("protect", saved.protect))
        if spec.protect and may_write(spec) and not spec.isolation:
            raise UsageError(
                "protect needs a private copy, and this child has none; start a new child"
            )
        named = "model" in changes and model.ref != f"{saved.provider}/{saved.model}"
        plan = Plan("", spec, limits_of(role.options), None)
        self._add_review(plan, changes.get("review"))
        return self._with_needs(plan, model, named, changes.get("escalate"))

    def approve(self, options: RetryOptions) -> None:
        """The user's own command or program has named these models to escalate to and to review."""
        for name in (options.get("escalate"), options.get("review")):
            model, _ = self._named_model(name, _NO_ROLE)
            if model:
                self._consents.grant(Consent("model", model.ref))

    @property
    def allows_commands(self) -> bool:
        return self._service.allows_commands(self._owner)

    def describe_models(self) -> str:
        names = list_models(self._service.host, self._session.model)
        free = self._service.settings.allow_expensive_models
        rule = "" if free else " (one that costs more than yours needs the user's approval)"
        return f"Models for the subagent tool's optional `model` field{rule}: {names}"

    def _new_role(self, saved: Spec, name: str) -> Role:
        """The role that a child changes to, or `_NO_ROLE` if it keeps the one that it has."""
        role = _NO_ROLE if name.lower() == (saved.agent or "").lower() else self.role(name)
        if "isolation" in role.options and not saved.isolation:
            raise UsageError(
                f"Role {role.name} needs a private copy, and this child has none; start a new one"
            )
        if role.options.get("runner") not in (None, saved.runner):
            raise UsageError(
                f"Role {role.name} has another runner than this child; start a new one"
            )
        return role

    def _with_checks(
        self, spec: Spec, wanted: StartRequest, role: Role, items: list[Item] | None
    ) -> Spec:
        from subagents.run.planning.checks import choose_check, needs_copy_for_checks

        spec = choose_check(spec, wanted.get("check"), items, self._service)
        if "protect" in wanted:
            spec = self._protect(spec, wanted["protect"])
        if needs_copy_for_checks(spec, self._service, self._owner, batch=bool(items)):
            # A copy rules some tools out.
            spec = self._choose_tools(replace(spec, isolation="worktree"), role)
        return spec

    def _protect(self, spec: Spec, globs: Sequence[str]) -> Spec:
        """Protect `globs`, and also those of the child's role, which no caller can lift."""
        from subagents.checks.protecting import clean_globs, require_folders

        role = self._service.roles.get((spec.agent or "").lower(), _NO_ROLE)
        root = self._session.workspace.root
        of_role = clean_globs(role.options.get("protect", ()), root)
        added = [glob for glob in clean_globs(globs, root) if glob not in of_role]
        require_folders([glob for glob in added if glob not in spec.protect], root)
        exceptions = [glob for glob in added if glob.startswith("!")]
        if of_role and exceptions:
            raise UsageError(f"Role {role.name} protects files, so leave out {exceptions[0]}")
        return replace(spec, protect=(*of_role, *added))

    def _add_review(self, plan: Plan, name: str | None) -> None:
        """Choose the model that reviews. With "inherit" it is the child's, or for a runner ours."""
        spec = plan.spec
        if not name:
            return
        if not spec.isolation:
            raise UsageError(
                "review needs a private copy, and this child has none; start a new child"
            )
        model, level = self._named_model(name, _NO_ROLE)
        if name == "inherit" and not spec.runner:
            model = self._models.get(spec.provider, spec.model)
        model = model or self._session.require_model()
        self._models.require_key(model)
        is_named = name != "inherit" and not self._service.settings.allow_expensive_models
        if is_named and self._costs_more(model):
            plan.expensive_models.append(model)
        plan.spec = replace(spec, review=f"{model.ref}:{level}" if level else model.ref)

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
            plan.expensive_models += filter(self._costs_more, named)
        if ("bash" in plan.spec.tools or plan.spec.check) and not settings.allow_unsandboxed:
            plan.unsandboxed = not self._service.host.machine.sandboxed
        return plan

    async def ask_consent(self, plan: Plan, caller: Caller, children: int = 1) -> None:
        for model in plan.expensive_models:
            parent, children = self._session.require_model(), len(plan.items or ()) or children
            message = compare_prices(model, parent, plan.task, children)
            title = f"Let subagents use {model.ref}?"
            await self._consents.ask(Consent("model", model.ref), title, message, caller)
        if plan.unsandboxed:
            await self._ask_unsandboxed()

    async def _ask_unsandboxed(self) -> None:
        await self._consents.ask(
            UNSANDBOXED,
            "Let subagents run commands without a sandbox?",
            "This system has no sandbox, so their commands could write wherever you can.",
        )

    def apply_consent(self, plan: Plan) -> None:
        for model in plan.expensive_models:
            if not self._consents.granted(Consent("model", model.ref)):
                raise UsageError(
                    f"Refused: {model.ref} is more expensive than your model, and the user has not "
                    "approved it. Leave model out, or ask the user to set "
                    "subagents.allowExpensiveModels."
                )
        if plan.unsandboxed and not self._consents.granted(UNSANDBOXED):
            if plan.spec.check:
                raise UsageError(_NO_CHECK.format(self._service.host.machine.no_sandbox))
            kept = tuple(name for name in plan.spec.tools if name != "bash")
            plan.spec = replace(plan.spec, tools=kept)
            self._service.warn_once(
                "Subagents have no bash, since this system has "
                f"{self._service.host.machine.no_sandbox}; "
                "set subagents.allowUnsandboxed to allow it"
            )

    async def require_checks_allowed(self) -> None:
        """For a merge's checks, which run the children's code."""
        service = self._service
        if not service.settings.allow_unsandboxed and not service.host.machine.sandboxed:
            await self._ask_unsandboxed()
            if not self._consents.granted(UNSANDBOXED):
                raise UsageError(_NO_CHECK.format(self._service.host.machine.no_sandbox))

    def role(self, name: str | None) -> Role:
        roles = self._service.roles
        if name and name.lower() not in roles:
            cure = suggest_roles(roles, name)
            raise UsageError(f"Unknown agent {name!r}; leave it out, or {cure}")
        role = roles[name.lower()] if name else _NO_ROLE
        if role.refusal:
            raise UsageError(f"Role {role.name} cannot be used until the user fixes {role.refusal}")
        return role

    def _new_spec(self, spec: Spec, wanted: StartRequest, role: Role) -> Spec:
        """Add the options to a spec that has only its model, and check those of a start."""
        spec = self._with_options(spec, wanted, role)
        if wanted.get("isolation") == "none":
            if spec.merge_check or spec.branch or spec.onto or wanted.get("protect"):
                raise UsageError("A merge check, a branch and protect all need a private copy")
            spec = replace(spec, isolation=None, stays_in_folder=True)
        spec = replace(
            spec,
            name=" ".join((spec.name or "").split())[:_MAX_NAME] or None,
            after=tuple(name.strip() for name in spec.after),
        )
        if spec.merge_check:
            merge_commands(spec.merge_check)
        if spec.onto and spec.branch:
            raise UsageError("Give either branch, for a new one, or onto, for one that exists")
        spec = replace(spec, branch=spec.branch or spec.onto)
        if spec.commit_message and not spec.branch:
            raise UsageError(
                "A commit message needs a branch, since only work on a branch is committed"
            )
        if (spec.merge_check or spec.branch or wanted.get("review")) and not spec.isolation:
            spec = replace(spec, isolation="worktree")
        if spec.isolation:
            self._service.workspaces.check(self._session, spec.isolation)
        if spec.schema:
            from coordinator.schemas.answers import check_schema

            spec = replace(spec, schema=check_schema(spec.schema))
        return spec

    def _with_options(self, spec: Spec, wanted: Mapping[str, Any], role: Role) -> Spec:
        """Apply the role, and copy each option that the spec keeps as it was given."""
        values: dict[str, Any] = {}
        if role.name:  # only another role lifts `readonly`
            values = {"agent": role.name, "instructions": role.body, "readonly": False}
        for name, value in wanted.items():
            if hasattr(spec, name) and name not in _WORKED_OUT:
                values[name] = tuple(value) if isinstance(value, list) else value
        if spec.note and "note" in wanted:
            is_known = f"\n{wanted['note']}\n" in f"\n{spec.note}\n"
            values["note"] = spec.note if is_known else f"{spec.note}\n{wanted['note']}"
        if "tools" in wanted:
            values["asked_tools"] = tuple(wanted["tools"])
        if self._owner.readonly:
            values["readonly"] = True
        if values.get("readonly"):
            values["must_change"] = False
        return replace(spec, **values)

    def _choose_model(
        self, asked: RetryOptions, role: Role, runner: str | None
    ) -> tuple[Model | None, ThinkingLevel | None]:
        """The model and the thinking level. None means that neither caller nor role names one."""
        if runner:
            runners.refuse_what_cannot_apply(runner, asked, role)
            return runners.model_for(runner), None
        model, level = self._named_model(asked.get("model"), role)
        return model, asked.get("thinking") or level or role.options.get("thinking")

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
                cause = error.problem if isinstance(error, UnknownModel) else error
                raise ModelError(f"{cause}. Leave model out. {self.describe_models()}") from None
        of_role = role.options.get("model")
        if of_role and of_role != "inherit":
            try:
                model, level = self._models.resolve(of_role, prefer=prefer)
                self._models.require_key(model)
                return model, level
            except ModelError as error:
                warning = f"Role {role.name} uses the parent's model instead: {error}"
                self._service.warn_once(warning)
        return parent if name or of_role else None, None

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


def _with_role(asked: RetryOptions, role: Role) -> StartRequest:
    """The caller's options, and the role's wherever the caller gives none."""
    given = {name: value for name, value in asked.items() if value}
    return cast(StartRequest, {**role.options, **given})
