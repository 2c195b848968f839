"""Redacts one call's output. A worker knows no secret, so it may cut or split one."""

from coordinator import OnUpdate, ToolResult
from coordinator.redaction import Redactor, Secrets
from coordinator.tools.workspace import redacted

_MAY_HAVE_GAP = 10_000
"""A worker that falls behind skips to the end of the output, and sends a long delta."""


class RemoteOutput:
    def __init__(self, secrets: Secrets, on_update: OnUpdate | None = None) -> None:
        self._secrets = secrets
        self._on_update = on_update
        self._stream = Redactor(secrets)

    def update(self, partial: ToolResult) -> None:
        details = partial.get("details", {})
        if delta := details.get("delta"):
            shown = self._stream.feed(delta.encode()).decode(errors="replace")
            if len(delta) > _MAY_HAVE_GAP:
                shown = self._secrets.redact_cut(shown, truncated=True)
            details["delta"] = shown
        if self._on_update:
            self._on_update(self._redacted(partial, truncated=True))

    def finish(self, result: ToolResult) -> ToolResult:
        result = self._redacted(result, truncated=result.get("details", {}).get("truncated", False))
        if self._on_update and (rest := self._stream.finish().decode(errors="replace")):
            self._on_update({"content": result["content"], "details": {"delta": rest}})
        return result

    def _redacted(self, result: ToolResult, *, truncated: bool) -> ToolResult:
        secrets, details = self._secrets, result.get("details", {})
        for block in result["content"]:
            if block["type"] == "text":
                block["text"] = secrets.redact_cut(block["text"], truncated=truncated)
        if diff := details.get("diff"):
            details["diff"] = secrets.redact_cut(diff, truncated=details.get("diffCut", False))
        return redacted(secrets, result)
