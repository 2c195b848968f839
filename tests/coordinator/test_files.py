"""Reading edited files, and replacing files in one step."""

import os
import stat
import time

import pytest
from hypothesis import given, strategies as st

from coordinator.errors import ConfigError
from coordinator.files import (
    MAX_FILE_BYTES,
    atomic_write,
    content_stamp_of,
    is_settled,
    read_text,
    stamp_of,
    write_private,
)


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff"))))
def test_what_is_written_is_read_back(tmp_path_factory, parts):
    path = tmp_path_factory.getbasetemp() / "round-trip"
    write_private(path, parts)
    assert read_text(path) == "".join(parts)


def test_a_private_file_is_written_through_a_link_into_private_folders(tmp_path):
    link, real = tmp_path / "link", tmp_path / "a/b/file"
    link.symlink_to(real)
    write_private(link, ["text"])
    assert link.is_symlink()
    assert real.read_text() == "text"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (real, *real.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]


@pytest.mark.parametrize("fails", ["in the block", "before the replacement"])
def test_a_failed_write_changes_nothing(tmp_path, fails):
    def fail(when):
        if when == fails:
            raise KeyError

    path = tmp_path / "file"
    path.write_text("old")
    writing = atomic_write(path, 0o600, before_replace=lambda: fail("before the replacement"))
    with pytest.raises(KeyError), writing as file:
        file.write(b"new")
        fail("in the block")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"file": "old"}


def test_all_content_is_synced_before_it_gets_the_name(tmp_path, monkeypatch):
    path, synced = tmp_path / "file", []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((os.fstat(fd).st_size, path.exists()))
    )
    write_private(path, ["four"])
    assert synced == [(4, False)]


def test_reading_drops_a_bom_and_names_what_is_wrong(tmp_path):
    path = tmp_path / "file"
    assert read_text(path) is None
    path.write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    assert read_text(path) == "one\ntwo"
    path.write_bytes(b"one\n\xff")
    with pytest.raises(ConfigError, match="line 2: not UTF-8"):
        read_text(path)
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(ConfigError, match="over 8 MB"):
        read_text(path)


@pytest.mark.parametrize(
    ("change", "changes_content_stamp"),
    [
        (lambda path: path.write_text("new"), True),
        (lambda path: path.chmod(0o700), True),
        (lambda path: os.link(path, f"{path}.link"), False),
        (lambda path: path.rename(f"{path}.moved").rename(path), False),
    ],
)
def test_which_changes_each_stamp_shows(tmp_path, change, changes_content_stamp):
    path = tmp_path / "file"
    path.write_text("old")
    before = path.stat()
    while not is_settled(before.st_ctime_ns, time.time_ns()):
        time.sleep(0.005)
    assert stamp_of(path.stat()) == stamp_of(before)
    change(path)
    assert stamp_of(path.stat()) != stamp_of(before)
    assert (content_stamp_of(path.stat()) != content_stamp_of(before)) == changes_content_stamp
