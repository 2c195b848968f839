"""The `subagents` command."""

import sys
from argparse import Namespace

from coordinator.modes.arguments import Parser
from subagents.commands import attach, mcp, prune, review, run, show, workflow


def main() -> int:
    parser = Parser(prog="subagents", description="Run child agents, and look at what they did.")
    commands = parser.add_subparsers(dest="command", required=True, parser_class=Parser)
    for module in (show, run, workflow, review, attach, mcp, prune):
        module.add_parser(commands)
    args, left = parser.parse_known_args()
    if left:  # a subcommand stops taking positional arguments at its first flag
        words = sys.argv[1:]
        words.remove(args.command)
        args = commands.choices[args.command].parse_intermixed_args(
            words, Namespace(command=args.command)
        )

    if getattr(args, "detach", False):
        from coordinator.modes.background.forking import fork_to_detach

        if (code := fork_to_detach()) is not None:
            return code

    from coordinator.modes.process import run_command

    return run_command(lambda: args.run(args))
