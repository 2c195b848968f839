"""The one redactor, for whole texts, for streams and for text that was cut elsewhere."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

import anyio

from coordinator.redaction.found import FoundSecrets
from coordinator.redaction.known import SHORTEST_PART, KnownSecrets
from coordinator.redaction.matches import Match, replace_spans, spans_of
from coordinator.redaction.recognising import is_route, marks_secret, secrets_in
from coordinator.redaction.shapes import LONGEST_TOKEN, find_shapes, unfinished_from

T = TypeVar("T")
MARK = "[REDACTED:api-key]"
SHORTEST_KEY = 12
"""A shorter provider key is a placeholder, such as `ollama`, and would match ordinary text."""
_CUT_MARKS = r"(?m)\ufffd?(?:(…)$|\n\n\[|\n\[diff cut\]|\Z)"
"""A cut may go through a character, which is then shown as U+FFFD."""
_MOST_HELD = 1 << 20
_MOST_UNFINISHED = 1 << 15
_WANTS_LOGIN = (
    r"(?i)\b401\b|unauthori[sz]ed|unauthenticated|auth login"
    r"|(?<![/_-])(?:authentication|credentials)(?![/_]|\.\w)"  # not in a file's name
)


class Secrets:
    """The providers' keys, those `found` elsewhere, and whatever has the shape of a secret.

    The keys are asked for each time, as a `!command` key is known only later, and a `.env` file
    may change.
    """

    def __init__(
        self,
        values: Callable[[], Iterable[str]],
        variables: Callable[[], Iterable[str]],
        pass_env: Sequence[str] = (),
        found: FoundSecrets | None = None,
        *,
        shortest: int = SHORTEST_KEY,
    ) -> None:
        self._values = values
        self._variables = variables
        self._pass_env = frozenset(pass_env)
        self._found = found or FoundSecrets({})
        self._shortest = shortest

    def in_use(self) -> tuple[str, ...]:
        return _longest_first(tuple(self._values()), self._shortest, self._found.values())

    def any_hidden(self) -> bool:
        """Whether a mark that a model has seen may stand for a secret."""
        return bool(self.in_use()) or self._found.met_a_shape

    def hidden_in(self, text: str) -> set[str]:
        """The pieces of the text that `redact` would replace."""
        return {text[start:end] for start, end in self._spans(text, self.in_use())}

    def notice(self, folder: str | Path, text: str) -> None:
        """Call it with a path or a command before what that brings in is redacted."""
        self._found.notice(folder, text)

    def by_file(self) -> dict[str, set[str]]:
        """The secrets that `.env` and similar files hold now."""
        return self._found.by_file()

    async def files_that_lost_one(self, before: dict[str, set[str]]) -> list[str]:
        """The files that still exist, but have lost a secret since `by_file` returned `before`.

        A secret that has only moved to another such file is not lost.
        """
        now = self.by_file()
        kept = set[str]().union(*now.values())
        files = []
        for path in sorted(before.keys() & now.keys()):
            lost = "\n".join(before[path] - kept)
            if lost:
                await self.prepare(lost)
                if self.hidden_in(lost):  # a committed value is no secret
                    files.append(path)
        return files

    def add_variables(self, env: Mapping[str, str]) -> None:
        """Take in the secrets among the variables that the settings give a program."""
        self._found.add_variables(env)

    async def prepare(self, text: str | bytes) -> None:
        """Spares the event loop the wait for git that redacting this text may need."""
        if self._found.undecided(_matches(os.fsdecode(text), self.in_use())):
            with anyio.CancelScope(shield=True):  # the text is a result that must not be lost
                await anyio.to_thread.run_sync(self._found.drop_tracked)

    def redact(self, text: str) -> str:
        return replace_spans(text, self._spans(text, self.in_use()), MARK)

    def redact_all(self, value: T) -> T:
        """A copy of JSON data with each of its strings redacted."""
        keys = self.in_use()
        shortest = min([SHORTEST_PART, *map(len, keys[-1:])])

        def clean(part: Any) -> Any:
            if isinstance(part, str):
                if len(part) < shortest:
                    return part
                return replace_spans(part, self._spans(part, keys), MARK)
            if isinstance(part, dict):
                return {clean(name): clean(inner) for name, inner in part.items()}
            return [*map(clean, part)] if isinstance(part, list | tuple) else part

        return cast(T, clean(value))

    def redact_cut(self, text: str, *, truncated: bool) -> str:
        """For output of a machine that knows no secret, and so may have cut one in two."""
        text, keys = self.redact(text), self.in_use()
        if not keys:
            return text
        for key in keys:
            if key[-SHORTEST_KEY:] in text:  # unlike its start, its end is like nothing else
                *before, rest = text.split(key[-SHORTEST_KEY:])
                text = MARK.join([*(_without_end(p, key[:-SHORTEST_KEY]) for p in before), rest])
            ends = (key[at:] for at in range(1, len(key) - (3 if truncated else 7)))
            if end := next(filter(text.startswith, ends), None):
                text = MARK + text[len(end) :]
        for cut in reversed([*re.finditer(_CUT_MARKS, text)]):
            least, at = 4 if truncated or cut[1] else SHORTEST_KEY, cut.start()
            before_cut = os.fsencode(text[max(0, at - len(keys[0])) : at])
            start = os.fsdecode(before_cut[_cut(before_cut, len(before_cut), _encoded(keys)) :])
            if len(start) >= least:
                text = text[: at - len(start)] + MARK + text[at:]
        return text

    def environment(self, env: Mapping[str, str], *, child: bool = False) -> dict[str, str]:
        """`env` without the providers' keys under any name; for a child, without any secret."""
        names = set(self._variables())
        keys = _longest_first(tuple(self._values()), self._shortest, ())
        if child:
            names |= _secret_variables(tuple(env.items()))
        return {
            name: value
            for name, value in env.items()
            if name in self._pass_env or not (name in names or any(key in value for key in keys))
        }

    def missed(self, env: Mapping[str, str], command: str, output: str, *, child: bool) -> str:
        """What to tell the agent, if its command may have failed for want of a hidden variable."""
        hidden = sorted(env.keys() - self.environment(env, child=child).keys())
        words = {*re.findall(r"\w+", f"{command} {output}".upper())} if hidden else set()
        names = [name for name in hidden if name.upper() in words]
        if hidden and not names and re.search(_WANTS_LOGIN, output):
            names = hidden
        if not names:
            return ""
        whose = "subagents' commands" if child else "commands"
        return f"Hidden from {whose}: {', '.join(names[:12])}. The user's passEnv can pass one on"

    def head(self, data: bytes, size: int) -> bytes:
        """At most `size` bytes from the start of `data`, never ending inside a key."""
        if len(data) <= size:
            return data
        cut = _cut(data, size, _encoded(self.in_use()))
        start = max(0, cut - LONGEST_TOKEN)
        around = data[start : cut + LONGEST_TOKEN].decode("latin-1")  # a character for each byte
        return data[: start + _before_spans(cut - start, spans_of(find_shapes(around)))]

    def _spans(self, text: str, keys: tuple[str, ...]) -> list[tuple[int, int]]:
        return self._secret_spans(text, _matches(text, keys), keys)

    def _secret_spans(
        self, text: str, matches: list[Match], keys: tuple[str, ...]
    ) -> list[tuple[int, int]]:
        """Where the matches are, except for those that are in committed files."""
        if not matches:
            return []
        if self._found.undecided(matches):
            self._found.drop_tracked()
        keys_now = self.in_use()
        if keys_now != keys:
            return self._spans(text, keys_now)
        return spans_of(match for match in matches if not self._found.is_tracked_shape(match))


