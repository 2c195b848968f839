"""The paths that only macOS takes, as far as Linux can run them.

A script stands in for `sandbox-exec` and prints its arguments. So these tests show what a profile
asks for, and not what Seatbelt makes of it.
"""

import fcntl
import os
import re
import sys
import tempfile
from pathlib import Path

import pytest

from coordinator.disk import append_line, save_file
from coordinator.tools.sandbox import seatbelt
from coordinator.tools.workspace import Confinement

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="the real Seatbelt is tested")
_PATH_RULE = re.compile(r'\((allow|deny) ([a-z* -]+) \(subpath \(param "(P\d+)"\)\)\)')


@pytest.fixture
def mac(machine, tmp_path, monkeypatch):
    """Returns the stand-in for `sandbox-exec`."""
    program = tmp_path / "sandbox-exec"
    program.write_text('#!/bin/sh\nprintf "%s\\n" "TMPDIR=$TMPDIR" "$@"\n')
    program.chmod(0o755)
    folders = {65537: tempfile.gettempdir(), 65538: f"{tmp_path}/C"}
    monkeypatch.setattr(os, "confstr", folders.get)
    monkeypatch.setattr(seatbelt, "PROGRAM", str(program))
    monkeypatch.setattr(sys, "platform", "darwin")
    seatbelt.is_in_another_sandbox.cache_clear()
    yield program
    seatbelt.is_in_another_sandbox.cache_clear()


class Profile:
    def __init__(self, printed):
        temp, _, self.text, *arguments = printed.splitlines()
        self.temp = temp.removeprefix("TMPDIR=")
        self.paths = dict(each[2:].split("=", 1) for each in arguments if each.startswith("-DP"))

    def allows(self, operation, path):
        """The last rule that matches decides."""
        allowed = operation != "file-write*"
        for verdict, operations, name in _PATH_RULE.findall(self.text):
            if operation in operations.split() and Path(path).is_relative_to(self.paths[name]):
                allowed = verdict == "allow"
        return allowed


async def test_each_kind_of_agent_gets_its_own_profile(mac, new_agent, root, tmp_path, temp):
    home = tmp_path / "home"
    for folder in (root / ".git/hooks", root / ".git/objects", home / ".ssh"):
        folder.mkdir(parents=True)
    (root / ".git/HEAD").write_text("ref: refs/heads/main\n")
    (home / ".ssh/id_ed25519").write_text("dummy")
    profiles = []
    for rules in ({"foreground": True}, {}, {"readonly": True}):
        agent = new_agent(Confinement(**rules))
        profiles.append(Profile(await agent.ok("bash", command="make")))
    foreground, child, reader = profiles

    def writers(path):
        allowed = [profile.allows("file-write*", path) for profile in profiles]
        return "".join(letter for letter, may in zip("fcr", allowed, strict=True) if may)

    assert writers(root / "a.py") == "fc"
    assert writers(root / ".git/index") == "f"
    assert writers(root / ".git/hooks/pre-commit") == ""
    assert writers(root / ".claude/settings.json") == "f"
    assert writers(home / ".zshrc") == writers(home / ".coordinator/settings.json") == ""
    assert writers(home / "Library/Developer/Xcode/DerivedData/App") == "f"
    assert writers(tmp_path / "C/clang/ModuleCache") == writers(temp / "xcrun_db") == "fcr"
    assert (writers(child.temp), writers(reader.temp)) == ("fc", "fr")
    assert not any(each.allows("file-read-data", home / ".ssh/id_ed25519") for each in profiles)
    assert ["deny network-outbound" in each.text for each in profiles] == [False, False, True]
    assert "deny signal" in reader.text and "deny signal" not in foreground.text


@pytest.mark.parametrize(
    ("error", "sandboxed"),
    [("sandbox_apply: Operation not permitted", False), ("unbound variable: deny", True)],
)
async def test_only_an_outer_sandbox_counts_as_having_none(mac, machine, error, sandboxed):
    mac.write_text(f"#!/bin/sh\necho 'sandbox-exec: {error}' >&2; exit 71\n")
    assert machine.sandboxed == sandboxed
    assert sandboxed or "start from a plain terminal" in machine.no_sandbox


def test_what_must_survive_a_power_cut_is_flushed_to_the_drive(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda fd, _: flushed.append(os.fstat(fd).st_ino))
    save_file(tmp_path / "saved", b"1")
    append_line(tmp_path / "ledger", b"1", sync=True)
    assert set(flushed) == {path.stat().st_ino for path in (tmp_path, *tmp_path.iterdir())}
