"""Opens and closes a host's sessions."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import anyio

from coordinator.errors import (
    StorageError,
)
from coordinator.extensions.runner import HookRunner
from coordinator.providers.model import Model
from coordinator.redaction import FoundSecrets
from coordinator.resources.configuration import Configuration
from coordinator.resources.consent import SandboxConsent
from coordinator.resources.folders import repository_root
from coordinator.resources.loader import ResourceLoader
from coordinator.resources.selection import choose_for_session
from coordinator.resources.system_prompt import surroundings
from coordinator.session.agent import AgentSession
from coordinator.session.leaving import save_queues, tell_of_ended_jobs
from coordinator.session.metering import CAP, count_lost_request, saved_cap
from coordinator.session.services import Services
from coordinator.tools.foreground import ForegroundWorkspace
from coordinator.tools.leftovers import clear_leftovers
from coordinator.tools.machine import Machine
from coordinator.transcript.directory import keep_name_findable
from coordinator.transcript.store import Transcript

CLOSE_SECONDS = 30


class SessionLifecycle:
    def __init__(
        self,
        config: Configuration,
        services: Services,
        hooks: HookRunner,
        resources: ResourceLoader,
        machine: Machine,
        found_secrets: FoundSecrets,
        sessions: list[AgentSession],
    ) -> None:
        """It keeps the open sessions that have no owner in `sessions`."""
        self._config = config
        self._settings = config.settings
        self._services = services
        self._hooks = hooks
        self._resources = resources
        self._machine = machine
        self._found_secrets = found_secrets
        self._sessions = sessions

    async def open(self, transcript: Transcript, model: Model | None, wakes: bool) -> AgentSession:
        """The session takes over the transcript, which is closed if that fails."""
        config, services, options = self._config, self._services, self._config.options
        try:
            if transcript.damage:
                config.warn(transcript.damage)
            cwd = self._folder_for(transcript)
            await self._resources.load()
            if not self._sessions and clear_leftovers():
                await services.checkpoints.prune(str(cwd), None, dry_run=False)
            await services.checkpoints.finish_cut_off_write(cwd)
            catalog = services.providers.catalog
            choice = choose_for_session(
                catalog, options, self._settings, config.settings_files, transcript, model
            )
            if not wakes:  # one that waits for its user waits for servers at its first request
                await self._resources.servers_ready()
            tools = self._resources.tools(options.tools)
            consent = SandboxConsent(config.home, cwd, config.ui)
            workspace = ForegroundWorkspace(
                self._machine, cwd, transcript.folder / "scratch", consent, sandbox=config.sandbox
            )
            session = AgentSession(
                services, self._hooks, transcript, choice, tools, workspace, wakes=wakes
            )
            session.budget.cap = saved_cap(transcript)
            if options.max_cost not in (None, session.budget.cap):
                session.budget.cap = options.max_cost
                transcript.append_custom(CAP, {"usd": options.max_cost}, lazy=True)
            await self.start(session, cwd, [surroundings(cwd)])
        except BaseException:
            transcript.close()
            raise
        self._sessions.append(session)
        return session

    def _folder_for(self, transcript: Transcript) -> Path:
        """The one that it was saved in, if that is still there."""
        here = self._config.cwd
        cwd = Path(transcript.header.get("cwd") or here)
        if cwd == here or not cwd.is_dir():
            return here
        self._config.ui().notify(f"This session works in {cwd}")
        self._found_secrets.add_project(cwd, repository_root(cwd))
        return cwd

    async def start(self, session: AgentSession, cwd: Path, instructions: Sequence[str]) -> None:
        count_lost_request(session.transcript)
        await self._resources.start(session, cwd, instructions)
        session.recover()

    async def close(self, session: AgentSession) -> None:
        if session.closed:
            return
        session.activity.closed = True
        self._resources.forget(session)
        try:
            with anyio.move_on_after(CLOSE_SECONDS, shield=True):
                await self._shut_down(session)
        finally:
            await self._release(session)

    async def close_all(self) -> None:
        """The newest first. Each is closed, whatever becomes of the others."""
        async with AsyncExitStack() as closing:
            for session in self._sessions:
                closing.push_async_callback(self.close, session)

    async def _shut_down(self, session: AgentSession) -> None:
        drain = self._services.providers.drain
        with suppress(StorageError):  # the transcript has reported it
            save_queues(session, drain.reason)
        await session.abort(leaving=True)
        await session.requester.rest()
        await self._hooks.run(lambda api: api.on_session_shutdown, session)
        if drain.reason:
            with suppress(StorageError):
                await tell_of_ended_jobs(session)

    async def _release(self, session: AgentSession) -> None:
        session.account.close()
        await session.workspace.close()
        if session.owner is None:
            self._sessions.remove(session)
            try:
                keep_name_findable(session.transcript)
                await session.sync()
            except StorageError as error:
                self._config.warn(str(error))
            finally:
                session.transcript.close()
