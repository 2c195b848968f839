"""Checks the options that a caller gives, by the rules in their table."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, cast, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model

from coordinator import UsageError
from coordinator.transcript.codec import loads
from subagents.items.templates import names_in, refuse_placeholders
from subagents.options import FOR_RETRY, OPTIONS, TYPES, By, RetryOptions, StartRequest, set_by
from subagents.state.children import Child, Limits, Subagent

LIMITS = {"max_cost": "maxCost", "max_turns": "maxTurns", "timeout": "timeout"}
"""The options that belong to a run and not to its spec, with the keys under which it saves them."""
_PREFIX = "option_"  # pydantic keeps some names for itself, such as `schema`


class MergeRequest(NamedTuple):
    check: str | Sequence[str] | None = None
    """In place of the merge check that was given at the start, or in the settings."""
    resolve: bool = False
    """Send conflicts back to their children, as a merge with any check does by itself."""
    limits: Limits | None = None
    """For the runs of those that are sent back."""
    tell: Callable[[str], None] | None = None
    """Gets each line of the outcome as soon as it is known, for a person at a shell."""
    no_new_failures: bool = False
    in_background: bool = False
    """No call waits for it, so it need not give way to a question or to the user's typing."""
    held: Literal["named", "all", "none"] = "named"
    """The held work that it accepts: that of a child which it names, or a batch's, or none."""
    no_verify: bool = False
    """Commit work that has not passed the user's hooks, because its child is not done."""
    only: Sequence[Child] = ()
    """Merge only these children, each as if it were named."""
    together_with: Sequence[Subagent] = ()
    """Others that were named, whose work joins the same group. See `Merger.in_groups`."""


class HasOptions(BaseModel):
    """The base of a pydantic model to which `with_options` adds fields."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @property
    def options(self) -> StartRequest:
        """The options that were given. An empty value counts as left out."""
        given = {key: value for key, value in self if key.startswith(_PREFIX) and value}
        return cast(StartRequest, {key.removeprefix(_PREFIX): given[key] for key in given})


Model = TypeVar("Model", bound=HasOptions)


def with_options(names: Iterable[str]) -> Callable[[type[Model]], type[Model]]:
    """A class decorator that adds a checked field for each of these options."""

    def add_fields(model: type[Model]) -> type[Model]:
        fields: dict[str, Any] = {_PREFIX + name: _field(name) for name in names}
        return create_model(model.__name__, __base__=model, **fields)

    return add_fields


def _field(name: str) -> tuple[Any, Any]:
    option, kind = OPTIONS[name], TYPES[name]
    if kind in (int, float):
        kind = Annotated[kind, AfterValidator(_not_negative)]
    elif get_origin(kind) is list:
        kind = Annotated[kind, BeforeValidator(_split_at_commas if option.commas else as_list)]
    elif get_origin(kind) is dict:
        kind = Annotated[kind, BeforeValidator(decode_if_json)]
    return kind | None, Field(None, alias=name, description=option.hint or None)


def _not_negative(number: float) -> float:
    if not number >= 0:  # written so that NaN is refused too
        raise ValueError("must be greater than 0")
    return number


def decode_if_json(value: Any) -> Any:
    """Some models send a list or an object as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError):
            return loads(value)
    return value


def as_list(value: Any) -> Any:
    """A text that is not a JSON list becomes a list of one."""
    decoded = decode_if_json(value)
    return [value] if isinstance(value, str) and not isinstance(decoded, list) else decoded


def _split_at_commas(value: Any) -> Any:
    value = decode_if_json(value)
    if not isinstance(value, str):
        return value
    return [part.strip() for part in value.split(",") if part.strip()]


def forbidden_to(setter: By, given: Mapping[str, object]) -> list[str]:
    """The options in `given` that have a value, although `setter` may not set them."""
    return [name for name in OPTIONS if given.get(name) and name not in set_by(setter)]


def refuse_empty(options: Mapping[str, object]) -> None:
    """Refuse empty option values from a program.

    The tool reads an empty value as "not given", but a program that computed one means "none".
    """
    for name, option in OPTIONS.items():
        if option.never_empty and options.get(name) in (0, [], (), ""):
            raise UsageError(f"{name} cannot be {options[name]!r}; for the default, leave it out")


def limits_of(options: Mapping[str, object]) -> Limits:
    return cast(Limits, {key: options[name] for name, key in LIMITS.items() if options.get(name)})


def changes_of(options: Mapping[str, object]) -> RetryOptions:
    """The options that change what a child is: those of a retry, apart from its limits."""
    names = [name for name in FOR_RETRY if name not in LIMITS and options.get(name)]
    return cast(RetryOptions, {name: options[name] for name in names})


def merge_commands(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """The merge checks in an option's value, which is one command or several. Refuses bad ones."""
    commands = (given,) if isinstance(given, str) else tuple(given or ())
    for command in commands:
        if "item" in names_in(command):
            raise UsageError("The merge check tests all items at once, so it cannot have {item}")
        refuse_placeholders(command, ["failed"], "means nothing in a merge check")
        if "\0" in command:
            raise UsageError("A check cannot hold a NUL character")
        if not command.strip():
            raise UsageError("A merge check cannot be empty")
    return tuple(dict.fromkeys(commands))
