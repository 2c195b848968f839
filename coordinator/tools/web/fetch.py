"""A call of `web_fetch`, from its address to its result."""

import sys
from collections.abc import Sequence
from pathlib import Path

import anyio

from coordinator.errors import UsageError
from coordinator.redaction import Secrets
from coordinator.text import one_line
from coordinator.tools.output import head_of
from coordinator.tools.web.charsets import decode, label_of_page
from coordinator.tools.web.download import MAX_DOWNLOAD, Download, download
from coordinator.tools.workspace import ToolResult, text_result

_HTML = ("text/html", "application/xhtml+xml")
_BINARY = ("image/png", "image/jpeg", "image/gif", "audio/", "video/", "font/", "application/pdf")
_ERROR_PAGE = 2000
_READABLE = Path(__file__).with_name("readable.py")


async def fetch(
    address: str, allowed: Sequence[str], timeout: float, secrets: Secrets, scratch: Path
) -> ToolResult:
    """`scratch` gets the whole of a page that is too long to show."""
    with anyio.move_on_after(timeout):
        page = await download(address.strip().strip("<>"), allowed)
        body = secrets.head(page.body, MAX_DOWNLOAD)
        html = page.content_type in _HTML
        text = await _markdown(page, body, timeout) if html else _text(page, body)
        text, source = secrets.redact(text) or "(no text)", one_line(secrets.redact(str(page.url)))
        if page.status >= 300:
            failure = f"{source} answered HTTP {page.status}.\n\n{text[:_ERROR_PAGE]}"
            return text_result(failure, is_error=True)
        cut = f", of which only the first {MAX_DOWNLOAD >> 20} MB were read" * (body != page.body)
        return text_result(head_of(f"[From {source}{cut}]\n\n{text}", scratch))
    raise UsageError(f"Gave up on {one_line(address)} after {timeout:g} s.")


async def _markdown(page: Download, body: bytes, timeout: float) -> str:
    seconds = str(int(min(timeout, 3600)) + 1)
    label, charset = label_of_page(body, page.charset), ""  # with none, the program guesses
    if label:
        body, charset = decode(body, label).encode(), "utf-8"
    command = [sys.executable, "-P", str(_READABLE), charset, str(page.url), seconds]
    done = await anyio.run_process(command, input=body or b" ", check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(f"Cannot read the page from {page.url.host}: {one_line(cause)}")
    return done.stdout.decode()


def _text(page: Download, body: bytes) -> str:
    text = decode(body, page.charset)
    if page.content_type.startswith(_BINARY) or "\0" in text[:8192]:
        raise UsageError(
            f"That address holds {one_line(page.content_type, 80)}, which is not text."
        )
    return text
