"""Packs and unpacks what a release saved: a home, a project and a job's output file.

The archives in `tests/subagents/saved/` name their root `/ROOT`, so that they work anywhere.
`integration/released_data.py save` makes them.
"""

import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

from tests.support.model_server import Reply

SAVED = Path(__file__).parents[1] / "subagents/saved"
PLACEHOLDER = "/ROOT"
PRICES = {"input": 1, "output": 2}


def obey(request):
    """The model of the saved sessions. It makes the calls that its latest orders list, in turn.

    An order is a line: `Run: COMMAND`, or `Call: JSON` for the `subagent` tool.
    """
    orders, made = [], 0
    for message in request.messages:
        found = re.findall(r"^(Run|Call): (.*)$", message.text, re.MULTILINE)
        if message.role == "user" and found:
            orders, made = found, 0
        elif message.role == "tool":
            made += 1
    if made >= len(orders):
        return "Done."
    kind, text = orders[made]
    if kind == "Run":
        return Reply(calls=[("bash", {"command": text})])
    return Reply(calls=[("subagent", json.loads(text))])


def _folder_names(project):
    """What both releases call a project's folders in the home. Never follow today's code here."""
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()
    label = re.sub(r"[^A-Za-z0-9._]+", "-", project).strip("-")[-80:]
    return {
        "sessions": f"{label}-{digest[:8]}",
        "worktrees": f"project-{digest[:12]}",
        "checkpoints": digest[:16],
    }


def _change_root(place, old_root, new_root):
    """Rewrite the paths in the place's files, and the folder names that are made from a path."""
    replacements = {old_root: new_root}
    for kind, new_name in _folder_names(f"{new_root}/project").items():
        for folder in list(place.home.glob(f"{kind}/*/")):
            replacements[f"{kind}/{folder.name}"] = f"{kind}/{new_name}"
            folder.rename(folder.with_name(new_name))
    pattern = re.compile("|".join(map(re.escape, replacements)))

    def rewrite(text):
        return pattern.sub(lambda match: replacements[match[0]], text)

    for path in list(place.root.rglob("*")):
        if path.is_symlink():
            target = rewrite(os.readlink(path))
            path.unlink()
            path.symlink_to(target)
        elif path.is_file():
            text = os.fsdecode(path.read_bytes())
            if pattern.search(text):
                path.write_bytes(os.fsencode(rewrite(text)))


def pack(place, archive):
    """Each test brings its own models and settings. The place is of no use afterwards."""
    for name in ("models.json", "settings.json"):
        (place.home / name).unlink()
    _change_root(place, str(place.root), PLACEHOLDER)
    anonymous = ["--owner=0", "--group=0", "--numeric-owner", "--sort=name"]
    # An overlay's trial device and the kernel's work folder, which not every user can unpack.
    left_out = ["--exclude=trial/whiteout", "--exclude=work/work"]
    names = ["home/.coordinator", *sorted(set(os.listdir(place.root)) - {"home"})]
    command = ["tar", "-czf", archive, *anonymous, *left_out, "-C", place.root, *names]
    subprocess.run(command, check=True)


def unpack(place, case):
    """Put a case, such as `0.2/job-merged`, into an empty place. Returns its session's path.

    Files get the present time, because old checkpoints would expire.
    """
    subprocess.run(["tar", "-xzpmof", SAVED / f"{case}.tar.gz", "-C", place.root], check=True)
    _change_root(place, PLACEHOLDER, str(place.root))
    (session,) = place.home.glob("sessions/*/*.jsonl")
    return session
