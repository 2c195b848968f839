"""Reads a provider's error and decides what can be done about it."""

import re
from collections.abc import Mapping
from contextlib import suppress

from coordinator.providers import rate_headers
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
        blocking: bool | None = None,
        retry_after: float | None = None,
        status: int | None = None,
        provider_message: str = "",
        cure: str = "",
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.refused = refused
        """The provider took on no work, unless the reply had already begun."""
        self.throttled = throttled
        """The provider asked for less traffic."""
        self.blocking = refused and kind == "fatal" if blocking is None else blocking
        """Every other request to this model would fail too, until the user does something. That
        is the default for one that cannot get through, as with an untrusted certificate."""
        self.retry_after = retry_after
        self.status = status
        self.provider_message = provider_message
        """The provider's own words, with nothing added. Empty if the provider gave no error."""
        self.cure = cure
        """What the user can do about an error of their account."""


_OVERFLOW = (
    r"(prompt|input) (is )?too long|context[_ ]?(length|window|size)[_ ]?(has been )?exceed"
    r"|exceed\w*[_ ].{0,40}context[_ ](length|window|size|limit)|maximum (context|prompt) length"
    r"|(longer|greater) than .{0,30}(context|model) length|input token count.{0,40}exceeds"
    r"|request[_ ]too[_ ]large|reduce the length of the messages|exceeded model token limit"
    r"|(prompt|input|body).{0,40}exceeds (the )?(max\w* (allowed )?(input )?length|\d+ bytes)"
    r"|prompt token count.{0,20}exceeds|configured context size|range of input length"
)
_MAYBE_OVERFLOW = r"too many tokens|token limit exceeded"  # also said of limits for each minute
_SPENT = (
    r"insufficient[_ ](quota|credits|balance|funds)|credit balance|billing_(error|hard_limit)"
    r"|spend(ing)?[_ ](limit|cap)|usage[_ ]?limit|out of budget|budget (has been )?exceeded"
    r"|available balance|(monthly|today's) .{0,40}allowance|^\S+ 1308 "
)
_NO_ACCESS = (
    r"api[_ ]key.{0,20}(not valid|invalid|expired)|(invalid|incorrect)[_ ](x-)?api[_ -]key"
    r"|authentication_error|(organization|account) (has been|is) (disabled|suspended)"
)
_ACCOUNT_ERRORS = (
    (
        r"anthropic-workspace-id",
        "use a key that belongs to one workspace, or set "
        "ANTHROPIC_CUSTOM_HEADERS='anthropic-workspace-id: YOUR_ID'",
    ),
    (
        r"quota exceeded for metric.{0,200}limit: 0\b|free tier is not available",
        "this key's plan does not include the model: turn on billing for its project, or choose "
        "another model",
    ),
    (
        r"perday|free-models-per-day",
        "today's quota is used up: continue tomorrow, move to a paid or higher plan, or choose "
        "another model",
    ),
    (
        r"location is not supported|unsupported_country|unsupported countries",
        "the provider does not serve the region that you or your proxy connect from: choose "
        "another provider",
    ),
    (r"data_residency_mismatch", "use the address of your project's region as the base URL"),
)
"""The words of an error that every request would get, and its cure."""
_TOP_UP = "add credit or raise the limit in your account with the provider"
_POLICY_CODE = r"cyber_policy|bio_policy|policy_violation|content_filter"
_POLICY_WORDS = r"moderation|flagged|guardrail"
_NO_MODEL = r"not a valid model|invalid model|model.{0,80}(not found|does not exist)"
_ABOUT_CONTENT = r"content|<html"
_THROTTLED = (
    r"rate[_ ]?limit|too many requests|overloaded|servers?[_ ](is |are )?(currently )?busy"
    r"|slow[_ ]down|throttl|high demand|at capacity|resource[_ ]?exhausted|admission ceiling"
    r"|rate increased too quickly"
)
_TRANSIENT = (
    r"server[_ ]?error|api_error|internal|timeout|timed out|unavailable|temporar|upstream"
    r"|try (your request )?again|(retry|repeat) (your|the) request|connection|disconnect|network"
    r"|socket|\be(conn[a-z]+|timedout|pipe)\b|fetch failed|terminated|\b5(0[0234]|2[045])\b"
    r"|provider (returned|ended|reported)|stream.{0,40}(interrupted|failed|ended|cut short)"
    r"|empty response|before (completing|it was complete)"
)


def read_failure(
    body: object, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Failure:
    """The failure in an HTTP error's body, or with no status, in an event of a stream."""
    message, labels, code = _parts(body)
    text, headers = f"{labels} {message}"[:4000].lower(), headers or {}
    shown = f"HTTP {status}: {message}" if status else message
    status = status or code
    delay = rate_headers.retry_after(headers, text)
    kind: ErrorKind = "fatal"
    throttled = blocking = False
    cure = next((cure for words, cure in _ACCOUNT_ERRORS if re.search(words, text)), "")
    if re.search(_POLICY_CODE, labels) or (status == 403 and re.search(_POLICY_WORDS, text)):
        kind, cure = "declined", ""
    elif cure:
        blocking = True
    elif status in (401, 403) or re.search(_NO_ACCESS, text):
        if status == 401 or re.search(_NO_ACCESS, text):
            cure = "check the API key"
        blocking = status != 403 or not re.search(_ABOUT_CONTENT, text)
    elif status == 402 and delay is not None:  # OpenRouter holds credit for requests in flight
        kind, throttled = "transient", True
    elif status == 402 or re.search(_SPENT, text):
        blocking, cure = True, _TOP_UP
    elif status == 429 and "exceeded your current quota" in text and delay is None:
        # Gemini says this of its per-minute limits too, but then it names a delay.
        blocking, cure = True, _TOP_UP
    elif status == 413 or re.search(_OVERFLOW, text):
        kind = "overflow"
    elif status in (429, 529) or (status == 503 and delay is not None):
        kind, throttled = "transient", True
        delay = rate_headers.until_reset(headers) if delay is None else delay
    elif re.search(_MAYBE_OVERFLOW, text) and not re.search(_THROTTLED, text):
        kind = "overflow"
    elif status is None or status >= 500:
        throttled = bool(re.search(_THROTTLED, text))
        if status or throttled or re.search(_TRANSIENT, text):
            kind = "transient"
    elif status in (408, 409):
        kind = "transient"
    else:
        blocking = status < 400 or status == 404 or bool(re.search(_NO_MODEL, text))
    return Failure(
        shown,
        kind,
        refused=True,
        throttled=throttled,
        blocking=blocking,
        retry_after=delay,
        status=status,
        provider_message=message,
        cure=cure,
    )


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
    code = str(body.get("code"))
    # Only the ID of Gemini's quota tells a daily limit from one for each minute.
    quotas = re.findall(r'"quotaId":"([\w-]+)"', dumps(body.get("details")).decode())
    labels = " ".join([str(body.get("type")), code, *quotas])
    metadata = body.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter's upstream error
        inner_message, inner_labels, _ = _parts(metadata["raw"])
        message += f": {inner_message}"
        labels += f" {inner_labels}"
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else None
    return message, labels, status
