"""A ledger keeps any entry, and survives cut-off and repeated lines."""

import os
import random

from hypothesis import given, settings, strategies as st

from subagents.merging import entries
from subagents.merging.entries import (
    Commit,
    Delivered,
    Discarded,
    Held,
    Landed,
    Pruned,
    Refused,
    Saved,
    TakenBack,
    Work,
    decode,
    encode,
)
from subagents.merging.ledger import Ledger, ledger_path

TEXT = st.text(max_size=5) | st.binary(max_size=5).map(os.fsdecode) | st.just("caf\udce9\n\u2028")
TEXTS = st.lists(TEXT, max_size=2)
WORK = st.builds(Work, TEXT, TEXT, TEXT, TEXT, TEXT, TEXTS, TEXTS, TEXT)
WORKS = st.lists(WORK, max_size=2)
COMMITS = st.lists(st.builds(Commit, TEXT, TEXT, TEXT), max_size=2)
OUTCOME = st.fixed_dictionaries({"status": st.just("failed"), "command": TEXT, "output": TEXT})
ENTRY = st.one_of(
    st.builds(Saved, WORK, st.integers(1, 9), TEXT, WORKS, TEXTS, TEXT, TEXT, TEXT),
    st.builds(entries.Tested, TEXT, TEXT, OUTCOME),
    st.builds(Refused, TEXT, st.just("conflict"), TEXTS, TEXT),
    st.builds(Held, TEXT, st.just("uncommitted"), TEXTS),
    st.builds(Landed, TEXT, TEXT, TEXT, WORKS, TEXT, COMMITS),
    st.builds(Delivered, TEXT, TEXTS, st.dictionaries(TEXT, st.integers(0, 0o7777), max_size=2)),
    st.builds(TakenBack, TEXT, TEXTS, TEXT),
    st.builds(Discarded, TEXT, st.just("user")),
    st.builds(Pruned, TEXT),
)


@settings(max_examples=100)
@given(ENTRY)
def test_any_entry_is_one_line_that_reads_back_the_same(entry):
    line = encode(entry).encode()
    assert b"\n" not in line
    assert decode(line) == entry


def saved(child, version="1"):
    work = Work(child + version, child, child, "base", f"tree-{version}", ["caf\udce9"], [])
    return Saved(work, 1, "head", [], [], "root", "repository", "session")


def history(rng, steps):
    """Yields the entries of some children's work, each with the states that hold after it."""
    states, works, landings = {}, {}, {}
    for step in range(steps):
        child = rng.choice("ab")
        state = states.get(child)
        if state in (None, "discarded"):
            entry = saved(child, str(step))
            works[child], states[child] = entry.work, "unmerged"
        elif state == "merged":
            entry, states[child] = TakenBack(landings[child].id, [child]), "unmerged"
        elif rng.random() < 0.15:
            entry, states[child] = Discarded(child, "user"), "discarded"
        elif state == "unmerged" and rng.random() < 0.3:
            entry, states[child] = Refused(child, "conflict", [], ""), "refused"
        else:
            landings[child] = Landed("command", "before", "after", [works[child]])
            yield landings[child], dict(states)
            entry, states[child] = Delivered(landings[child].id, [child]), "merged"
        yield entry, dict(states)


def states_in(ledger):
    return {child: ledger.state_of(child) for child in ledger.children}


def line_of(entry):
    return encode(entry).encode() + b"\n"


def ledger_file(home):
    path = ledger_path(home, "session")
    path.parent.mkdir(exist_ok=True)
    return path


async def test_a_ledger_cut_at_any_byte_keeps_its_whole_lines_and_takes_new_ones(tmp_path):
    path, whole_lines, before = ledger_file(tmp_path), b"", {}
    for entry, after in history(random.Random(0), 5):
        line = line_of(entry)
        for length in range(len(line)):
            path.write_bytes(whole_lines + line[:length])
            ledger = Ledger(tmp_path, "session")
            assert states_in(ledger) == before
            await ledger.append(saved("later"), sync=False)
            lacks_only_its_newline = length == len(line) - 1
            expected = (after if lacks_only_its_newline else before) | {"later": "unmerged"}
            assert states_in(ledger) == states_in(Ledger(tmp_path, "session")) == expected
        whole_lines, before = whole_lines + line, after


def test_a_line_that_comes_again_later_changes_nothing(tmp_path):
    for seed in range(20):
        rng, ledger, lines = random.Random(seed), Ledger(tmp_path, str(seed)), []
        ledger.path.parent.mkdir(exist_ok=True)
        for entry, states in history(rng, 30):
            lines.append(line_of(entry))
            with ledger.path.open("ab") as file:
                file.write(lines[-1] + rng.choice(lines))
            ledger.refresh()
            assert states_in(ledger) == states


def test_a_line_that_another_process_is_still_writing_is_read_once_it_is_whole(tmp_path):
    path, line = ledger_file(tmp_path), line_of(saved("a"))
    path.write_bytes(line[:40])
    ledger = Ledger(tmp_path, "session")
    path.write_bytes(line)
    ledger.refresh()
    assert states_in(ledger) == {"a": "unmerged"}
