"""`subagents prune`."""

import argparse

from subagents.commands import Commands, add_folder_arguments, host_for_folder


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("prune", help="remove merged worktrees, and list unmerged ones")
    parser.add_argument(
        "--older-than",
        type=_days,
        metavar="DAYS",
        help="also remove this folder's sessions, checkpoints and undo patches that are older",
    )
    add_folder_arguments(parser)
    parser.add_argument("--dry-run", action="store_true", help="only say what would be removed")
    parser.set_defaults(run=_prune)


def _days(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of days")
    return int(text)


async def _prune(args: argparse.Namespace) -> int:
    from coordinator.modes.process import write_out
    from subagents.isolation.pruning import Pruning

    async with host_for_folder(args) as host:
        pruning = Pruning(host, dry_run=args.dry_run)
        await pruning.worktrees()
        if args.older_than is not None:
            pruning.older_than(args.older_than)
        await pruning.checkpoints(args.older_than)
    write_out(pruning.report())
    return 0
