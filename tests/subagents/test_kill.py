import pytest

from integration.crash_recovery import FAULTS, play
from tests.support.place import need_program


@pytest.mark.parametrize(
    ("kind", "seed"),
    [("parent", 0), ("parent", 1), ("detached", 0), ("checks", 0), ("landing", 1), ("workflow", 0)],
)
def test_kill_9_loses_doubles_and_orphans_nothing(kind, seed):
    need_program("ps")
    found = play(kind, seed)
    assert {fault: found[fault] for fault in FAULTS if found[fault]} == {}
