"""Finds extensions and runs their `setup`."""

from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from coordinator.errors import ConfigError, describe
from coordinator.session.extensions import ExtensionAPI

if TYPE_CHECKING:
    from coordinator.host import Host

GROUP = "coordinator.extensions"


def installed_extensions(host: "Host") -> Iterator[ExtensionAPI]:
    """A broken extension is reported and skipped; a broken settings file stops the start."""
    for point in entry_points(group=GROUP):
        api = ExtensionAPI(host, point.name)
        try:
            point.load()(api)
        except ConfigError:
            raise
        except Exception as error:
            host.warn(f"Skipped extension {point.name}: {describe(error)}")
        else:
            yield api
