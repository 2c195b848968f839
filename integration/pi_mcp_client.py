"""Pi as the client of `subagents mcp`, set up with the line in docs/mcp-server.md.

One Pi gets a child's report, starts another child and quits. A second Pi, with a new server, gets
that child's report too. All models are a script on loopback. `node` must be on PATH.

    python integration/pi_mcp_client.py node_modules/@earendil-works/pi-coding-agent
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.support.default_model import make_default  # noqa: E402
from tests.support.model_server import ModelServer, Reply  # noqa: E402
from tests.support.place import Place  # noqa: E402

TOOL = "mcp__subagents__subagent"
STEPS = {
    "Delegate": [
        {"action": "start", "task": "quick"},
        {"action": "start", "task": "slow", "name": "slow", "wait": False},
    ],
    "Collect": [{"action": "status"}, {"action": "wait", "id": "slow"}],
}


def script_for(restarted):
    def script(request):
        if TOOL in request.tools:
            steps = STEPS[request.prompts[-1]][len(request.results) :]
            answer = "\n".join(result.text for result in request.results)
            return Reply(calls=[(TOOL, steps[0])]) if steps else answer
        if not request.results:
            hold = restarted if request.prompts[0] == "slow" else None
            return Reply("Reading", [("read", {"path": "secret.txt"})], hold=hold)
        return f"{request.prompts[0]} read {request.results[0].text}"

    return script


def check(what, holds, output):
    print(f"{'ok' if holds else 'FAILED':<7}{what}")
    if not holds:
        raise SystemExit(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder of Pi's npm package")
    folder = parser.parse_args().folder.resolve()
    program = folder / json.loads((folder / "package.json").read_text())["bin"]["pi"]
    set_up = re.search(r"`pi (mcp add .*)`", (ROOT / "docs/mcp-server.md").read_text())[1]
    restarted = threading.Event()

    with tempfile.TemporaryDirectory() as root, ModelServer(script_for(restarted)) as server:
        place = Place(root)
        place.write("secret.txt", "swordfish")
        for home in (place.home, place.home.parent / ".pi/agent"):
            make_default(server, home)

        def pi(*arguments):
            done = subprocess.run(
                ["node", program, *arguments],
                cwd=place.cwd,
                env=place.env | {"PI_OFFLINE": "1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=120,
            )
            if done.returncode:
                raise SystemExit(f"pi {arguments[0]} failed: {done.stdout}{done.stderr}")
            return done.stdout

        pi(*shlex.split(set_up))
        said = pi("mcp", "list")
        check("Pi connects and lists the tool", re.search(r"\bsubagent\b", said), said)
        said = pi("-p", "Delegate")
        check("a blocking start returns the report", "quick read swordfish" in said, said)
        restarted.set()
        said = pi("-p", "Collect")
        check("a new server finds the interrupted child", "1 interrupted" in said, said)
        check("wait continues it", "slow read swordfish" in said, said)
        said = place.run("subagents", "list", "--json").stdout
        statuses = [child["status"] for child in json.loads(said)["children"]]
        check("subagents list shows both, done", statuses == ["done", "done"], said)


if __name__ == "__main__":
    main()
