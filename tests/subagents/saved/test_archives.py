"""The archives hold nothing of the machine that made them, and opening them is safe under kills.

`integration/released_data.py kill` tries every step of every archive.
"""

import gzip
import random
import re

import pytest

from tests.support.reopened import KilledOpenings
from tests.support.saved import SAVED


def test_no_archive_names_a_real_folder():
    archives = list(SAVED.glob("*/*.tar.gz"))
    assert archives
    for archive in archives:
        data = gzip.decompress(archive.read_bytes())
        assert not re.findall(rb"(?<![\w.])/(?:tmp|home|root|usr|var)/\S*", data), archive


@pytest.mark.parametrize(("case", "rounds"), [("0.1/pruned", 1), ("0.2/checkpoints-undone", 2)])
def test_a_kill_while_opening_changes_nothing_that_follows(tmp_path, server, case, rounds):
    kills = KilledOpenings(tmp_path, case, server)
    for step in random.Random(case).sample(range(1, kills.steps + 1), rounds):
        assert kills.future_after_kill(step) == kills.expected, f"killed at step {step}"
