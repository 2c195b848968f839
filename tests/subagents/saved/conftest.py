import pytest

from tests.support.model_server import ModelServer
from tests.support.reopened import Reopened
from tests.support.saved import obey


@pytest.fixture
def server():
    with ModelServer(obey) as server:
        yield server
        server.requests.clear()  # other tests check their form, which takes an SDK's import


@pytest.fixture
def reopen(place, server):
    """`reopen("0.2/branch")` unpacks a case that `integration/released_cases.py` describes."""
    return lambda case: Reopened(place, case, server)
