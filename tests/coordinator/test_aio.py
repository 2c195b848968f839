"""The asynchronous building blocks."""

import math
import os

import anyio
import pytest
from hypothesis import given, strategies as st

from coordinator.aio import (
    LineSplitter,
    Notifier,
    PausableTimeout,
    background_tasks,
    read_chunks,
    read_lines,
)

CHUNKS = st.lists(st.text("ab \r\n\u2028", max_size=8).map(str.encode), max_size=12)


@given(CHUNKS, st.integers(0, 10))
def test_lines_do_not_depend_on_where_the_chunks_end(chunks, limit):
    splitter = LineSplitter(limit)
    lines = [line for chunk in [*chunks, b"\n"] for line in splitter.feed(chunk)]
    whole = [None if len(line) > limit else line.strip() for line in b"".join(chunks).split(b"\n")]
    assert lines == [line for line in whole if line != b""]


def test_a_long_line_is_refused_once_and_before_it_ends():
    splitter = LineSplitter(3)
    fed = [splitter.feed(chunk) for chunk in (b"abc", b"d", b"efgh", b"\nok\n")]
    assert fed == [[], [None], [], [b"ok"]]


@pytest.mark.anyio
async def test_a_pipe_and_a_file_are_read_to_a_last_line_with_no_end(tmp_path):
    data = b"one\r\n\ntwo"
    (tmp_path / "file").write_bytes(data)
    pipe, writer = os.pipe()
    os.write(writer, data)
    os.close(writer)
    for source in (pipe, tmp_path / "file"):
        with open(source, "rb") as file:
            lines = [line async for line in read_lines(read_chunks(file.fileno()), math.inf)]
        assert lines == [b"one", b"two"]


@pytest.mark.anyio
async def test_a_notifier_wakes_all_who_wait_each_time_and_keeps_nothing_for_later():
    notifier, woken, count = Notifier(), [], 0

    async def wait_until(number):
        await notifier.wait_for(lambda: count >= number)
        woken.append(number)

    async def wait_once():
        await notifier.wait()
        woken.append(0)

    notifier.notify()
    async with background_tasks() as tasks:
        tasks.start_soon(wait_once)
        tasks.start_soon(wait_until, 1)
        tasks.start_soon(wait_until, 2)
        for expected in ([], [0, 1], [0, 1, 2]):
            await anyio.wait_all_tasks_blocked()
            assert sorted(woken) == expected
            count += 1
            notifier.notify()


@pytest.mark.anyio
async def test_a_timeout_stands_still_until_its_last_pause_ends():
    timeout = PausableTimeout(600)
    with timeout.paused():
        left = timeout.left
        with timeout.paused():
            await anyio.lowlevel.checkpoint()
        assert (timeout.left, timeout.scope.deadline) == (left, math.inf)
    assert 0 < timeout.left <= left


@pytest.mark.anyio
async def test_background_tasks_end_with_a_block_whose_error_is_not_wrapped():
    with pytest.raises(KeyError):
        async with background_tasks() as tasks:
            tasks.start_soon(anyio.sleep_forever)
            raise KeyError


async def test_a_plain_file_is_read_where_its_end_is_never_called_readable(tmp_path, monkeypatch):
    async def as_kqueue_does_at_the_end(descriptor):
        pytest.fail("This would wait for ever on macOS")

    monkeypatch.setattr(anyio, "wait_readable", as_kqueue_does_at_the_end)
    (tmp_path / "prompt.md").write_text("Hello")
    with open(tmp_path / "prompt.md") as file:
        assert [chunk async for chunk in read_chunks(file.fileno())] == [b"Hello"]
