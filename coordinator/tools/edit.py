"""The `edit` tool."""

from coordinator.errors import UsageError
from coordinator.text import counted
from coordinator.tools.context import ToolContext
from coordinator.tools.editing.replacing import apply_edits
from coordinator.tools.editing.writing import change_file
from coordinator.tools.specs import EditArgs
from coordinator.tools.versions import SeenVersions
from coordinator.tools.workspace import ToolResult, text_result
from coordinator.transcript.codec import mend_surrogates


async def edit(context: ToolContext, versions: SeenVersions, call: EditArgs) -> ToolResult:
    for replacement in call.edits:
        replacement.newText = mend_surrogates(replacement.newText)

    def change(name: str, old: bytes) -> tuple[bytes, ToolResult]:
        new, diff = apply_edits(name, old, call.edits, context.shared.secrets.redact)
        if new == old:
            raise UsageError("Nothing changed: newText is the same as oldText.")
        text = f"Made {counted(len(call.edits), 'edit')} in {name}."
        return new, text_result(text, details={"path": name, **diff.details()})

    return await change_file(context, versions, call.path, change, create=False)
