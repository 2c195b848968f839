"""A `subagents run` whose children run the commands in their items, for tests and benchmarks."""

import io
import json
import os
import re
import sys
from contextlib import chdir, redirect_stderr
from unittest.mock import patch

import subagents.cli
from tests.support.model_server import Reply

TASK = "Item: {item}\nFirst: {first}\nAgain: {again}"


def item(name, first, again="true", **fields):
    """Its child runs `first`, and `again` whenever it is sent back or retried."""
    return {"item": name, "first": first, "again": again, **fields}


def name_in(request):
    return re.search(r"^Item: (.*)$", request.prompts[0], re.MULTILINE)[1]


def run_own_command(request):
    if request.last.role == "tool":
        return "Done."
    which = "Again" if any(message.role == "tool" for message in request.messages) else "First"
    command = re.search(rf"^{which}: (.*)$", request.prompts[0], re.MULTILINE)[1]
    return Reply(calls=[("bash", {"command": command})])


def job_arguments(place, items):
    path = place.write(place.root / "items.jsonl", "".join(f"{json.dumps(i)}\n" for i in items))
    return ["run", TASK, "--items", str(path), "--out", str(place.root / "out.jsonl")]


def run_in_process(place, *arguments, code=0):
    """Run the `subagents` command, check its exit code, and return all that it printed."""
    errors = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with (
        patch.object(os, "environ", place.env),
        patch.multiple(sys, argv=["subagents", *map(str, arguments)], stdin=None, stdout=errors),
        chdir(place.cwd),
        redirect_stderr(errors),
    ):
        ended = subagents.cli.main()
    said = errors.buffer.getvalue().decode()
    assert ended == code, said
    return said


def ledger_entries(place, kind):
    lines = (
        line for path in place.home.glob("ledgers/*") for line in path.read_text().splitlines()
    )
    return [entry for entry in map(json.loads, filter(None, lines)) if entry["type"] == kind]


def checks_run(place):
    return [entry["outcome"]["command"] for entry in ledger_entries(place, "tested")]
