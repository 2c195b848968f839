"""Reads a provider's error and decides what can be done about it."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress

from coordinator.transcript.codec import dumps, loads
from coordinator.transcript.messages import ErrorKind


class Failure(Exception):
    """A request that gave no usable reply."""

    def __init__(
        self,
        message: str,
        kind: ErrorKind,
        *,
        refused: bool = False,
        throttled: bool = False,
        retry_after: float | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.refused = refused
        """The provider took on no work, unless the reply had already begun."""
        self.throttled = throttled
        """The provider asked for less traffic."""
        self.retry_after = retry_after
        self.status = status


_OVERFLOW = (
    r"(prompt|input) (is )?too long|context[_ ](length|window|size)[_ ](has been )?exceeded"
    r"|exceed\w*[_ ].{0,40}context[_ ](length|window|size|limit)|maximum (context|prompt) length"
    r"|(longer|greater) than .{0,30}(context|model) length|input token count.{0,40}exceeds"
    r"|request[_ ]too[_ ]large|reduce the length of the messages|exceeded model token limit"
)
_SPENT = (
    r"insufficient[_ ](quota|credits|balance|funds)|credit balance|billing_(error|hard_limit)"
    r"|spend(ing)?[_ ](limit|cap)|usage[_ ]limit"
)
_THROTTLED = r"rate[_ ]?limit|too many requests|overloaded|server (is )?busy|slow[_ ]down"
_TRANSIENT = (
    r"server[_ ]error|api_error|internal|timeout|timed out|unavailable|try again|temporar"
    r"|connection|disconnect"
)


def read_failure(
    body: object, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Failure:
    """The failure in an HTTP error's body, or with no status, in an event of a stream."""
    message, labels, code = _parts(body)
    text = f"{labels} {message}"[:4000].lower()
    shown = f"HTTP {status}: {message}" if status else message
    status = status or code
    delay = _retry_after(headers or {}, text)
    kind: ErrorKind = "fatal"
    throttled = False
    if status in (401, 403):
        shown += " (check the API key)" if status == 401 else ""
    elif status == 402 or re.search(_SPENT, text):
        pass
    elif status == 429 and "exceeded your current quota" in text and delay is None:
        pass  # Gemini says this of its per-minute limits too, but then it names a delay
    elif status == 413 or re.search(_OVERFLOW, text):
        kind = "overflow"
    elif status in (429, 529) or (status == 503 and delay is not None):
        kind, throttled = "transient", True
    elif status is None or status >= 500:
        throttled = bool(re.search(_THROTTLED, text))
        if status or throttled or re.search(_TRANSIENT, text):
            kind = "transient"
    elif status in (408, 409):
        kind = "transient"
    return Failure(shown, kind, refused=True, throttled=throttled, retry_after=delay, status=status)


def _parts(body: object) -> tuple[str, str, int | None]:
    """The message, the type and code words, and the HTTP status that an error object holds."""
    if isinstance(body, str):
        with suppress(ValueError):
            body = loads(body)
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return str(body or "").strip() or "the server gave no reason", "", None
    message = str(body.get("message") or body.get("detail") or dumps(body).decode())
    metadata = body.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter's upstream error
        message += f": {_parts(metadata['raw'])[0]}"
    code = str(body.get("code"))
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else None
    return message, f"{body.get('type')} {code}", status


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / scale):
                return max(seconds, 0.0)
    if date := headers.get("retry-after"):
        from email.utils import parsedate_to_datetime

        with suppress(ValueError):
            return max(parsedate_to_datetime(date).timestamp() - time.time(), 0.0)
    if hint := re.search(r"(?:retry|try again) in (\d+(?:\.\d+)?) ?(ms|s)", text):
        return float(hint[1]) / (1000 if hint[2] == "ms" else 1)
    return None
