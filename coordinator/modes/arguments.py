"""The flags that every command which makes a `Host` shares. Light enough for a quick --help."""

import argparse
import math
import textwrap
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from coordinator.text import one_line
from coordinator.transcript.messages import THINKING_LEVELS

if TYPE_CHECKING:
    from coordinator.resources.options import Options


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self._examples = ""

    def set_examples(self, lines: str) -> None:
        """Commands for the end of `--help`, where they stay in sight and are not wrapped."""
        self._examples = lines

    def hide(self, flags: Collection[str]) -> None:
        """Leave shared flags that do nothing here out of `--help`. They are still accepted."""
        for action in self._actions:
            if any(flag in flags for flag in action.option_strings):
                action.help = argparse.SUPPRESS

    def format_help(self) -> str:
        if not self._examples:
            return super().format_help()
        return f"{super().format_help()}\nexamples:\n{textwrap.indent(self._examples, '  ')}\n"

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {one_line(message, 500)}; see {self.prog} --help\n")


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def dollars(text: str) -> float:
    amount = float(text.removeprefix("$"))
    if not 0 < amount < math.inf:
        raise argparse.ArgumentTypeError("expected an amount above 0, in US dollars")
    return amount


def add_host_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("models").add_argument
    add("--model", metavar="[PROVIDER/]ID[:THINKING]", help="the model to use")
    add("--provider", metavar="NAME", help="look for the model at this provider only")
    add("--thinking", choices=THINKING_LEVELS, metavar="LEVEL", help=", ".join(THINKING_LEVELS))
    add("--max-cost", type=dollars, metavar="USD", help="never spend more, children included")

    add = parser.add_argument_group("tools").add_argument
    add("-t", "--tools", type=names, metavar="LIST", help="use only these tools")
    add("-xt", "--exclude-tools", type=names, default=[], metavar="LIST", help="leave these out")
    add("-nt", "--no-tools", action="store_true", help="use no tools")
    add("-nbt", "--no-builtin-tools", action="store_true", help="use only the extensions' tools")
    add("--no-sandbox", action="store_true", help="do not confine the foreground agent")

    add = parser.add_argument_group("files").add_argument
    add("--session-dir", type=Path, metavar="DIR", help="keep sessions in this folder")
    add("--approve", action=argparse.BooleanOptionalAction, help="trust the project for this run")

    add = parser.add_argument_group("resources").add_argument
    path: dict[str, Any] = {"action": "append", "default": [], "type": Path, "metavar": "PATH"}
    add("-e", "--extension", **path, help="load this Python file or folder; repeatable")
    add("--skill", **path, help="load this skill or folder of skills; repeatable")
    add("--prompt-template", **path, help="load this template or folder; repeatable")
    add("-ne", "--no-extensions", action="store_true", help="skip the extensions folders")
    add("-ns", "--no-skills", action="store_true", help="look for no skills")
    add("-np", "--no-prompt-templates", action="store_true", help="look for no templates")
    add(
        "-nc", "--no-context-files", action="store_true", help="skip AGENTS.md, CLAUDE.md and rules"
    )
    add("--no-mcp", action="store_true", help="start no MCP server")


def options_from(args: argparse.Namespace, env: Mapping[str, str], **more: Any) -> "Options":
    from coordinator.resources.options import Options

    return Options(
        cwd=Path.cwd(),
        env=env,
        model=args.model,
        provider=args.provider,
        thinking=args.thinking,
        max_cost=args.max_cost,
        tools=[] if args.no_tools else args.tools,
        exclude_tools=args.exclude_tools,
        builtin_tools=not args.no_builtin_tools,
        sandbox=not args.no_sandbox,
        session_dir=args.session_dir,
        approve=args.approve,
        extensions=not args.no_extensions,
        skills=not args.no_skills,
        prompt_templates=not args.no_prompt_templates,
        context_files=not args.no_context_files,
        mcp=not args.no_mcp,
        extension_paths=args.extension,
        skill_paths=args.skill,
        prompt_paths=args.prompt_template,
        **more,
    )
