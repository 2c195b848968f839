"""How `write` and `edit` change a file: checked, one call at a time, and all or nothing."""

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import anyio

from coordinator.errors import UsageError
from coordinator.files import atomic_write, content_stamp_of
from coordinator.redaction import MARK, Secrets
from coordinator.tools.context import ToolContext
from coordinator.tools.output import decode
from coordinator.tools.processes.views import View
from coordinator.tools.read import open_regular
from coordinator.tools.sandbox import config_changes
from coordinator.tools.sandbox.layers import within
from coordinator.tools.versions import SeenVersions, version
from coordinator.tools.workspace import ToolResult

MAX_FILE = 64 << 20
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


async def change_file(
    context: ToolContext,
    versions: SeenVersions,
    path: str,
    change: Callable[[str, bytes], tuple[bytes, ToolResult]],
    create: bool,
) -> ToolResult:
    """`change` gets the file's name for results and its content, and runs in a thread."""
    if os.path.basename(path) in ("", ".", ".."):
        raise UsageError(f"{path!r} does not name a file.")
    real = context.view.resolve(context.locate(path))
    if context.sandbox:
        context.sandbox.check(path, real)
    name, secrets = decode(os.fsencode(context.name(real))), context.shared.secrets

    def perform() -> ToolResult:
        base = os.path.basename(real)
        with (
            open_folder(context.view, os.path.dirname(real), create) as folder,
            ExitStack() as stack,
        ):
            old, existing, found = b"", None, _stamp(folder, base)
            try:
                existing, info = open_regular(base, name, folder)
            except FileNotFoundError:
                if not create:
                    raise
            else:
                file = stack.enter_context(open(existing, "rb"))
                if info.st_size > MAX_FILE:
                    raise UsageError(f"{name} is over {MAX_FILE >> 20} MB; change it with bash.")
                if not os.access(base, os.W_OK, dir_fd=folder):
                    raise PermissionError(errno.EACCES, "The file is read-only")
                old = file.read()
                versions.check(real, version(info, old), name)
                if create and old:
                    versions.require_read(real, name)
            new, result = change(name, old)
            _keep_secrets(secrets, name, old, new, whole=create)
            written = version(_replace(folder, base, new, existing, found), new)
            versions.wrote(real, written, whole=create)
        if context.sandbox:
            root = context.view.resolve(context.root)
            if within(real, root) and config_changes.configuration_among([name], root, root):
                verb = "added" if found is None else "changed"
                result["details"]["flags"] = [f"{name} was {verb}"]
        return result

    async with context.shared.files.lock(real):
        versions.resolve(context.view.resolve)
        return await anyio.to_thread.run_sync(perform)


def _keep_secrets(secrets: Secrets, name: str, old: bytes, new: bytes, *, whole: bool) -> None:
    """Refuse to lose a secret that the model cannot see, whatever would take its place."""
    mark = MARK.encode()
    if new.count(mark) > old.count(mark) and secrets.any_hidden():
        raise UsageError(
            f"Nothing was written: {MARK} stands for a key that you cannot see, and would take "
            "its place. Use edit on the text around it."
        )
    # An edit names the text that it replaces, so the model knows any secret that it removes.
    hidden = secrets.hidden_in(decode(old)) if whole else set()
    if hidden and not hidden <= secrets.hidden_in(decode(new)):
        raise UsageError(
            f"Nothing was written: {name} holds a secret that you cannot see, and it would be "
            "lost. Use edit on the text around it. If the user wants it removed or replaced, use "
            "a command such as sed."
        )


@contextmanager
def open_folder(view: View, real: str, create: bool) -> Iterator[int]:
    """Follows no link, so a command cannot swap one in between the check and the write."""
    folder = view.open_root(_FOLDER)
    try:
        for part in filter(None, real.split("/")):
            try:
                inner = os.open(part, _FOLDER, dir_fd=folder)
            except FileNotFoundError:
                if not create:
                    raise
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
                inner = os.open(part, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def _stamp(folder: int, name: str) -> int | None:
    with suppress(FileNotFoundError):
        return content_stamp_of(os.lstat(name, dir_fd=folder))
    return None


def _replace(
    folder: int, name: str, data: bytes, existing: int | None, found: int | None
) -> os.stat_result:
    def check_unchanged() -> None:
        # The sync takes long enough for an editor, a command or a merge to come between.
        if _stamp(folder, name) != found:
            raise UsageError(f"{name} was changed just now. Read it again, then redo your change.")

    mode = 0o666 if existing is None else 0o600
    with atomic_write(name, mode, dir_fd=folder, before_replace=check_unchanged) as file:
        file.write(data)
        file.flush()
        if existing is not None:
            _copy_metadata(existing, file.fileno())
        return os.fstat(file.fileno())


def _copy_metadata(source: int, target: int) -> None:
    info = os.fstat(source)
    for owner in (-1, info.st_uid):  # a user may keep the group, only root the owner
        with suppress(OSError):
            os.fchown(target, owner, info.st_gid)
    with suppress(PermissionError):  # FAT has no modes
        os.fchmod(target, stat.S_IMODE(info.st_mode))
    if sys.platform == "linux":
        with suppress(OSError):
            for attribute in os.listxattr(source):
                os.setxattr(target, attribute, os.getxattr(source, attribute))
