"""The `subagents` command."""

import sys
from argparse import Namespace
from collections.abc import Mapping

from coordinator.modes.arguments import Parser
from subagents.commands import attach, fix, mcp, prune, report, run, show, work, workflow
from subagents.commands.help_texts import OVERVIEW_EXAMPLES, complete_help


def build_parser() -> tuple[Parser, Mapping[str, Parser]]:
    """The parser, and that of each command by its name."""
    parser = Parser(prog="subagents", description="Run child agents, and look at what they did.")
    parser.set_examples(OVERVIEW_EXAMPLES)
    commands = parser.add_subparsers(
        dest="command", metavar="COMMAND", required=True, parser_class=Parser
    )
    for module in (show, fix, run, workflow, report, work, attach, mcp, prune):
        module.add_parser(commands)
    for name, command in commands.choices.items():
        complete_help(name, command)
    return parser, commands.choices


def main() -> int:
    parser, commands = build_parser()
    if not sys.argv[1:]:
        parser.print_help()
        return 0
    args, left = parser.parse_known_args()
    if left:  # a subcommand stops taking positional arguments at its first flag
        words = sys.argv[1:]
        words.remove(args.command)
        args = commands[args.command].parse_intermixed_args(words, Namespace(command=args.command))

    if getattr(args, "detach", False):
        from coordinator.modes.background.forking import fork_to_detach

        if (code := fork_to_detach()) is not None:
            return code

    from coordinator.modes.process import run_command

    return run_command(lambda: args.run(args))
