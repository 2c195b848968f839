import importlib.util
import os

import pytest

from tests.support.dask_cluster import Cluster


@pytest.fixture(scope="session", autouse=True)
def _dask():
    if not importlib.util.find_spec("distributed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("distributed is not installed")


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as started:
        yield started
