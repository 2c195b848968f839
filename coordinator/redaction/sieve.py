"""Rules out, in one quick pass, the many texts that hold no secret.

Python's `re` and `str.find` try one alternative after another, which takes 50 ms for each megabyte
when there are some hundred. Rust's regex engine tries them all at once. pydantic checks a string's
`pattern` with that engine, so it is loaded already.
"""

from collections.abc import Sequence

from pydantic_core import SchemaValidator, ValidationError, core_schema

_WORDS_IN_A_PATTERN = 2000
"""The engine limits the size of a pattern."""


class Sieve:
    """Looks for any of many short words. `followed_by` is a pattern in Rust's syntax."""

    def __init__(self, words: Sequence[str], followed_by: str = "") -> None:
        self._validators = []
        for start in range(0, len(words), _WORDS_IN_A_PATTERN):
            alternatives = "|".join(map(_escaped, words[start : start + _WORDS_IN_A_PATTERN]))
            schema = core_schema.str_schema(pattern=f"(?:{alternatives}){followed_by}")
            self._validators.append(SchemaValidator(schema))

    def may_match(self, text: str) -> bool:
        return any(_may_match(validator, text) for validator in self._validators)


def _may_match(validator: SchemaValidator, text: str) -> bool:
    try:
        validator.validate_python(_as_utf8(text))
    except ValidationError as error:
        return error.errors()[0]["type"] != "string_pattern_mismatch"
    return True


def _as_utf8(text: str) -> bytes:
    """A byte that was not UTF-8 becomes `?`, in the words and the text alike."""
    return text.encode(errors="replace")


def _escaped(word: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in _as_utf8(word).decode())
