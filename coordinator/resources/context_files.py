"""`AGENTS.md`, `CLAUDE.md` and rules: those for the working folder, and those that work reaches."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from coordinator.errors import ConfigError
from coordinator.resources.configuration import Configuration
from coordinator.resources.folders import repository_root
from coordinator.resources.imports import ImportExpander
from coordinator.resources.named_paths import named_paths
from coordinator.resources.rules import InstructionFile, read_rule, rule_paths
from coordinator.session.agent import AgentSession
from coordinator.tools.sandbox.credentials import CredentialFiles
from coordinator.tools.sandbox.denied import DeniedPaths
from coordinator.transcript.context import build_context
from coordinator.transcript.messages import custom_message
from coordinator.vcs.repository import common_folder

CONTEXT = "coordinator.context"
_OVERRIDE = "AGENTS.override.md"
_OVERRIDDEN = ("AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")
_ALSO_READ = (".claude/CLAUDE.md", "CLAUDE.local.md")


@dataclass(frozen=True, slots=True)
class Instructions:
    texts: dict[Path, str] = field(default_factory=dict)
    """For the system prompt, from the general to the near."""
    path_rules: list[InstructionFile] = field(default_factory=list)
    """Each waits until work reaches a path that it is for."""


def read_instructions(cwd: Path, config: Configuration) -> Instructions:
    """The files of the home, and of each folder from `/` down to `cwd`, with their imports."""
    found, seen = Instructions(), set[Path]()
    for folder in dict.fromkeys([config.home, *reversed(cwd.parents), cwd]):
        inside = partial(_is_inside, repository_root(folder) or folder, config)
        may_import = (lambda _: True) if folder == config.home else inside
        denied = DeniedPaths() if folder == config.home else config.denied
        may_read = partial(_may_read, folder, cwd, config)
        for file in _files_in(folder, may_read, config.warn):
            if _is_users_own_for_other_agent(file, config) or _is_replaced_in_worktree(file, cwd):
                continue
            if file.only_for:
                found.path_rules.append(file)
            else:
                expander = ImportExpander(
                    config.options.user_home, may_import, denied, config.warn, seen
                )
                found.texts.update(expander.read(file.path, file.text))
    return found


def sections(texts: dict[Path, str]) -> list[str]:
    """A text that several files hold, as when `CLAUDE.md` is a copy of `AGENTS.md`, comes once."""
    first_paths: dict[str, Path] = {}
    for path, text in texts.items():
        first_paths.setdefault(text, path)
    return [
        f'<instructions from="{path}">\n{text}\n</instructions>'
        for text, path in first_paths.items()
    ]


def show_nested(
    session: AgentSession,
    at_start: Instructions,
    config: Configuration,
    redact: Callable[[str], str],
    warn_once: Callable[[str], None],
) -> None:
    """Give the session the files for the paths that its last calls named, unless it has them.

    They come as a message, so the cached prompt stays. Which it has is read from its conversation,
    so they come again after a compaction, and not after a restart.
    """
    names = named_paths(session.history.conversation.messages, session.workspace.root)
    root = session.top.workspace.root
    folders = _folders_on_the_way(root, names)
    # This runs before each request, and most end here.
    if not folders and not (names and at_start.path_rules):
        return
    top = Path(root)

    def inside(real: Path) -> bool:  # seldom called, so the repository is not looked up beforehand
        return _is_inside(repository_root(top) or top, config, real)

    def may_read(path: Path) -> bool:
        allowed = inside(Path(os.path.realpath(path)))
        if not allowed:
            warn_once(f"Skipped {path}: it links outside the project's files")
        return allowed

    nested = [file for folder in folders for file in _files_in(top / folder, may_read, warn_once)]
    paths = [top / name for name in names]
    due = [file for file in (*at_start.path_rules, *nested) if file.applies_to(paths)]
    if not due:
        return
    known = [*at_start.texts, *_already_sent(session)]
    seen = {Path(os.path.realpath(path)) for path in known}
    texts: dict[Path, str] = {}
    scopes = []
    for file in due:
        expander = ImportExpander(config.options.user_home, inside, config.denied, warn_once, seen)
        unseen = dict(expander.read(file.path, file.text))
        if unseen:
            texts.update(unseen)
            scopes.append(_scope_of(file, top))
    if texts:
        # An isolated child that was given the user's own paths would go on to use them.
        named = {Path(os.path.relpath(path, top)): text for path, text in texts.items()}
        lead = "\n".join(["The project's instructions for where you are working:", *scopes])
        text = redact("\n\n".join([lead, *sections(named)]))
        message = custom_message(CONTEXT, text, {"paths": list(map(str, texts))})
        session.add_message(message | {"display": False})


def _already_sent(session: AgentSession) -> Iterator[Path]:
    for _, message in build_context(session.transcript.branch):
        if message["role"] == "custom" and message["customType"] == CONTEXT:
            yield from map(Path, message["details"]["paths"])


def _scope_of(file: InstructionFile, top: Path) -> str:
    what = ", ".join(file.only_for.patterns) if file.only_for else "work"
    return f"- {os.path.relpath(file.path, top)}: {what} in {os.path.relpath(file.folder, top)}/"


def _folders_on_the_way(root: str, names: Sequence[str]) -> list[str]:
    """The folders that exist among these paths and their parents, each after its parent."""
    folders: dict[str, None] = {}
    for name in names:
        folder = ""
        for part in name.split("/"):
            folder = os.path.join(folder, part)
            if not folder or not os.path.isdir(os.path.join(root, folder)):
                break
            folders[folder] = None
    return list(folders)


def _files_in(
    folder: Path, may_read: Callable[[Path], bool], warn: Callable[[str], None]
) -> Iterator[InstructionFile]:
    def present(*names: str) -> list[Path]:
        paths = (folder / name for name in names if os.path.isfile(f"{folder}/{name}"))
        return [path for path in paths if may_read(path)]

    main = present(_OVERRIDE) or present(*_OVERRIDDEN)
    for path in [*main, *present(*_ALSO_READ)]:
        yield InstructionFile(path, folder)
    for path in rule_paths(folder, may_read):
        try:
            rule = read_rule(path, folder)
        except ConfigError as error:
            warn(f"Skipped {error}")
            continue
        if rule:
            yield rule


def _is_users_own_for_other_agent(file: InstructionFile, config: Configuration) -> bool:
    """`~/.claude` and `~/.cursor` are not a project's, even where the project lies below `~`."""
    return file.folder == config.options.user_home and file.path.parent != file.folder


def _is_replaced_in_worktree(file: InstructionFile, cwd: Path) -> bool:
    """Whether `cwd` is in a git worktree inside the file's checkout, and has its own version."""
    top = repository_root(cwd)
    if top is None or top == file.folder:
        return False
    main_checkout = Path(os.path.realpath(common_folder(top))).parent
    if main_checkout != file.folder.resolve():
        return False
    return os.path.exists(top / file.path.relative_to(file.folder))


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


def _may_read(folder: Path, cwd: Path, config: Configuration, path: Path) -> bool:
    """Context files need no trust, so a stranger's link must not bring in the user's own files."""
    target = Path(os.path.realpath(path))
    is_linked = target != folder.resolve() / path.relative_to(folder)
    if not is_linked or folder == config.home or folder in config.trusted_folders:
        return True
    root = repository_root(folder)
    if config.options.user_home.is_relative_to(folder) or (not root and repository_root(cwd)):
        return True  # above the project, where only the user puts files
    if root is None or config.options.user_home.is_relative_to(root):
        root = folder
    root = root.resolve()
    if target.is_relative_to(root) and ".git" not in target.relative_to(root).parts:
        return True
    config.warn(
        f"Skipped {path}: it links to {target}, outside the project's files; pass --approve"
    )
    return False
