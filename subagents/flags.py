"""The flags that come from the table of start options, and those that every job has."""

import argparse
import math
from typing import Any, Literal, get_args, get_origin

from coordinator import Json
from coordinator.modes.arguments import Parser
from subagents.options import OPTIONS, TYPES, By, set_by


def add_option_flags(parser: Parser, among: tuple[str, ...]) -> None:
    """Add a flag for each of these options that a command line may set."""
    group = parser.add_argument_group("children")
    for name in set_by(By.CLI, among):
        option = OPTIONS[name]
        if option.flag:
            group.add_argument(option.flag.split()[0], dest=name, **_settings_for(name))


def _settings_for(name: str) -> dict[str, Any]:
    """How argparse reads the flag. This follows from the option's type."""
    option, kind = OPTIONS[name], TYPES[name]
    if kind is bool:
        return {"help": option.help, "action": "store_true"}
    if get_origin(kind) is Literal:
        return {"help": option.help, "choices": get_args(kind)}
    settings: dict[str, Any] = {"help": option.help, "metavar": option.flag.split()[1]}
    if settings["metavar"] == "[MODEL]":
        settings |= {"metavar": "MODEL", "nargs": "?", "const": "inherit"}
    if get_origin(kind) is list or list[str] in get_args(kind):
        settings |= {"help": f"{option.help}; repeatable", "action": "append"}
    if kind is int:
        settings["type"] = count
    elif kind is float:
        settings["type"] = seconds
    elif option.never_empty:
        settings["type"] = _not_empty
    return settings


def options_in(args: argparse.Namespace, among: tuple[str, ...]) -> Json:
    """The values that the command line gives for these options."""
    return {name: getattr(args, name) for name in set_by(By.CLI, among) if getattr(args, name)}


def add_job_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--detach", action="store_true", help="return once it is saved, and let it go on")
    add("--max-active", type=count, metavar="N", help="how many children work at once")


def _not_empty(text: str) -> str:
    """An unset shell variable must not turn a check off."""
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("expected a whole number above 0")
    return int(text)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("expected a number above 0")
    return float(text)
