"""`AGENTS.md` and `CLAUDE.md`: those above the working folder, and those that work comes upon."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from coordinator.generated import NODE_MODULES
from coordinator.resources.configuration import Configuration
from coordinator.resources.folders import repository_root
from coordinator.resources.imports import ImportExpander
from coordinator.session.agent import AgentSession
from coordinator.tools.sandbox.credentials import CredentialFiles
from coordinator.transcript.context import build_context
from coordinator.transcript.messages import Message, custom_message, is_fragment, tool_calls

CONTEXT = "coordinator.context"
NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")
_CHANGE_FOLDER = re.compile(r"""(?:^|[;&(\n])\s*cd\s+(?:"([^"]+)"|'([^']+)'|([^\s;&|)]+))""")


def context_files(cwd: Path, config: Configuration) -> dict[Path, str]:
    """Each folder's file with its imports, from the general to the near."""
    texts: dict[Path, str] = {}
    seen: set[Path] = set()
    for folder in dict.fromkeys([config.home, *reversed(cwd.parents), cwd]):
        if path := next((p for p in files_in(folder) if _may_read(p, cwd, config)), None):
            inside = partial(_is_inside, repository_root(folder) or folder, config)
            may_import = (lambda _: True) if folder == config.home else inside
            expander = ImportExpander(config.options.user_home, may_import, config.warn, seen)
            texts.update(expander.read(path))
    return texts


def sections(texts: dict[Path, str]) -> list[str]:
    return [
        f'<instructions from="{path}">\n{text}\n</instructions>' for path, text in texts.items()
    ]


def show_nested(
    session: AgentSession,
    in_prompt: dict[Path, str],
    config: Configuration,
    redact: Callable[[str], str],
    warn_once: Callable[[str], None],
) -> None:
    """Add the files of the subfolders that its last calls worked in, unless it has them.

    They come as a message, so the cached prompt stays. Which it has is read from its conversation,
    so they come again after a compaction, and not after a restart.
    """
    messages, root = session.history.conversation.messages, session.top.workspace.root
    folders = dict.fromkeys(_worked_in(messages, session.workspace.root))
    # This runs before each request, and most end here.
    if not (existing := [name for name in folders if os.path.isdir(os.path.join(root, name))]):
        return
    top = Path(root)
    inside = partial(_is_inside, repository_root(top) or top, config)
    found = []
    for folder in existing:
        if path := next(files_in(top / folder), None):
            if inside(Path(os.path.realpath(path))):
                found.append(path)
            else:
                warn_once(f"Skipped {path}: it links outside the project's files")
    if not found:
        return
    kept = (message for _, message in build_context(session.transcript.branch))
    shown = [m["details"] for m in kept if m["role"] == "custom" and m["customType"] == CONTEXT]
    paths = [*in_prompt, *(path for details in shown for path in details["paths"])]
    seen = {Path(os.path.realpath(path)) for path in paths}
    for path in found:
        expander = ImportExpander(config.options.user_home, inside, warn_once, seen)
        if texts := dict(expander.read(path)):
            # An isolated child that was given the user's own paths would go on to use them.
            named = {Path(os.path.relpath(file, top)): text for file, text in texts.items()}
            lead = f"The project's instructions for work in {path.parent.relative_to(top)}/:"
            text = redact("\n\n".join([lead, *sections(named)]))
            message = custom_message(CONTEXT, text, {"paths": list(map(str, texts))})
            session.add_message(message | {"display": False})


def _worked_in(messages: Sequence[Message], root: str) -> Iterator[str]:
    """The folders below `root` on the way to each path that the last reply's calls name."""
    reply = next((m for m in reversed(messages) if m["role"] == "assistant"), None)
    start = os.path.join(os.path.normpath(root), "")
    for call in tool_calls(reply) if reply and not is_fragment(reply) else ():
        path, command = call["arguments"].get("path"), call["arguments"].get("command")
        named = [path] if isinstance(path, str) else []
        if isinstance(command, str):
            named += map("".join, _CHANGE_FOLDER.findall(command))
        for name in named:
            full = os.path.normpath(os.path.join(root, name[:4096]))
            if full.startswith(start) and NODE_MODULES not in full.split("/"):
                parts = full[len(start) :].split("/")
                yield from ("/".join(parts[: n + 1]) for n, part in enumerate(parts) if part)


def files_in(folder: Path) -> Iterator[Path]:
    return (folder / name for name in NAMES if os.path.isfile(folder / name))


def _is_inside(root: Path, config: Configuration, real: Path) -> bool:
    """Whether a context file, which needs no trust, may bring in this file."""
    root = root.resolve()
    if not real.is_relative_to(root) or ".git" in real.relative_to(root).parts:
        return False
    options = config.options
    if options.user_home.is_relative_to(root) and real.suffix.lower() != ".md":
        return False
    # A child can write a context file, and this process reads it outside the sandbox.
    credentials = CredentialFiles(options.env, str(options.user_home), str(config.home)).now()
    return not any(map(real.is_relative_to, credentials))


def _may_read(path: Path, cwd: Path, config: Configuration) -> bool:
    """Context files need no trust, so a stranger's link must not bring in the user's own files."""
    folder = path.parent
    if not path.is_symlink() or folder == config.home or folder in config.trusted_folders:
        return True
    root = repository_root(folder)
    if config.options.user_home.is_relative_to(folder) or (not root and repository_root(cwd)):
        return True  # above the project, where only the user puts files
    if root is None or config.options.user_home.is_relative_to(root):
        root = folder
    target, root = path.resolve(), root.resolve()
    if target.is_relative_to(root) and ".git" not in target.relative_to(root).parts:
        return True
    config.warn(
        f"Skipped {path}: it links to {target}, outside the project's files; pass --approve"
    )
    return False
