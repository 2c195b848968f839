"""Tool arguments as pydantic models: the schema a model is shown, and the check of its calls."""

from copy import deepcopy
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from coordinator.errors import UsageError
from coordinator.text import explain_invalid
from coordinator.transcript.messages import Json

Arguments = TypeVar("Arguments", bound=BaseModel)

_ONE_SCHEMA = ("items", "additionalProperties", "not")
_MANY_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")


def parameters_of(model: type[BaseModel]) -> Json:
    """The JSON schema of `model` without titles, null unions or references."""
    return deepcopy(_build_parameters(model))  # callers may change theirs


@lru_cache(maxsize=64)
def _build_parameters(model: type[BaseModel]) -> Json:
    """Cached, because pydantic takes milliseconds, and each child gets tools of its own."""
    schema = model.model_json_schema()
    compact = _compact(schema, schema.pop("$defs", {}), ())
    compact.pop("description", None)
    return compact


def _compact(schema: Json, definitions: Json, inside: tuple[str, ...]) -> Json:
    schema = {key: value for key, value in schema.items() if key not in ("title", "discriminator")}
    if schema.get("default", ...) is None:
        del schema["default"]
    if "$ref" in schema:
        name = schema.pop("$ref").rpartition("/")[2]
        if name in inside:  # a recursive type cannot be inlined
            return {"type": "object", **schema}
        return _compact(definitions[name] | schema, definitions, (*inside, name))
    if "anyOf" in schema:
        schema["anyOf"] = [option for option in schema["anyOf"] if option != {"type": "null"}]
        if len(schema["anyOf"]) == 1:
            return _compact(schema.pop("anyOf")[0] | schema, definitions, inside)
    for key, value in schema.items():
        if key == "properties":
            schema[key] = {name: _compact(v, definitions, inside) for name, v in value.items()}
        elif key in _MANY_SCHEMAS:
            schema[key] = [_compact(option, definitions, inside) for option in value]
        elif key in _ONE_SCHEMA and isinstance(value, dict):
            schema[key] = _compact(value, definitions, inside)
    return schema


def parse_arguments(model: type[Arguments], arguments: Any) -> Arguments:
    """Validate a call. A field that is null is absent."""
    if not isinstance(arguments, dict):
        raise UsageError("Invalid arguments: expected a JSON object.")
    try:
        return model.model_validate({k: v for k, v in arguments.items() if v is not None})
    except ValidationError as error:
        fields = ", ".join(
            (field.alias or name) + ("" if field.is_required() else "?")
            for name, field in model.model_fields.items()
        )
        raise UsageError(
            f"Invalid arguments: {explain_invalid(error)}. The fields are: {fields}."
        ) from None
