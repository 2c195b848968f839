"""Runs the user's pre-commit and commit-msg hooks.

A hook runs the project's code, which a child may have changed. So it runs only in the sandbox of a
private copy, and never where the commits are made.
"""

import base64
import io
import os
import shlex
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

from coordinator import CoordinatorError, UsageError, Workspace
from coordinator.tools.leftovers import SANDBOX_FILES
from coordinator.tools.workspace import ShellCommand
from coordinator.vcs.git import joined
from subagents.checks.command import run_check
from subagents.checks.outcome import CheckOutcome
from subagents.merging.repository import Repository
from subagents.state.spec import Spec

HookName: TypeAlias = Literal["pre-commit", "commit-msg"]

_NAMES: tuple[HookName, ...] = ("pre-commit", "commit-msg")
_SCRIPT = Path(__file__).with_name("commit_hook.bash").read_bytes()
_SCRATCH = f'"$TMPDIR"/{SANDBOX_FILES}/git-hook'
_GIT_DIR = "project/.git"
_MESSAGE = f"{_GIT_DIR}/COMMIT_EDITMSG"
_LARGEST_ARCHIVE = 90_000
"""As base64 it must fit in one argument of a program."""


def hooks_for(repository: Repository, spec: Spec) -> list[HookName]:
    """The hooks that work of this spec must pass. As in git, only an executable file counts."""
    if not spec.branch or spec.no_verify:
        return []
    return [name for name in _NAMES if os.access(repository.hooks_folder / name, os.X_OK)]


class CommitHooks:
    """Runs the hooks for work of one spec. `timeout` is for each run, in seconds."""

    def __init__(self, repository: Repository, spec: Spec, timeout: float) -> None:
        self._repository = repository
        self._folder = repository.hooks_folder
        self._branch = spec.branch or ""
        self._timeout = timeout
        self.names = hooks_for(repository, spec)

    async def run(
        self, name: HookName, workspace: Workspace, paths: Sequence[str], message: str = ""
    ) -> CheckOutcome:
        """Run a hook with these files staged. The paths are from the top of the repository."""
        identity = await self._repository.committer.line("var", "GIT_AUTHOR_IDENT")
        author, _, email = identity.rpartition(">")[0].partition(" <")
        words = [shlex.join([self._branch, author, email]), self._path_in_copy(name)]
        if name == "commit-msg":
            words.append(f"{_SCRATCH}/{_MESSAGE}")
        # The copy may be on another machine, so all that the hook needs travels in the command.
        files = {"run": _SCRIPT, "paths": joined(paths), _MESSAGE: message.encode(errors="replace")}
        steps = [
            f"rm -rf {_SCRATCH}",
            f"mkdir -p {_SCRATCH}",
            f"echo {self._archive(files)} | base64 -d | tar -xzmof - -C {_SCRATCH}",
            f"bash {_SCRATCH}/run {' '.join(words)}",
        ]
        outcome = await run_check(workspace, " && ".join(steps), self._timeout)
        outcome["command"] = name
        return outcome

    async def edited_message(self, workspace: Workspace) -> str:
        """The message as the last run of `commit-msg` has left it."""
        return await self._shell(workspace, f"git stripspace <{_SCRATCH}/{_MESSAGE}")

    async def remove_unstaged(self, workspace: Workspace, new: Sequence[str]) -> None:
        """Remove those of its new files that the last hook did not stage, such as a log."""
        git = f"git --literal-pathspecs --git-dir {_SCRATCH}/{_GIT_DIR}"
        listing = f"{git} ls-files -z --others -- {shlex.join(new)}"
        await self._shell(workspace, f"{listing} | xargs -0 rm -f --")

    async def _shell(self, workspace: Workspace, command: str) -> str:
        result = await workspace.run_command(ShellCommand(command, self._timeout))
        if result.exit_code != 0:
            raise CoordinatorError(f"Cannot read what the hook has done: {result.output[-500:]}")
        return result.output

    @property
    def _is_in_git_folder(self) -> bool:
        return self._folder.is_relative_to(self._repository.common_folder)

    def _path_in_copy(self, name: HookName) -> str:
        """As a word for the shell. `core.hooksPath` may name a folder of the project, or any."""
        if self._is_in_git_folder:
            return f"{_SCRATCH}/{_GIT_DIR}/hooks/{name}"
        if self._folder.is_relative_to(self._repository.top):
            return shlex.quote(f"./{self._folder.relative_to(self._repository.top) / name}")
        return shlex.quote(str(self._folder / name))

    def _archive(self, files: dict[str, bytes]) -> str:
        """These files and the hooks in `.git`, which a copy lacks, as a tar archive in base64."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
            for path in self._folder.iterdir() if self._is_in_git_folder else ():
                if path.suffix != ".sample":
                    archive.add(path, f"{_GIT_DIR}/hooks/{path.name}")
        if packed.tell() > _LARGEST_ARCHIVE:
            raise UsageError(
                f"The hooks in {self._folder} and the names of the changed files are too large to "
                "take into a private copy. Use core.hooksPath for large hooks, or give --no-verify"
            )
        return base64.b64encode(packed.getvalue()).decode()


def describe_refusal(outcome: CheckOutcome) -> str:
    """Say in one line that a hook did not pass, followed by the end of its output."""
    lines = [f"The {outcome['command']} hook failed: {outcome['reason']}.", outcome.get("output")]
    lines += [f"[{hint}]" for hint in outcome.get("hints", ())]
    return "\n".join(filter(None, lines))
