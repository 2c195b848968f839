"""What `coordinator --doctor` says of subagents."""

import sys
import tempfile
from pathlib import Path

from coordinator import Host, UsageError
from coordinator.files import make_private_folder
from coordinator.tools.workspace import Confinement
from subagents.run.planning.toolset import missing_tools
from subagents.run.roles import load_roles, usable
from subagents.run.service import Service


async def describe_setup(service: Service) -> dict[str, list[str]]:
    tools, roles = service.host.tools(), []
    for role in usable(load_roles(service.host, name_replaced=True)).values():
        roles.append(f"{role.name}: {role.path}")
        # No server is started, so nothing is known of their tools.
        missing = [name for name in missing_tools(role, tools) if not name.startswith("mcp__")]
        if left_out := [*role.left_out, *(f"{name} (no such built-in tool)" for name in missing)]:
            service.host.warn(f"Role {role.name} cannot use {'; '.join(left_out)}")
    return {
        "Roles": roles,
        "Sandbox": [await _sandbox(service)],
        "Private copies": [await _copies(service)],
    }


async def _sandbox(service: Service) -> str:
    machine, settings = service.host.machine, service.settings
    if not machine.sandboxed:
        how = "without asking" if settings.allow_unsandboxed else "only if you agree"
        return f"none on this system, so children get bash {how}"
    if sys.platform == "darwin":
        return "Seatbelt"
    if settings.namespaces and await _gets_namespace(service.host):
        return "Landlock, in a mount namespace"
    why = "this system allows none" if settings.namespaces else "subagents.namespaces is false"
    return f"Landlock and wrappers, with no namespace: {why}"


async def _gets_namespace(host: Host) -> bool:
    """Whether commands get their own namespace here. The only way to know is to run one."""
    with tempfile.TemporaryDirectory(prefix="coordinator-") as folder:
        workspace = host.machine.workspace(Path(folder), Path(folder, "scratch"), Confinement())
        try:
            await workspace.run(["/bin/sh", "-c", ":"])
        finally:
            await workspace.close()
    return host.machine.guardian.has_namespaces


async def _copies(service: Service) -> str:
    from subagents.copies.overlay.mounts import best_way
    from subagents.isolation.projects import Projects
    from subagents.merging.repository import top_of
    from subagents.merging.storage import CopyStorage

    host, settings = service.host, service.settings
    try:
        Projects(host, settings).check(str(host.cwd), "worktree")
    except UsageError as error:
        return f"none here: {error}"
    make_private_folder(host.home)  # the trial must be on the file system that copies would be on
    with tempfile.TemporaryDirectory(dir=host.home) as folder:
        storage = CopyStorage(host.machine, Path(folder))
        way = best_way(host.machine, storage.store, storage.pool_folder, 0, storage.adopt)
        try:
            top, home = top_of(host.cwd), [host.options.user_home]
            subfolder = str(host.cwd.relative_to(top))
            if settings.namespaces and await way.can_cover(top, home, subfolder):
                return "overlays at the project's own path"
        finally:
            await way.close()
    return f"real copies, reused from child to child; up to {settings.max_active} are kept"