class Redactor:
    """Redacts a stream, holding back an end that may start a key, and what git is asked about."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        secrets, data = self._secrets, self._held + chunk
        text, keys = os.fsdecode(data), secrets.in_use()
        matches = _matches(text, keys)
        if len(data) < _MOST_HELD and secrets._found.undecided(matches):
            secrets._found.drop_tracked_soon()
            self._held = data
            return b""
        spans = secrets._secret_spans(text, matches, keys)
        before_key = len(os.fsdecode(data[: _cut(data, len(data), _encoded(keys))]))
        cut = min(before_key, _known(keys).unfinished_from(text), unfinished_from(text))
        cut = _before_spans(cut, spans)
        if len(text) - cut > _MOST_UNFINISHED:  # or each chunk would search all of it again
            cut = len(text)
        self._held = os.fsencode(text[cut:])
        return os.fsencode(replace_spans(text[:cut], (s for s in spans if s[0] < cut), MARK))

    async def catch_up(self) -> bytes:
        """What was held back for git's answer."""
        await self._secrets.prepare(self._held)
        return self.feed(b"")

    def finish(self) -> bytes:
        """The rest. Output that ends well into a key, as after `head -c`, is redacted too."""
        held, self._held = os.fsencode(self._secrets.redact(os.fsdecode(self._held))), b""
        cut = _cut(held, len(held), _encoded(self._secrets.in_use()))
        return held[:cut] + MARK.encode() if len(held) - cut >= SHORTEST_KEY else held


