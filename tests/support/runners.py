"""The scripted ACP agent as a runner, and ways to see what it was sent."""

import json
import sys
from pathlib import Path

from coordinator import Transcript
from tests.support.scripts import Cast, child

AGENT = Path(__file__).with_name("acp_agent.py")


class ScriptedRunner:
    """Named `other`. Each of `turns` answers one prompt; `acp_agent.py` shows their steps."""

    def __init__(self, place, *turns, forgets=False, stateless=False, **entry):
        self.place, self.folder = place, place.home.parent / ".codex"
        place.write(
            self.folder / "script.json",
            {"turns": turns, "forgets": forgets, "stateless": stateless},
        )
        arguments = ["-IS", str(AGENT), str(self.folder)]
        self.entry = {
            "command": sys.executable,
            "args": arguments,
            "writable": ["~/.codex"],
        } | entry

    def session(self, script=None, source=None, *, subagents=None, **options):
        settings = {"runners": {"other": self.entry}} | (subagents or {})
        return self.place.session(script or Cast(), source, subagents=settings, **options)

    @property
    def heard(self):
        log = self.folder / "heard.jsonl"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    @property
    def methods(self):
        return [message["method"] for message in self.heard if "method" in message]

    @property
    def prompts(self):
        sent = (message for message in self.heard if message.get("method") == "session/prompt")
        return [message["params"]["prompt"][0]["text"] for message in sent]


def cost(dollars, currency="USD"):
    amount = {"amount": dollars, "currency": currency}
    return {"update": "usage_update", "used": 1, "size": 9, "cost": amount}


def messages_of(session, name):
    entries = Transcript.load(child(session, name).path).entries
    return [entry["message"] for entry in entries if "message" in entry]
