"""A child at work: its slot and its session for one run, up to its answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from coordinator import (
    AgentSession,
    Budget,
    Entry,
    Event,
    Outcome,
    Transcript,
    UsageError,
    custom_message,
)
from coordinator.session.activity import activity_of
from coordinator.session.loop import Limit
from coordinator.transcript.codec import dumps
from coordinator.transcript.usage import usage_of
from subagents.run import prompts
from subagents.run.child.limits import LimitWatcher, OutageWatcher
from subagents.run.child.mailbox import MAILBOX, Mailbox, child_tools, gave_up
from subagents.run.planning.toolset import permitted
from subagents.run.runners.choosing import model_for
from subagents.run.service import Owner, Service
from subagents.state.children import Child, Delay, Evidence, RunResult, Subagent
from subagents.state.entries import (
    GIVE_UP,
    INVALID,
    NOTHING_TO_CHANGE,
    entries_of_run,
    notes_read_in,
    open_question,
)
from subagents.state.roster import Roster

if TYPE_CHECKING:
    from subagents.run.runners.runner import Runner

AGENT = "subagents.agent"
_ALWAYS = ("report_progress", GIVE_UP)


class ChildAgent:
    def __init__(self, service: Service, owner: Owner, roster: Roster, child: Child) -> None:
        self.child = child
        self.session: AgentSession | None = None
        self.mailbox = Mailbox(child, roster, self._idle)
        self.outages: OutageWatcher | None = None
        self._service = service
        self._owner = owner
        self._roster = roster
        self._run = child.run
        self._locate = partial(roster.set_location, child)
        self._runner: Runner | None = None
        self._has_slot = self._has_runner_slot = False
        self._ran_commands = False
        self._jobs_ended = 0

    async def take_slot(self) -> None:
        if self.child.spec.runner and not self._has_runner_slot:
            await self._service.runner_slots.acquire()  # first, or its wait would take a slot
            self._has_runner_slot = True
        if not self._has_slot:
            await self._service.slots.acquire()
            self._has_slot = True
            await self._service.host.providers.drain.admit()
            self._roster.set_running(self._run)

    def release_slot(self) -> None:
        """While it only waits for others, so that waiting can never block the queue."""
        if self._has_runner_slot:
            self._has_runner_slot = False
            self._service.runner_slots.release()
        if self._has_slot:
            self._has_slot = False
            self._service.slots.release()
            if self.session:
                self.session.account.set_working(False)

    async def work(
        self, transcript: Transcript, budget: Budget, after: list[Subagent]
    ) -> RunResult:
        """Continue the conversation in `transcript` to the run's end."""
        run = self._run
        entries = entries_of_run(transcript, run.number)
        self._limits = LimitWatcher(run.limits, self._service.settings.max_turns, entries)
        self._service.host.providers.drain.timeouts.add(self._limits.clock)
        question = open_question(entries)
        self._roster.drop_notes(self.child, {n["id"] for n in notes_read_in(transcript.entries)})
        transcript.listeners.append(self._on_entry)
        session = self.session = await self._open(transcript, budget, after)
        session.state[AGENT], session.state[MAILBOX] = self, self.mailbox
        session.in_place = self._works_in_place()
        if self.child.spec.runner:
            from subagents.run.runners.runner import Runner

            told = self._instructions(prompts.RUNNER, session.workspace.root)
            self._runner = Runner(self._service, self._owner, self.child.spec, session, told)
        session.subscribe(self._on_event, deltas=False)
        if run.batch_run:
            self.outages = OutageWatcher(session, self._limits.clock)
        if failure := self._given_up(session):  # a crash came before its report
            return failure
        if self.child.spec.fix:
            from subagents.run.child.fixing import FixingChild

            fixing = FixingChild(self._service, self._owner.session, self.child)
            if nothing_left := await fixing.begin(session):
                return nothing_left
        if question:
            await self.mailbox.ask(question)
        # A run that a crash cut off after its answer keeps that answer; its messages start another.
        if session.history.conversation.awaits_reply or not run.task:
            self.mailbox.deliver_notes(session)
        with self._limits.clock.scope:
            return await self._checked_answer(session)
        await self._end_jobs(session)
        return RunResult(
            "limited", error=f"Stopped: {self._limits.timed_out}.", reason="time_limit"
        )

    async def before_turn(self, session: AgentSession) -> None:
        await self.take_slot()
        self.mailbox.deliver_notes(session)
        self._limits.before_turn(session)

    async def close(self) -> Evidence:
        """Returns what its workspace shows."""
        session, self.session = self.session, None
        try:
            if session is None:
                return {}
            await self._service.host.close_session(session)
            session.transcript.listeners.remove(self._on_entry)
            evidence = await self._service.workspaces.after_run(
                self._owner.session, self.child, session.workspace, self._locate
            )
            if self._runner:
                evidence["flags"] = [*evidence.get("flags", ()), *self._runner.flags]
            for flag in evidence.get("flags", ()):
                self._warn(flag)
            if self._jobs_ended:
                evidence["backgroundJobs"] = self._jobs_ended
            return evidence
        finally:
            self.release_slot()

    @contextmanager
    def _idle(self) -> Iterator[None]:
        """Waiting for an answer takes no slot, no share of the budget and none of its time."""
        self.release_slot()
        if self.session:
            self.session.account.stand_aside()
        with self._limits.clock.paused(), self._service.host.providers.drain.idle():
            yield

    async def _open(
        self, transcript: Transcript, budget: Budget, after: list[Subagent]
    ) -> AgentSession:
        service, owner, child, spec = self._service, self._owner, self.child, self.child.spec
        host = service.host
        runner = spec.runner
        model = model_for(runner) if runner else host.models.get(*child.model.split("/", 1))
        await host.tools_ready(owner.session)
        pool = service.tools_for_children(owner) | child_tools()
        pool = {name: tool for name, tool in pool.items() if permitted(tool, spec, owner)}
        names = [*spec.tools, *_ALWAYS]
        if spec.must_change:
            names.append(NOTHING_TO_CHANGE)
        if owner.spec and owner.spec.isolation == "cluster":
            raise UsageError("A subagent on a cluster cannot have subagents; do the work yourself")
        workspace = await service.workspaces.open(
            owner.session, child, after, transcript, budget, self._locate
        )
        try:
            return await host.open_child(
                owner.session,
                transcript,
                model=model,
                thinking=model.clamp_thinking(child.thinking),
                tools=[pool[name] for name in names if name in pool],
                workspace=workspace,
                budget=budget,
                label=child.label,
                instructions=self._instructions(prompts.CHILD, workspace.root),
            )
        except BaseException:
            await workspace.close()
            raise

    def _instructions(self, lead: str, root: str) -> list[str]:
        spec = self.child.spec
        where = prompts.surroundings(spec, root, self._service.settings.writable)
        readonly = prompts.READONLY if spec.readonly else ""
        return [lead, where, readonly, spec.instructions or ""]

    def _works_in_place(self) -> bool:
        spec = self.child.spec
        confined = spec.readonly and self._service.host.machine.sandboxed
        return self._owner.session.in_place and not spec.isolation and not confined

    async def _checked_answer(self, session: AgentSession) -> RunResult:
        spec = self.child.spec
        if spec.check and not (spec.isolation or spec.readonly or spec.no_hold):
            from subagents.run.child.inspecting import note_shared_start

            with self._limits.clock.paused():
                await note_shared_start(self._service, self._owner, session)
        while True:
            result = await self._answer(session)
            await self._end_jobs(session)
            if result.status != "done" or not (self.child.checked or spec.isolation):
                return result
            from subagents.run.child.checker import Checker

            await self._service.host.providers.drain.admit()
            checker = Checker(self._service, self._owner, self._roster, self.child, session)
            with self._limits.clock.paused():
                verdict = await checker.judge(result)
            if verdict:
                return verdict

    async def _end_jobs(self, session: AgentSession) -> None:
        if self._ran_commands:
            with self._limits.clock.paused(), self._service.host.providers.drain.busy():
                self._jobs_ended += await session.workspace.end_background_jobs()

    def _given_up(self, session: AgentSession) -> RunResult | None:
        reason = gave_up(entries_of_run(session.transcript, self._run.number))
        if not reason:
            return None
        return RunResult("failed", error=f"It gave up: {reason}", reason="gave_up")

    async def _answer(self, session: AgentSession) -> RunResult:
        schema = self.child.spec.schema
        while True:
            outcome = await (self._runner or session).run()
            result = self._given_up(session) or self._result_of(outcome)
            if schema is None or result.status != "done":
                return result
            from coordinator.schemas import answers

            try:
                with self._limits.clock.paused():  # other reports may be ahead of it
                    value = await self._service.report_parser.parse(result.text, schema)
                return RunResult("done", dumps(value).decode(), value=value)
            except ValueError as error:
                problem = f"The report does not match the schema: {error}."
            entries = entries_of_run(session.transcript, self._run.number)
            if sum(entry.get("customType") == INVALID for entry in entries) >= answers.RETRIES:
                return RunResult("failed", result.text, problem, reason="invalid_report")
            session.add_message(custom_message(INVALID, f"{problem} Reply with only the JSON."))

    def _result_of(self, outcome: Outcome) -> RunResult:
        if outcome.status in ("failed", "aborted"):
            return RunResult("failed", error=outcome.error, reason="agent_error")
        limit = Limit(outcome.limit, outcome.error) if outcome.limit else self._limits.earlier_limit
        if limit:
            return RunResult("limited", outcome.text, f"Stopped: {limit.text}.", reason=limit.kind)
        if not outcome.text.strip():
            cause = "The child ended with no text: it gave no final answer."
            return RunResult("failed", "", cause, reason="no_answer")
        return RunResult("done", outcome.text)

    def _warn(self, flag: str) -> None:
        self._service.warn_once(f"Subagent {self.child.label}: {flag}")

    def _on_entry(self, entry: Entry) -> None:
        if usage := usage_of(entry):
            self._roster.charge(self.child, usage)

    def _on_event(self, event: Event) -> None:
        self._limits.on_event(event)
        open_calls = self.session.history.conversation.open_calls if self.session else None
        if event["type"] == "tool_execution_end":
            self._ran_commands |= event["toolName"] == "bash"
            details = event["result"].get("details", {})
            for flag in details.get("flags", ()):
                self._warn(flag)
            if refused := details.get("refused"):
                self._service.warn_once(refused)
        if event["type"] == "turn_start" and self._run.activity:
            pass  # a bare "thinking" says less than the call or the progress note before it
        elif activity := activity_of(event, open_calls):
            self._roster.set_activity(self._run, activity, _delay_of(event))


def _delay_of(event: Event) -> Delay | None:
    if event["type"] == "rate_limit_wait" and event["waiting"]:
        return "outage" if "errorMessage" in event else "rate_limit"
    return "retry" if event["type"] == "auto_retry_start" else None
