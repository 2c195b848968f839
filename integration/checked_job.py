"""Runs a checked job with the installed product, as most users have it.

That is an ordinary user, on a system that allows no namespaces. Started by root on Linux, it
installs this checkout for the system's Python and runs it as `nobody`. Any other user runs the
commands that lie beside the present Python. The model is a script on loopback.
"""

import argparse
import ctypes
import errno
import json
import os
import platform
import pwd
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.default_model import make_default
from tests.support.model_server import ModelServer
from tests.support.place import BIN, Place
from tests.support.repositories import commit
from tests.support.scripted_job import item, job_arguments, run_own_command

ROOT = Path(__file__).resolve().parents[1]
CHECK = "! grep -s bad *.txt"


def install(folder):
    """Root's own Python often lies where no other user can reach it."""
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
    options = ["--no-compile", "--disable-pip-version-check", "--root-user-action=ignore"]
    subprocess.run([*pip, *options, "--constraint", ROOT / "constraints.txt", ROOT], check=True)
    return folder / "bin"


def refuse_namespaces():
    """Make `unshare` fail in this process and all that it starts, as it does in a container."""
    unshare = {"x86_64": 272, "aarch64": 97}[platform.machine()]
    instructions = [
        (0x20, 0, 0, 0),  # load the number of the call
        (0x15, 0, 1, unshare),  # if it is another, skip the next instruction
        (0x06, 0, 0, 0x50000 | errno.EPERM),  # fail
        (0x06, 0, 0, 0x7FFF0000),  # allow
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
    no_new_privileges, set_seccomp, with_filter = 38, 22, ctypes.c_ulong(2)
    assert prctl(no_new_privileges, ctypes.c_ulong(1), zero, zero, zero) == 0
    assert prctl(set_seccomp, with_filter, program, zero, zero) == 0


def run_job(root, server):
    place, programs, account = Place(root), BIN, {}
    make_default(server, place.home)
    commit(place, {"notes.txt": "committed\n", "generated/old.txt": ""})
    place.write("notes.txt", "uncommitted\n")
    outside = place.write(place.root / "home/outside", "mine\n")
    items = [
        item("good", "echo good > good.txt"),
        item("mended", "echo bad > mended.txt", "echo good > mended.txt"),
        item("broken", "echo bad > broken.txt"),
        item("careless", f"echo gone > {outside}; echo good > careless.txt"),
        item("generated", "echo good > generated/new.txt"),
    ]
    job = [*job_arguments(place, items), "--check", CHECK, "--merge-check", CHECK, "--merge"]
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        subprocess.run(["chown", "-R", f"{nobody.pw_uid}:{nobody.pw_gid}", root], check=True)
        os.chown(place.cwd / "generated", 0, 0)  # as a container would have made it
        programs = install(root / "venv")
        place.env["PATH"] = f"{programs}:/usr/local/bin:/usr/bin:/bin"

    def run(program, *arguments):
        done = subprocess.run(
            [programs / program, *arguments],
            cwd=place.cwd,
            env=place.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
            **account,
        )
        print(done.stdout, flush=True)
        return done.stdout

    sandbox = "Seatbelt"
    if sys.platform == "linux":
        refuse_namespaces()
        sandbox = "with no namespace"
    assert sandbox in run("coordinator", "--doctor")
    said = run("subagents", *job)
    if account:
        assert f"sudo chown -R $USER {place.cwd}/generated" in said
        os.chown(place.cwd / "generated", account["user"], account["group"])
        run("subagents", "merge", "good", "mended", "careless", "generated")

    lines = map(json.loads, (place.root / "out.jsonl").read_text().splitlines())
    unmerged = [(line["item"]["item"], line["status"]) for line in lines if not line["merged"]]
    assert unmerged == [("broken", "failed")], unmerged
    files = {path.stem: path.read_text() for path in place.cwd.rglob("*.txt")}
    good = dict.fromkeys(["good", "mended", "careless", "new"], "good\n")
    assert files == good | {"notes": "uncommitted\n", "old": ""}, files
    assert outside.read_text() == "mine\n"


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.umask(0o022)
    # Not in $TMPDIR, which may be closed to `nobody`, and which on macOS every child may write.
    with tempfile.TemporaryDirectory(dir="/tmp") as name, ModelServer(run_own_command) as server:
        run_job(Path(name).resolve(), server)
    print("checked job: ok")


if __name__ == "__main__":
    main()
