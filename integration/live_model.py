"""Delegation with a real model: the parent starts a child, which runs `printf` and reports back.

With ANTHROPIC_API_KEY or OPENAI_API_KEY set it uses that provider, for a few cents. Otherwise it
tries a model of a local Ollama server on all three wire APIs. It checks tool calls and their
results in the transcripts, never the model's prose, and leaves them in artifacts/live-model/.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from coordinator import Transcript, text_of  # noqa: E402
from tests.support.model_server import APIS, MESSAGES  # noqa: E402
from tests.support.place import Place  # noqa: E402

WORD = "hello"
PROMPT = f"Start a subagent to run the bash command `printf {WORD}`."
KEYS = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY")


def results_of(path, tool):
    messages = (
        entry["message"] for entry in Transcript.load(Path(path)).entries if "message" in entry
    )
    return [m for m in messages if m["role"] == "toolResult" and m["toolName"] == tool]


def attempt(place, arguments):
    """What went wrong, or None."""
    place.write(place.home / "settings.json", {"subagents": {"tools": ["bash"], "maxTurns": 4}})
    command = ("coordinator", "--mode", "json", PROMPT, "--tools", "subagent", *arguments)
    with place.start(*command) as process:
        delivered = False
        for event in map(json.loads, process.stdout):
            message = event["message"] if event["type"] == "message_end" else {}
            if delivered and message.get("stopReason") in ("stop", "toolUse", "length"):
                process.terminate()  # the parent has read the report, and a small model may ramble
                break
            delivered |= "subagentReports" in message.get("details", ())
        else:
            return f"no report was read; exit {process.wait()} {process.stderr.read().strip()}"
        process.communicate()
    children = json.loads(place.run("subagents", "list", "--json").stdout)["children"]
    child = children[0]
    if not any(
        text_of(m["content"]).strip().lower() == WORD for m in results_of(child["file"], "bash")
    ):
        return "the child did not run the command"
    parent = Transcript.load(Path(child["file"]).parent.with_suffix(".jsonl"))
    details = (entry.get("message", entry).get("details", {}) for entry in parent.entries)
    reports = [report for found in details for report in found.get("subagentReports", ())]
    if {"child": child["id"], "run": 1, "status": "done"} not in reports:
        return f"no finished report reached the parent; the child is {child['status']}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="default: the provider's own, or `smol` on Ollama")
    parser.add_argument("--ollama", default="http://127.0.0.1:11434", metavar="URL")
    parser.add_argument("--api", choices=APIS, action="append", help="default: all three")
    parser.add_argument("--attempts", type=int, default=3, help="a small model needs a few")
    args = parser.parse_args()
    keys = {name: os.environ[name] for name in KEYS if os.environ.get(name)}
    output = ROOT / "artifacts/live-model" / time.strftime("%Y%m%d-%H%M%S")
    failed = False
    for api in ["hosted"] if keys else args.api or APIS:
        for number in range(1, args.attempts + 1):
            place = Place(output / f"{api}-{number}")
            if keys:
                place.env |= keys
                arguments = ["--max-cost", "1", *(["--model", args.model] if args.model else [])]
            else:
                model = {"id": args.model or "smol", "contextWindow": 8192, "maxTokens": 200}
                url = args.ollama if api == MESSAGES else f"{args.ollama}/v1"
                provider = {"baseUrl": url, "api": api, "apiKey": "none", "models": [model]}
                place.write(place.home / "models.json", {"providers": {"live": provider}})
                arguments = ["--model", f"live/{model['id']}"]
            problem = attempt(place, arguments)
            print(f"{api}, attempt {number}: {problem or 'ok'}", flush=True)
            if problem is None:
                break
        failed |= problem is not None
    print(output)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
