"""`subagents prune`."""

import argparse

from coordinator.errors import UsageError
from subagents.commands import Commands, add_folder_arguments, host_for_folder

_HOW_TO_CLEAR = (
    "To remove all but settings, unmerged work and the files that /undo set aside, the sessions of "
    "every folder included: subagents prune --all --older-than 0"
)


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("prune", help="show disk use, and remove what is merged or old")
    parser.add_argument(
        "--older-than",
        type=_days,
        metavar="DAYS",
        help="also remove this folder's sessions, checkpoints and undo patches that are older",
    )
    parser.add_argument(
        "--all",
        action="store_true",
        help="apply --older-than to every folder, and to children's ignored and temp files",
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
    from subagents.isolation.disk_use import describe_disk_use
    from subagents.isolation.pruning import Pruning

    if args.all and args.older_than is None:
        raise UsageError(
            "--all needs --older-than DAYS. Give 0 days to remove everything except unmerged work"
        )

    async with host_for_folder(args) as host:
        pruning = Pruning(host, dry_run=args.dry_run)
        await pruning.worktrees()
        if args.older_than is not None:
            pruning.older_than(args.older_than, everywhere=args.all)
        await pruning.checkpoints(args.older_than, everywhere=args.all)
    write_out(f"{pruning.report()}\n\n{describe_disk_use(host.home)}")
    if args.older_than is None:
        write_out(_HOW_TO_CLEAR)
    return 0
