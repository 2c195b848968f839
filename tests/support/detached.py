"""Watching and ending the detached processes of a scratch home."""

import json
import time
from contextlib import contextmanager

from coordinator.modes.background.records import JobFiles, list_jobs


def until(condition, seconds=60):
    """Another process has no event to wait on."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def job_in(place, *states):
    """The newest job, once it is in one of these states."""
    return until(lambda: next((j for j in list_jobs(place.home)[:1] if j["state"] in states), None))


def notices(place):
    """Sets the notify command. Returns a function that gives what it was sent so far."""
    path, settings = place.root / "notices", place.home / "settings.json"
    known = json.loads(settings.read_text()) if settings.exists() else {}
    place.write(settings, known | {"notify": f"cat >> {path}"})
    path.touch()
    return lambda: [json.loads(line) for line in path.read_text().splitlines()]


@contextmanager
def ending_jobs(place):
    try:
        yield
    finally:
        for job in list_jobs(place.home):
            files = JobFiles(place.home, job["id"])
            files.send("stop_now")
            until(lambda files=files: not files.alive)
