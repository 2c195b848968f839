import gc
import sys
import tempfile
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

from tests.support.place import Place

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Even with PYTHONDONTWRITEBYTECODE set: compiling the tests takes each worker several seconds.
sys.dont_write_bytecode = False

# By default Python looks for cycles after every 700 new objects, which slows imports and the app.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()  # the modules and tests stay to the end, so no search need visit them again


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    return (yield) + 1  # tests wait for processes and timers about a quarter of the time


@pytest.fixture(scope="session", autouse=True)
def _remember_installed_extensions():
    """Scan the installed packages once for each `sys.path`, and not for each host."""

    @cache
    def scan(group, path):
        return entry_points(group=group)

    def remembered(group):
        return scan(group, tuple(sys.path))

    with patch("coordinator.extensions.loader.entry_points", remembered):
        yield


@pytest.fixture(autouse=True)
def temp(tmp_path_factory):
    """The system's temp folder during one test. It is removed afterwards.

    Agents' files stay in the temp folder for two weeks, and each start of the product looks through
    them. It cannot be in `tmp_path`: the product avoids a path that is too long for a socket.
    """
    tmp_path_factory.getbasetemp()  # first, or pytest would make its own folder inside this one
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        patch.object(tempfile, "tempdir", folder),
    ):
        yield Path(folder).resolve()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path, forks=True)
