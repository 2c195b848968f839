"""Which variables and which values are secrets."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

SHORTEST = 8
_WORDS = {"KEY", "KEYS", "SECRETS", "PASS", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS", "PAT", "JWT"}
_ENDINGS = ("TOKEN", "SECRET", "PASSWORD", "PASSWD", "APIKEY", "ACCESSKEY", "SECRETKEY", "SSHPASS")
_LAST_WORDS = ("AUTH", "AUTHORIZATION", "PWD", "PW")
_ROUTES = r"(?i)proxy$|index|registry|mirror|^GIT_CONFIG_"
_USER_INFO = r"://([^\s:/@]*)(?::([^\s/]*))?@"
_INLINE = (
    r"(?i)\b(?:(?:password|pwd|token|secret|api_?key|accountkey)=|(?:bearer|basic) )([^\s;&'\"]+)"
)
_PLACEHOLDER = (
    r"(?i)(?<![a-z])(?:your|here|example|change[-_]?(?:me|this)|placeholder|replace|todo)(?![a-z])"
)
_STOCK = r"(?i)(?:x+|\*+|(?:pass(?:word)?|secret|admin|test|root)[\d!]{0,4})"
_WORDS_AND_NUMBER = r"(?:[A-Z]?[a-z]{2,14}+)++\d{0,4}|[A-Za-z]{1,14}+\d{0,2}|\d{1,4}"
_COMMON_STARTS = r"eyJ[\w-]{10,3000}+\.|(?:\bMI[IG]|b3BlbnNzaC1)[\w+/]{40,70}"
"""What many secrets share: the readable parts of a JSON Web Token, a private key's first line."""
_MADE_UP = r"(?i)example|dummy|012345|123456|abcdef|(.)\1{5}"


def random_characters(value: str) -> list[bool]:
    """For each character, whether it is in a stretch that looks random, and not like words."""
    random = [False] * len(value)
    for token in re.finditer(r"[A-Za-z\d]+", value):
        is_one_case = token[0].isalpha() and token[0] in (token[0].lower(), token[0].upper())
        if (is_one_case and len(token[0]) > 14) or not re.fullmatch(_WORDS_AND_NUMBER, token[0]):
            random[token.start() : token.end()] = [True] * len(token[0])
    for common in re.finditer(_COMMON_STARTS, value):
        random[common.start() : common.end()] = [False] * len(common[0])
    return random


def looks_made_up(value: str) -> bool:
    """Whether it is like the keys in manuals and tests, with `EXAMPLE`, `123456` or `xxxxxx`."""
    return bool(re.search(_MADE_UP, value))


def marks_secret(name: str) -> bool:
    """By whole words, so that `KEYBOARD` and `MAX_TOKENS` do not."""
    if name.startswith("GIT_CONFIG_KEY_"):
        return False
    words = re.findall("[A-Z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).upper())
    if words[1:] and words[-1] in _LAST_WORDS:
        return True
    return any(word in _WORDS or word.endswith(_ENDINGS) for word in words)


def is_route(name: str) -> bool:
    """Commands need it even with a password in it. Without its proxy a child has no network,
    without its index pip takes a stranger's package of that name, and git fails on a gap."""
    return bool(re.search(_ROUTES, name))


def secrets_in(name: str, value: str) -> set[str]:
    """The parts of a variable's value that must not be shown."""
    value = value.strip()
    if len(value) < SHORTEST:
        return set()
    found = {*_passwords_in(value)}
    if marks_secret(name) and not _is_ordinary(value):
        # A search shows one line of a private key at a time.
        lines = re.split(r"\r?\n|\\n", value)
        found |= {value, *(line for line in lines if re.fullmatch(r"[\w+/=]{16,}", line))}
    return found


def _passwords_in(value: str) -> Iterator[str]:
    for user, password in re.findall(_USER_INFO, value) if "@" in value else ():
        if not _is_ordinary(password):
            yield from (password, unquote(password))
        elif len(user) >= 20 and not _is_ordinary(user):  # a token in the user's place
            yield user
        elif (
            password != user and not _is_ordinary(password, 4) and len(user + password) >= SHORTEST
        ):
            yield f"{user}:{password}"  # alone it would match other text
    if "=" in value or " " in value:
        yield from (part for part in re.findall(_INLINE, value) if not _is_ordinary(part))


def _is_ordinary(value: str, shortest: int = SHORTEST) -> bool:
    """A word, a number, a path, a plain address or a placeholder, which other text has too."""
    if len(value) < shortest or re.fullmatch(r"\$\{.*\}|\$\(.*\)|\$[A-Z_]+|<.*>", value):
        return True
    if re.fullmatch(_STOCK, value) or "[REDACTED" in value:
        return True
    if re.fullmatch(r"(?:[A-Z]?[a-z]++[-_. ]*+|[A-Z]++[-_. ]++)*+[A-Z]*+", value):
        return len(value) < 14 or bool(re.search(_PLACEHOLDER, value))
    if value.startswith(("/", "~/", "./", "../")):
        return bool(re.fullmatch(r"[a-z\d_./~-]+", value)) or os.path.exists(value)
    if re.match(r"\w+://", value):
        return not re.search(r"[/=](?=[A-Za-z]*\d)[A-Za-z\d]{16}", value)
    return value.isdigit() and len(value) < 16
