"""Typed values from `runtime.parameters`, which are all strings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.sizes import parse_size

T = TypeVar("T")
_SWITCHES = {"true": True, "1": True, "false": False, "0": False}


def bad_parameter(key: str, value: str, expected: str) -> Failure:
    return Failure(
        Reason.UNSUPPORTED_CONFIG, f"the parameter {key} is {value!r}; it must be {expected}"
    )


def whole_number(parameters: Mapping[str, str], key: str, default: int, least: int = 1) -> int:
    value = parameters.get(key)
    if value is None:
        return default
    if not (value.isascii() and value.isdigit()) or int(value) < least:
        raise bad_parameter(key, value, f"a whole number from {least} up")
    return int(value)


def seconds(parameters: Mapping[str, str], key: str, default: float) -> float:
    value = parameters.get(key)
    if value is None:
        return default
    try:
        return parse_duration(value)
    except ValueError:
        raise bad_parameter(key, value, "a number with a unit, such as 10ms") from None


def size(parameters: Mapping[str, str], key: str) -> int | None:
    value = parameters.get(key)
    try:
        return None if value is None else parse_size(value)
    except ValueError:
        raise bad_parameter(key, value or "", "a size such as 200Mi") from None


def is_on(value: str) -> bool:
    return _SWITCHES.get(value.lower(), False)


def switch(parameters: Mapping[str, str], key: str) -> bool:
    value = parameters.get(key, "false")
    if value.lower() not in _SWITCHES:
        raise bad_parameter(key, value, "true or false")
    return is_on(value)


def one_of(parameters: Mapping[str, str], key: str, choices: Mapping[str, T]) -> T:
    """What the value stands for, in whatever case it is written."""
    for word, meaning in choices.items():
        if word.lower() == parameters[key].lower():
            return meaning
    raise bad_parameter(key, parameters[key], f"one of {', '.join(choices)}")


def with_prefix(parameters: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {
        key[len(prefix) :]: value for key, value in parameters.items() if key.startswith(prefix)
    }
