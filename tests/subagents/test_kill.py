import pytest

from integration.crash_recovery import run_round
from tests.support.place import need_program


@pytest.mark.parametrize("seed", range(3))
def test_kill_9_loses_doubles_and_orphans_nothing(seed):
    need_program("ps")
    found = run_round(seed)
    assert [found[kind] for kind in ("lost", "doubled", "orphaned", "failed")] == [0, 0, 0, 0]
