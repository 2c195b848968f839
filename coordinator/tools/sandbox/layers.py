"""A sandbox's rule as plain data: paths with an access each, of which the nearest decides.

Everything else can be read and not written. Mounts and Seatbelt take the layers as they are.
Landlock only allows, and what it allows holds for all beneath, so it gets lists made from them.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Literal, TypeAlias

Access: TypeAlias = Literal["write", "discard", "read", "none"]
"""With "discard", writes go to an overlay and are thrown away."""
Layers: TypeAlias = dict[str, Access]

DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "tty", "ptmx", "pts")]
GPUS = ("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg")


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def nearest(path: str, folders: Iterable[str]) -> str | None:
    return max((folder for folder in folders if within(path, folder)), key=len, default=None)


def access_to(path: str, layers: Layers) -> Access:
    while path not in layers:
        if path in ("/", ""):
            return "read"
        path = path.rpartition("/")[0] or "/"
    return layers[path]


def can_write(path: str, layers: Layers) -> bool:
    return access_to(path, layers) in ("write", "discard")


def having(access: Access, layers: Layers) -> list[str]:
    return [path for path in layers if layers[path] == access]


def as_enforced(layers: Layers, overlaid: Collection[str]) -> Layers:
    """The layers, with those that need an overlay and have none turned read-only."""
    enforced = dict(layers)
    for path in having("discard", layers):
        if path not in overlaid:
            enforced[path] = "read"
    return enforced


def entries(folder: str) -> list[str]:
    """The paths in a folder, links aside."""
    with suppress(OSError), os.scandir(folder) as found:
        return sorted(entry.path for entry in found if not entry.is_symlink())
    return []


def around(path: str, holes: Collection[str]) -> Iterator[str]:
    """The fewest paths that cover what is now beneath `path`, except for the holes."""
    inside = [hole for hole in holes if within(hole, path)]
    if not inside:
        yield path
    elif path not in inside:
        # The way to a hole is known also where a folder cannot be listed, as /home often cannot.
        ways = {os.path.join(path, hole[len(path) :].lstrip("/").split("/")[0]) for hole in inside}
        for entry in entries(path):
            if entry not in ways:
                yield entry
        for way in ways:
            yield from around(way, inside)


def landlock_lists(
    layers: Layers, mounted: bool, spared: Collection[str] = ()
) -> tuple[list[str], list[str] | None]:
    """What may be written, and what may be read unless that is everything.

    The `spared` folders stay read-only inside a writable one, even without mounts.
    """
    holes = [] if mounted else having("none", layers)
    tops = [*having("write", layers), *having("discard", layers)]
    unwritable = [] if mounted else [*holes, *spared]
    writable = [path for top in tops for path in around(top, unwritable)]
    if not holes:
        return writable, None
    shown = [path for path in layers if path not in holes and nearest(path, holes)]
    return writable, [path for top in ("/", *shown) for path in around(top, holes)]
