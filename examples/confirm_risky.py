"""An extension that asks before a risky shell command, and names the child that wants to run it.

    coordinator -e examples/confirm_risky.py

With nobody to ask, as in print mode, such a command is blocked. The patterns catch slips, not a
model that tries to get around them.
"""

import re

from coordinator import Call, ExtensionAPI

RISKS = {
    "deletes recursively": r"\brm\s[^;&|\n]*(?<!\S)(-[a-zA-Z]*[rR]|--recursive)|\s-delete\b",
    "runs as root": r"\b(sudo|doas)\s",
    "overwrites a remote branch": r"\bgit\s[^;&|\n]*\bpush\b[^;&|\n]*\s(-f\b|--force|\+\w)",
    "discards uncommitted work": r"\bgit\s[^;&|\n]*\b(reset\s[^;&|\n]*--hard|clean\s+-\w*f)",
    "runs a downloaded script": r"\b(curl|wget)\s[^;\n]*\|\s*(ba|z)?sh\b",
    "opens files to everyone": r"\bchmod\s[^;&|\n]*\b0?777\b",
    "writes to a disk": r"\bmkfs\b|\bdd\s[^;&|\n]*\bof=/dev/(?!null)",
}


def setup(api: ExtensionAPI) -> None:
    @api.on_tool_call
    async def confirm(call: Call) -> str | None:
        command = str(call.arguments.get("command", "")) if call.name == "bash" else ""
        joined = command.replace("\\\n", " ")
        risk = next((risk for risk, pattern in RISKS.items() if re.search(pattern, joined)), None)
        if risk is None:
            return None
        if not api.host.ui.interactive:
            return f"this command {risk}, and nobody is there to approve it"
        who = f"Subagent {call.session.label}" if call.session.owner else "The agent"
        if await api.host.ui.confirm(f"{who} wants to run a command that {risk}", command):
            return None
        return "the user declined this command; do not try it another way"
