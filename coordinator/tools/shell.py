"""One agent's way to run programs: in its sandbox, without the keys, and watched."""

import glob
import os
import shutil
import sys
from collections.abc import Mapping, Sequence

from coordinator.errors import UsageError
from coordinator.tools.context import ToolContext
from coordinator.tools.processes.commands import Processes, ProcessSpec, Sink
from coordinator.tools.processes.enclosure import EnclosureSpec
from coordinator.tools.sandbox import config_changes
from coordinator.tools.sandbox.layers import (
    DEVICES,
    GPUS,
    Layers,
    as_enforced,
    having,
    landlock_lists,
)
from coordinator.tools.sandbox.refusals import IN_COPY, THROWN_AWAY, may_need_to_write

_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true"}
_NETWORK_NOT_BLOCKED = (
    "Read-only agents' commands can use the network, since this system allows neither a network "
    "namespace nor a seccomp filter. They still cannot change your files."
)


class Shell:
    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._processes = Processes(context.shared.guardian, context.view.enclosure)
        self._baseline: config_changes.Snapshot | None = None
        self._unchecked = 0
        """Commands that are running or were cancelled, and so still need the baseline."""
        self._since: int | None = None
        self._watches_history = False
        self._builds = False
        """Whether it has run more than look-ups, and so needs its overlays and its own network."""
        self._layers: Layers = {}
        """The rule under which the latest command started."""

    async def spawn(
        self,
        argv: Sequence[str],
        sinks: Sequence[Sink],
        *,
        stdin: bytes | int = b"",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        cwd: str | None = None,
        wrapped: bool = False,
        lookup: bool = False,
        keeps_network: bool = False,
    ) -> int | None:
        """Run a program without the keys, in this agent's sandbox. See `Processes.run`.

        `wrapped` is for commands that a model wrote, which get the sandbox's PATH and caches.
        `lookup` says that such a command only looks at files.
        """
        context, shared = self._context, self._context.shared
        cwd = cwd or self._context.root
        environment = shared.secrets.environment(shared.env, child=context.is_child)
        environment |= _UNATTENDED | {"PWD": cwd}
        self._builds = self._builds or (wrapped and not lookup)
        offline = self.is_offline and not keeps_network
        layers, mounted = await self._enclose(offline=offline)
        self._layers = layers
        if context.confinement and (sandbox := context.sandbox):
            environment |= dict(context.confinement.env)
            # Without optional locks, `git status` in one child cannot fail `git add` in another.
            environment |= {"TMPDIR": sandbox.temp_for(shared.env), "GIT_OPTIONAL_LOCKS": "0"}
            if wrapped:
                environment |= sandbox.environment(environment, layers, mounted)
            if wrapped and self._builds and context.throwaway:
                environment |= await context.throwaway.environment(environment, layers)
        environment |= env or {}
        program = argv[0] if "/" in argv[0] else shutil.which(argv[0], path=environment.get("PATH"))
        if not program:
            raise UsageError(f"Cannot run {argv[0]}: it is not on the PATH.")
        if not os.path.isdir(context.view.at(cwd)):
            raise UsageError(f"The working folder {cwd} no longer exists.")
        command = ProcessSpec([program, *argv[1:]], cwd, environment)
        command = command._replace(
            in_overlay=bool(context.view.enclosure),
            has_throwaway=bool(having("discard", layers)),
            low_priority=bool(context.confinement and context.confinement.low_priority),
        )
        if context.confinement and shared.sandboxed:
            command = self._confined(command, layers, mounted, offline)
        return await self._processes.run(command, sinks, stdin, timeout)

    @property
    def is_offline(self) -> bool:
        """Whether its commands are kept off the network."""
        confinement = self._context.confinement
        if not (confinement and self._builds and self._context.shared.sandboxed):
            return False
        return confinement.readonly and not confinement.readonly_network

    def hint_on_writes(self, output: str) -> str:
        """What a read-only child should know about the writes of the command that just ended."""
        throwaway = self._context.throwaway if self._builds else None
        if throwaway and throwaway.needs_copy(self._layers) and may_need_to_write(output):
            return IN_COPY
        return THROWN_AWAY if throwaway and throwaway.is_first_write() else ""

    async def _enclose(self, *, offline: bool = False) -> tuple[Layers, bool]:
        """The sandbox's rule as of now, and whether mounts enforce it."""
        context = self._context
        if not (context.confinement and context.sandbox):
            return {}, False
        throwaway = context.throwaway if self._builds else None
        layers = context.sandbox.layers(throwaway.folders if throwaway else ())
        if sys.platform != "linux" or not context.shared.sandboxed:
            return as_enforced(layers, ()), False
        # Only Seatbelt can protect what does not exist yet.
        layers = {path: layers[path] for path in layers if os.path.exists(context.view.at(path))}
        spec = EnclosureSpec(
            layers if context.confinement.namespaces else None,
            throwaway.uppers(layers) if throwaway else {},
            offline,
        )
        # Others go on changing the project beneath a read-only child's overlay.
        enclosure = await self._processes.enclose(spec, fresh=context.confinement.readonly)
        if offline and not enclosure.offline:
            context.shared.warn_once(_NETWORK_NOT_BLOCKED)
        return as_enforced(layers, enclosure.overlaid), enclosure.spec.layers is not None

    async def close(self) -> None:
        await self._processes.close()

    async def end_jobs(self) -> int:
        """End the background jobs, and count them."""
        if count := self._processes.count_background_jobs():
            await self._processes.close()
        return count

    async def watch(self) -> config_changes.Snapshot | None:
        """Note the hooks and configuration before a program runs, so that changes are flagged."""
        confinement = self._context.confinement
        if not confinement or confinement.foreground:  # its workspace asks about such changes
            return None
        if confinement.readonly and self._context.shared.sandboxed:
            return None
        self._builds = True  # now, so that the program can use the enclosure that is made here
        if self._since is None and (sandbox := self._context.sandbox):
            self._watches_history = sandbox.guards_git and not (await self._enclose())[1]
            self._since = self._since or config_changes.file_time(sandbox.temp)
        self._unchecked += 1
        if self._baseline is None:
            self._baseline = self._snapshot()
        return self._baseline

    def flags_after(self, before: config_changes.Snapshot) -> list[str]:
        """What a program that has ended changed, given what `watch` returned for it."""
        flags = self._flags_since(before)
        self._unchecked -= 1
        return flags

    def _snapshot(self) -> config_changes.Snapshot:
        # It looks at a few dozen files, which costs less than the trip to a thread.
        root = self._context.view.at(self._context.root)
        return config_changes.snapshot(root, self._watches_history)

    def _flags_since(self, before: config_changes.Snapshot) -> list[str]:
        busy = self._processes.count_background_jobs()
        after = self._snapshot()
        # A background job may change something between two commands.
        self._baseline = after if busy or self._unchecked > 1 else None
        return config_changes.flags(before, after)

    async def late_flags(self) -> list[str]:
        since, self._since, self._unchecked = self._since, None, 0
        flags = [] if self._baseline is None else self._flags_since(self._baseline)
        if since is not None:
            root = self._context.view.at(self._context.root)
            flags += await self._context.shared.nested_configuration.flags(root, since)
        return flags

    def _confined(
        self, command: ProcessSpec, layers: Layers, mounted: bool, offline: bool
    ) -> ProcessSpec:
        confinement, sandbox = self._context.confinement, self._context.sandbox
        assert confinement
        assert sandbox
        if sys.platform == "darwin":
            from coordinator.tools.sandbox import seatbelt

            # Each command is a sandbox of its own there, so a scope would also keep a child from
            # ending the server that it started before.
            scope = confinement.readonly
            argv = seatbelt.command(command.argv, layers, scope_signals=scope, offline=offline)
            return command._replace(argv=argv)
        writable, readable = landlock_lists(layers, mounted, sandbox.spared)
        if confinement.foreground:
            writable += [path for pattern in GPUS for path in glob.glob(pattern)]
        return command._replace(writable=[*writable, *DEVICES], readable=readable)
