"""`subagents run`."""

from subagents.commands import Commands


def add_parser(commands: Commands) -> None:
    pass
