"""Drives `coordinator --mode rpc` with Pi's own `RpcClient`, against a loopback model server.

npm install --prefix /tmp/pi @earendil-works/pi-coding-agent@1.11
python -m integration.pi_rpc_client /tmp/pi
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from tests.support.model_server import ModelServer, Reply  # noqa: E402
from tests.support.place import Place  # noqa: E402

PACKAGE = "node_modules/@earendil-works/pi-coding-agent"
EXTENSION = """
from coordinator import Command

def setup(api):
    async def ask(session, text):
        ui = api.host.ui
        questions = ui.confirm("Sure?"), ui.select("Which?", ["a", "b"]), ui.input("Name?")
        answers = [await question for question in (*questions, ui.editor("Text?"))]
        ui.notify(" ".join(map(str, answers)))

    api.add_command(Command("ask", "Ask four questions", ask))
"""


def script(request):
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    if last.text == "delegate":
        return Reply(calls=[("subagent", {"action": "start", "task": "count the files"})])
    if last.text == "hold":
        return Reply("Holding on", hold=threading.Event())
    if last.text.endswith("fail"):
        return Reply(status=500)
    return f"Heard: {last.text[-200:]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pi", type=Path, help="the folder that holds Pi's node_modules")
    args = parser.parse_args()
    package, node = args.pi.resolve() / PACKAGE, shutil.which("node")
    if not package.is_dir():
        parser.error(f"there is no {package}")
    if not node:
        parser.error("node is not on the PATH")
    with tempfile.TemporaryDirectory() as scratch, ModelServer(script) as server:
        place = Place(scratch)
        config = server.models_json(
            cost={"input": 3, "output": 15, "cacheRead": 0, "cacheWrite": 0}
        )
        config["providers"]["local"]["models"].append({"id": "deep", "reasoning": True})
        place.write(place.home / "models.json", config)
        place.write(place.home / "settings.json", {"retry": {"baseDelayMs": 60_000}})
        place.write(place.home / "extensions/ask.py", EXTENSION)
        command = [node, HERE / "pi_rpc/drive.mjs", package]
        return subprocess.run(command, cwd=place.cwd, env=place.env, timeout=120).returncode


if __name__ == "__main__":
    sys.exit(main())
