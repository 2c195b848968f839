"""Runs ripgrep, or its stand-in, for `grep` and `find`."""

import json
import os
import stat
from pathlib import Path

from coordinator.errors import UsageError
from coordinator.tools.context import ToolContext
from coordinator.tools.output import decode
from coordinator.tools.processes.commands import Sink
from coordinator.tools.processes.script import script
from coordinator.tools.sandbox.layers import within
from coordinator.tools.search.globs import Glob
from coordinator.tools.shell import Shell
from coordinator.tools.specs import GrepArgs

MAX_CONTEXT = 100
_COLUMNS = 8192
"""Where the searcher cuts a line: so far beyond what is shown that a key at our cut is whole."""
TIMED_OUT = "The search timed out; narrow the path or simplify the pattern"


class Search:
    def __init__(
        self, context: ToolContext, shell: Shell, path: str | None, glob: str | None
    ) -> None:
        self._context, self._shell = context, shell
        located = context.view.resolve(context.locate(path or "."))
        self._visibility = context.visibility()
        if self._visibility:
            self._visibility.check(located)
            if not any(within(path, located) for path in (*self._visibility.layers, "/proc")):
                self._visibility = None  # spares a check for each of many results
        mode = os.stat(context.view.at(located)).st_mode
        if stat.S_ISDIR(mode):
            self._folder, self._target = located, "."
        elif stat.S_ISREG(mode):
            self._folder, self._target = os.path.dirname(located), f"./{os.path.basename(located)}"
        else:
            raise UsageError(f"{path} is a pipe or device, not a file or folder.")
        name = context.name(self._folder)
        self.prefix = "" if name == "." else os.path.join(name, "")
        """Makes a found path one that `read` takes."""
        if glob:  # models often repeat the folder in the glob
            glob = glob.replace(self._folder + "/", "./", 1) if glob.startswith("/") else glob
        self._glob = Glob(glob) if glob else None
        self._repeats = bool(self.prefix and glob and glob.startswith(self.prefix))

    def wants(self, path: str) -> bool:
        # Landlock hides what files hold, but not their names.
        if self._visibility and self._visibility.hides(os.path.join(self._folder, path)):
            return False
        context = self._context
        if context.shared.denied.reads and context.is_denied(os.path.join(self._folder, path)):
            return False
        if not self._glob or self._glob.matches(path):
            return True
        return self._repeats and self._glob.matches(self.prefix + path)

    async def run(self, grep: GrepArgs | None, sink: Sink) -> int | None:
        names = self._glob.names if self._glob else []
        around = min(grep.context or 0, MAX_CONTEXT) if grep else 0
        stdin, env, complaints = b"", None, bytearray()
        if ripgrep := self._context.shared.ripgrep:
            argv = [ripgrep, *self._ripgrep_options(grep, names, around), "--", self._target]
        else:
            argv, env = script(Path(__file__).with_name("searcher.py"), "pathspec")
            query = grep.model_dump() if grep else {"pattern": None}
            query |= {"target": self._target, "names": names, "context": around}
            stdin = json.dumps(query | {"columns": _COLUMNS}).encode()
        code = await self._shell.spawn(
            argv,
            [sink, lambda chunk: complaints.extend(chunk[: _COLUMNS - len(complaints)])],
            stdin=stdin,
            timeout=self._context.shared.bash_timeout or None,
            env=env,
            cwd=self._folder,
        )
        # ripgrep also exits with 2, but silently, when it could not open some file.
        if code and (code < 0 or (complaints and b"No files were searched" not in complaints)):
            why = decode(self._context.shared.secrets.head(bytes(complaints), 1000)).strip()
            cure = "\nSet literal to search for plain text." if "regex" in why else ""
            raise UsageError(f"The search failed: {why or 'it was killed'}{cure}")
        return code

    def _ripgrep_options(self, grep: GrepArgs | None, names: list[str], around: int) -> list[str]:
        options = ["--no-config", "--no-messages", "--hidden", "--null", "--glob=!.git"]
        folder = Path(self._folder)
        # Inside a repository this option would also apply the ignore files above it.
        if not any(os.path.exists(parent / ".git") for parent in (folder, *folder.parents)):
            options.append("--no-require-git")
        if names:  # as a type, because a file that --glob names is searched even if ignored
            options += [*(f"--type-add=wanted:{name}" for name in names), "--type=wanted"]
        if not grep:
            return [*options, "--files"]
        return [
            *options,
            *("--line-number", "--with-filename", "--no-heading", "--no-context-separator"),
            *("--crlf", "--engine=auto", f"--max-columns={_COLUMNS}", "--max-columns-preview"),
            *(["--ignore-case"] if grep.ignoreCase else []),
            *(["--fixed-strings"] if grep.literal else []),
            f"--context={around}",
            *("--regexp", grep.pattern),
        ]
