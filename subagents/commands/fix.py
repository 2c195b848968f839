"""`subagents fix`."""

from subagents.commands import Commands
from subagents.commands.run import add_shared_arguments


def add_parser(commands: Commands) -> None:
    about = "fix what a command reports, with one child for each file, until it passes"
    parser = commands.add_parser("fix", help=about, description=about)
    add = parser.add_argument
    add("fix", nargs="?", metavar="CMD", help="a compiler, linter or test run that fails")
    add("task", nargs="?", metavar="TASK", help="what each child is told besides its findings")
    add_shared_arguments(parser)
    parser.set_defaults(items=None, items_format=None, after_field=None)
