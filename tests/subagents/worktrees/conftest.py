import pytest

WAYS = {"pool": {"namespaces": False}, "namespace": {}}
"""The settings that choose each way of making a copy."""
ONE_WAY = pytest.mark.parametrize("way", ["namespace"], indirect=True)
"""Marks a test of what happens to saved work, in which the way of making a copy plays no part."""


@pytest.fixture(autouse=True, params=WAYS)
def way(request, place, monkeypatch):
    """Every test here runs each way, unless it parametrises `way` itself."""
    host = place.host

    def with_way(*arguments, subagents=None, **options):
        return host(*arguments, subagents=WAYS[request.param] | (subagents or {}), **options)

    monkeypatch.setattr(place, "host", with_way)
    return request.param
