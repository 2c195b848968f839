import re
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from coordinator.rpc import Record, commands

DOCS = Path(__file__).parents[3] / "docs"
PROGRAMS = {"sh": ["sh", "-c"], "python": [sys.executable, "-c"]}


def examples(page):
    """Each block of code, with the block that follows it as its output."""
    blocks = re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    return [(*code, output) for code, (_, output) in zip(blocks[::2], blocks[1::2], strict=True)]


@pytest.mark.parametrize(
    ("language", "code", "output"),
    examples("rpc.md") + examples("supervisor.md"),
    ids=["shell", "client", "supervisor"],
)
def test_an_example_prints_what_the_page_says(place, language, code, output):
    place.write("src/main.py", "# TODO\n")
    done = subprocess.run(
        [*PROGRAMS[language], code],
        cwd=place.cwd,
        env=place.env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.stdout, done.stderr) == (output, "")


def test_the_page_names_every_command_and_record():
    records = [name for kind in get_args(Record) for name in get_args(get_type_hints(kind)["type"])]
    page = (DOCS / "rpc.md").read_text()
    assert [name for name in [*commands.COMMANDS, *records] if f"`{name}`" not in page] == []
