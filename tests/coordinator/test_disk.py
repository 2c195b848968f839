"""Appending lines beside other writers, and through crashes."""

import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from coordinator.disk import append_line
from coordinator.errors import describe
from tests.support.disk import Disk


def test_a_new_file_and_its_folders_are_private(tmp_path):
    path = tmp_path / "a/b/log"
    append_line(path, b"one", sync=False)
    append_line(path, b"two", sync=False)
    assert path.read_bytes() == b"one\ntwo\n"
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (path, *path.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]


@pytest.mark.parametrize("first_is_synced", [False, True])
def test_a_synced_line_and_those_before_it_survive_a_power_cut(tmp_path, first_is_synced):
    path = tmp_path / "a/b/log"
    with Disk(tmp_path) as disk:
        append_line(path, b"one", sync=first_is_synced)
        append_line(path, b"two", sync=True)
        append_line(path, b"three", sync=False)
    assert disk.survivors("log") == {path: b"one\ntwo\n"}


def test_a_line_that_was_cut_short_is_an_error_and_does_not_spoil_the_next(tmp_path, monkeypatch):
    path, write = tmp_path / "log", os.write
    with monkeypatch.context() as full_disk:
        full_disk.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:2]))
        with pytest.raises(OSError, match="No space"):
            append_line(path, b"one", sync=False)
    append_line(path, b"two", sync=False)
    assert path.read_bytes() == b"on\ntwo\n"


def test_lines_that_are_appended_at_once_stay_whole(tmp_path):
    path = tmp_path / "new/log"
    lines = [b"%03d" % number * 3000 for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda line: append_line(path, line, sync=False), lines))
    assert sorted(path.read_bytes().split()) == lines


def test_errors_name_the_cure_for_a_full_disk_and_for_another_users_folder(tmp_path, monkeypatch):
    assert "subagents prune" in describe(OSError(errno.ENOSPC, "No space left on device"))
    refused = PermissionError(errno.EACCES, "Permission denied", str(tmp_path / "made by/a/new"))
    (tmp_path / "made by/a").mkdir(parents=True)
    assert "chown" not in describe(refused)
    if os.geteuid() == 0:
        for folder in ("made by", "made by/a"):
            os.chown(tmp_path / folder, 1, 1)
        assert f"sudo chown -R $USER '{tmp_path}/made by'" in describe(refused)
    monkeypatch.setattr(os, "geteuid", lambda: 54321)  # nothing on the way is the user's
    assert "chown" not in describe(refused)
