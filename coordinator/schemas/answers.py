"""Reads a schema, asks a model for an answer that matches it, and checks that answer."""

import math
import re
import sys
from collections.abc import AsyncIterator, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import anyio
from anyio.abc import Process
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from coordinator.aio import read_lines
from coordinator.errors import UsageError
from coordinator.files import read_text
from coordinator.host import Host
from coordinator.schemas import validator
from coordinator.text import one_line
from coordinator.transcript.codec import dumps, loads
from coordinator.transcript.messages import Json

RETRIES = 2
MAX_SECONDS = 2.0
"""Of CPU time, to check one answer."""
_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)\n[ \t]*```", re.DOTALL)
_MAY_BE_SLOW = re.compile(rb'"(pattern|uniqueItems|unevaluated|\$\w*[rR]ef)')
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def read_schema(given: str) -> Json:
    """The value of `--schema`, which is a file's name or the JSON itself."""
    inline = given.lstrip().startswith("{")
    where, text = ("--schema", given) if inline else (given, read_text(Path(given)))
    if text is None:
        raise UsageError(f"No such file: {given}")
    try:
        schema = loads(text)
    except ValueError as error:
        raise UsageError(f"{where} is not JSON: {error}") from error
    if not isinstance(schema, dict) or not schema:
        raise UsageError(f"{where} must hold a JSON Schema: an object with at least one keyword")
    return schema


def check_schema(schema: Json) -> Json:
    """Refuse one that no answer could be checked against."""
    if not isinstance(schema.get("$schema", ""), str):
        raise UsageError("schema is not a valid JSON Schema: $schema must be a URL")
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
        TopologicalSorter(_applied_to_same_value(schema)).prepare()
    except SchemaError as error:
        raise UsageError(f"schema is not a valid JSON Schema: {one_line(error.message)}") from error
    except CycleError as error:
        raise UsageError(
            "schema has a $ref that leads back to itself with no property or item between"
        ) from error
    except RecursionError as error:
        raise UsageError("schema is nested too deeply") from error
    return schema


def _applied_to_same_value(schema: Json) -> dict[int, list[int]]:
    """For each part of the schema, those that it passes its own value on to."""
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

    draft = specification_with(schema.get("$schema", ""), DRAFT202012)
    root, known = draft.create_resource(schema), Registry[Any]().combine(REGISTRY)
    graph: dict[int, list[int]] = {}
    left: list[tuple[Resource[Any], Any]] = [(root, known.resolver_with_root(root))]
    while left:
        resource, resolver = left.pop()
        if not isinstance(part := resource.contents, dict) or id(part) in graph:
            continue
        graph[id(part)] = [id(branch) for branch in _branches(part)]
        left += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]
        for key in ("$ref", "$dynamicRef", "$recursiveRef"):
            if isinstance(reference := part.get(key), str):
                try:
                    target = resolver.lookup(reference)
                except (Unresolvable, TypeError, ValueError) as error:
                    cause = f"schema has a $ref that it does not define: {one_line(reference)}"
                    raise UsageError(cause) from error
                if not isinstance(target.contents, dict | bool):
                    raise UsageError(f"schema has a $ref to no schema: {one_line(reference)}")
                graph[id(part)].append(id(target.contents))
                left.append((draft.create_resource(target.contents), target.resolver))
    return graph


def _branches(part: Json) -> Iterator[object]:
    for value in map(part.get, _SAME_VALUE):
        yield from value if isinstance(value, list) else [value]


def request_for(schema: Json) -> str:
    return (
        "Your final message must be one JSON value and nothing else, valid against this JSON "
        f"Schema:\n{dumps(schema).decode()}"
    )


class AnswerParser:
    """One process checks all answers whose schema may be slow, so that none holds up the loop."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._turn = anyio.Lock()
        self._worker: tuple[Process, AsyncIterator[bytes | None]] | None = None

    async def parse(self, text: str, schema: Json) -> Any:
        """The value in an answer. Raises ValueError with what a model needs to mend it."""
        value = _json_in(text)
        if _MAY_BE_SLOW.search(dumps(schema)):
            problems = await self._ask_worker(dumps([schema, value, MAX_SECONDS]))
        else:
            problems = validator.problems_in(value, schema)
        if isinstance(problems, str):
            raise UsageError(f"The answer could not be checked against the schema: {problems}")
        if problems:
            raise ValueError("; ".join(f"{one_line(at)}: {one_line(why)}" for at, why in problems))
        return value

    async def _ask_worker(self, question: bytes) -> Any:
        async with self._turn:
            with anyio.CancelScope(shield=True):  # or the next caller would get this one's result
                if not self._worker or self._worker[0].returncode is not None:
                    self._worker = await self._start_worker()
                process, answers = self._worker
                assert process.stdin
                await process.stdin.send(question + b"\n")
                answer = await anext(answers, None)
        return loads(answer) if answer else "the process that checks it has ended"

    async def _start_worker(self) -> tuple[Process, AsyncIterator[bytes | None]]:
        command = [sys.executable, "-P", validator.__file__]
        process = await anyio.open_process(command, stderr=DEVNULL, cwd="/", start_new_session=True)
        assert process.stdout
        self._host.spawn(_end_with_host, process)
        return process, read_lines(process.stdout, math.inf)


async def _end_with_host(process: Process) -> None:
    async with process:
        await process.wait()


def _json_in(text: str) -> Any:
    try:
        return loads(text)
    except ValueError as error:
        fenced = _FENCED.findall(text)
        if len(fenced) != 1:
            raise ValueError(f"it is not JSON ({error})") from error
        return loads(fenced[0])
