"""Turns pydantic's errors into a sentence that gives the right spelling."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import ErrorDetails

from npuserve.api.base import Json
from npuserve.cli.manifests.documents import Document, typographic_advice
from npuserve.cli.manifests.findings import FieldPath, closest, spelled
from npuserve.cli.manifests.spellings import corrected, form_of, uri_advice

_TYPE_NAMES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a block of fields",
}
_BOUNDS = {
    "greater_than": "above {gt}",
    "greater_than_equal": "at least {ge}",
    "less_than": "below {lt}",
    "less_than_equal": "at most {le}",
}
_SIZES = {
    "string_too_long": "this may have at most {max_length} characters.",
    "string_too_short": "this must not be empty.",
    "too_long": "this may have at most {max_length} entries.",
    "too_short": "this must not be empty. Fill it in, or leave it out.",
}


def explain(
    error: ErrorDetails, location: FieldPath, document: Document, root: Json
) -> tuple[FieldPath, str]:
    """The field that is at fault, and what to write there."""
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    if kind == "extra_forbidden":
        return location, _unknown_field(location, root)
    path, schema = _descend(location, root)
    if kind == "missing":
        return path, "this is required."
    if kind == "rule":
        field = context["field"]
        advice = uri_advice(value[field]) if field == "uri" else None
        return (*path, *field.split(".")), advice or f"{context['message']}."
    if kind in _SIZES:
        return path, _SIZES[kind].format(**context)
    if kind in _BOUNDS:
        return path, f"this must be {_BOUNDS[kind].format(**context)}, not {value}."
    spelling = document.spellings.get(path)
    return path, _wrong_value(str(path[-1]), value, spelling, schema) or f"{error['msg']}."


def _descend(location: FieldPath, schema: Json) -> tuple[FieldPath, Json]:
    """Stops at a scalar, below which pydantic names the branches of a union."""
    for depth, step in enumerate(location):
        if isinstance(step, int):
            inner = schema.get("items")
        else:
            inner = schema.get("properties", {}).get(step, schema.get("additionalProperties"))
        if inner is None and schema:
            return location[:depth], schema
        schema = inner if isinstance(inner, dict) else {}
    return location, schema


def _unknown_field(path: FieldPath, root: Json) -> str:
    name, siblings = str(path[-1]), _descend(path[:-1], root)[1].get("properties", {})
    if advice := typographic_advice(name):
        return f"there is no such field. {advice}"
    everywhere = list(_all_fields(root["properties"]["spec"], ("spec",)))
    same = [each for each in everywhere if each[-1] == name]
    close = closest(name, siblings)
    if close and (not same or close.lower() == name.lower()):
        return f"there is no such field. Did you mean {close}?"
    if not same and (far := closest(name, (str(each[-1]) for each in everywhere))):
        same = [each for each in everywhere if each[-1] == far]
    if same:
        nearest = min(same, key=lambda each: (each[: len(path) - 1] != path[:-1], len(each)))
        return f"there is no such field here. Did you mean {spelled(nearest)}?"
    return f"there is no such field. The fields here are {', '.join(siblings)}."


def _all_fields(schema: Json, path: FieldPath) -> Iterator[FieldPath]:
    for name, field in schema.get("properties", {}).items():
        yield (*path, name)
        yield from _all_fields(field, (*path, name))


def _wrong_value(field: str, value: Any, spelling: str | None, schema: Json) -> str | None:
    shown = spelling or json.dumps(value, ensure_ascii=False)[:80]
    if "enum" in schema:
        choices = [str(choice) for choice in schema["enum"]]
        meant = choices[0] if len(choices) == 1 else corrected(shown.strip('"'), schema)
        listed = f"Did you mean {meant}?" if meant else f"Choose from {', '.join(choices)}."
        return f"{shown} is not known. {listed}"
    expected = form_of(schema) or _TYPE_NAMES.get(schema.get("type", ""))
    if expected is None:
        return None
    advice = typographic_advice(shown) or _advice(field, value, spelling, schema)
    return f"this must be {expected}, not {shown}. {advice or ''}".rstrip()


def _advice(field: str, value: Any, spelling: str | None, schema: Json) -> str | None:
    wanted = schema.get("type", "string")
    if value is None or isinstance(value, dict | list):
        return "Start each entry with '- '." if wanted == "array" and value else None
    text = spelling or str(value)
    if wanted == "array":
        return f"Write [{', '.join(re.split(r'[ ,]+', text.strip()))}]."
    if wanted == "object":
        key = next(iter(schema.get("required") or schema.get("properties") or ["KEY"]))
        return f"Did you mean {{{key}: {text}}}?"
    if wanted != "string":
        right = corrected(text, schema)
        return right and f"Write {right}{', without quotes' if spelling is None else ''}."
    if not isinstance(value, str) and re.search(schema.get("pattern", ""), text):
        return f'Put it in quotes: "{text}".'
    right = corrected(text, schema, field)
    return right and f"Did you mean {right}?"
