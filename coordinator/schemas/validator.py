"""Finds where a value does not match a schema.

A pattern that backtracks, or references that branch, can take years. So this file also runs as a
process, which answers each line `[schema, value, seconds]` with a list of problems or an error.
"""

import json
import signal
import sys
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from referencing import Registry


def problems_in(value: Any, schema: dict[str, Any]) -> list[tuple[str, str]]:
    """The first few, each with its place."""
    # An empty registry keeps a `$ref` from being fetched over the network.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    return [(e.json_path, e.message[:1000]) for e in islice(validator.iter_errors(value), 5)]


def _time_out(*_: object) -> None:
    raise TimeoutError


def _answer(schema: dict[str, Any], value: object, seconds: float) -> list[tuple[str, str]] | str:
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)  # CPU time, so neither load nor sleep counts
        try:
            return problems_in(value, schema)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except TimeoutError:
        return f"it took over {seconds:g} s; simplify the schema, such as a pattern that backtracks"
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:500]


if __name__ == "__main__":
    signal.signal(signal.SIGPROF, _time_out)
    for line in sys.stdin.buffer:
        print(json.dumps(_answer(*json.loads(line))), flush=True)
