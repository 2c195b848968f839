"""The `write` tool."""

import codecs

from coordinator.errors import UsageError
from coordinator.text import counted
from coordinator.tools.context import ToolContext
from coordinator.tools.editing.replacing import diff_of
from coordinator.tools.editing.writing import change_file
from coordinator.tools.output import decode
from coordinator.tools.specs import WriteArgs
from coordinator.tools.versions import SeenVersions
from coordinator.tools.workspace import ToolResult, text_result
from coordinator.transcript.codec import mend_surrogates


async def write(context: ToolContext, versions: SeenVersions, call: WriteArgs) -> ToolResult:
    content = mend_surrogates(call.content).encode()

    def change(name: str, old: bytes) -> tuple[bytes, ToolResult]:
        # `read` shows neither a BOM nor CRLF, so the model cannot be expected to repeat them.
        new = content
        if b"\r" not in new and 0 < old.count(b"\r\n") == old.count(b"\n"):
            new = new.replace(b"\n", b"\r\n")
        if old.startswith(codecs.BOM_UTF8):
            new = codecs.BOM_UTF8 + new.removeprefix(codecs.BOM_UTF8)
        if "\ufffd" in call.content and decode(old).encode() != old:
            raise UsageError(
                f"\ufffd stands for bytes in {name} that are not UTF-8, and writing it would "
                "lose them. Use edit, which keeps them."
            )
        kept = "" if new == content else ", keeping its line ends and BOM"
        text = f"Wrote {counted(len(new), 'byte')} to {name}{kept}."
        details = {"path": name}
        if old:
            diff = diff_of(name, old, new, context.shared.secrets.redact)
            if diff.text:
                details |= diff.details()
        return new, text_result(text, details=details)

    return await change_file(context, versions, call.path, change, create=True)