@lru_cache(maxsize=8)
def _longest_first(
    given: tuple[str, ...], shortest: int, found: tuple[str, ...]
) -> tuple[str, ...]:
    """Each also as it looks inside JSON."""
    keys = {key for value in given if len(key := value.strip()) >= shortest} | {*found}
    keys |= {json.dumps(key, ensure_ascii=False)[1:-1] for key in keys}
    return tuple(sorted(keys, key=len, reverse=True))


@lru_cache(maxsize=4)
def _secret_variables(env: tuple[tuple[str, str], ...]) -> frozenset[str]:
    """Those named as secrets, those with a password inside, and copies of either."""
    found = {secret for name, value in env for secret in secrets_in(name, value)}
    # A weak password may be the name of a folder on the PATH.
    strong = [secret for secret in found if len(secret) >= 16]
    return frozenset(
        name
        for name, value in env
        if marks_secret(name)
        or (not is_route(name) and (secrets_in(name, value) or any(s in value for s in strong)))
    )


@lru_cache(maxsize=4)
def _known(keys: tuple[str, ...]) -> KnownSecrets:
    return KnownSecrets(keys)


@lru_cache(maxsize=2)  # a tool's result is looked at three times in a row
def _matches(text: str, keys: tuple[str, ...]) -> list[Match]:
    """All that may be a secret, before git has been asked."""
    return [*_known(keys).find(text), *find_shapes(text)]


def _before_spans(position: int, spans: Iterable[tuple[int, int]]) -> int:
    """Move `position` back to the start of the span that it is in, if any."""
    return next((start for start, end in spans if start < position < end), position)


@lru_cache(maxsize=4)
def _encoded(keys: tuple[str, ...]) -> list[bytes]:
    return [os.fsencode(key) for key in keys]


def _without_end(text: str, head: str) -> str:
    """`text` without as much of the end of `head` as it ends in."""
    return text.removesuffix(
        next(filter(text.endswith, (head[at:] for at in range(len(head)))), "")
    )


def _cut(data: bytes, position: int, keys: list[bytes]) -> int:
    """Move `position` back to the start of any key that spans it, or might with more data."""
    cut = position
    for key in keys:
        start = data.find(key[:1], max(0, position - len(key) + 1), position)
        while start >= 0 and not key.startswith(data[start : start + len(key)]):
            start = data.find(key[:1], start + 1, position)
        if start >= 0:
            cut = min(cut, start)
    # The end of one key may look like the start of another: keep the whole of the first.
    for key in keys:
        start = data.find(key, max(0, cut - len(key) + 1), cut + len(key) - 1)
        if 0 <= start < cut:
            cut = start
    return cut
