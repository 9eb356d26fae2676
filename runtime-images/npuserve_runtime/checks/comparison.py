"""Whether an answer contains what was expected of it."""

import json
from collections.abc import Iterator

_QUOTED_CHARACTERS = 80


def first_difference(expected: object, actual: object, tolerance: float) -> str | None:
    """An object may have further keys, and `outputs` further tensors. Other lists match whole."""
    return next(_differences("the answer", expected, actual, tolerance), None)


def _differences(path: str, expected: object, actual: object, tolerance: float) -> Iterator[str]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            inner = key if path == "the answer" else f"{path}.{key}"
            if key not in actual:
                yield f"{inner} is missing"
            elif key == "data":
                # The protocol allows a tensor's data to be nested or flat.
                yield from _differences(inner, _flat(value), _flat(actual[key]), tolerance)
            elif key == "outputs" and (named := _by_name(value)):
                yield from _differences(inner, named, _by_name(actual[key]), tolerance)
            else:
                yield from _differences(inner, value, actual[key], tolerance)
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            yield f"{path} has {len(actual)} items, not {len(expected)}"
        for index, (ours, theirs) in enumerate(zip(expected, actual, strict=False)):
            yield from _differences(f"{path}[{index}]", ours, theirs, tolerance)
    elif not _is_same(expected, actual, tolerance):
        yield f"{path} is {_quote(actual)}, not {_quote(expected)}"


def _is_same(expected: object, actual: object, tolerance: float) -> bool:
    if isinstance(expected, bool) or isinstance(actual, bool):
        return expected is actual
    if isinstance(expected, int | float) and isinstance(actual, int | float):
        return expected == actual or abs(expected - actual) <= tolerance
    return expected == actual


def _flat(data: object) -> object:
    if isinstance(data, list) and data and all(isinstance(row, list) for row in data):
        return _flat([item for row in data for item in row])
    return data


def _by_name(tensors: object) -> dict[str, object]:
    if not isinstance(tensors, list):
        return {}
    is_named = all(isinstance(tensor, dict) and "name" in tensor for tensor in tensors)
    return {str(tensor["name"]): tensor for tensor in tensors} if is_named else {}


def _quote(value: object) -> str:
    return json.dumps(value)[:_QUOTED_CHARACTERS]
