"""Whether a child still is what the plan says."""

import contextlib
import functools
from typing import Any

from kubernetes.utils.quantity import parse_quantity

from npuserve.api import GROUP
from npuserve.api.base import Json
from npuserve.kube_client.client import FIELD_MANAGER
from npuserve.render.names import fingerprint

# Comparing fields cannot show that we stopped wanting one. This does.
HASH_ANNOTATION = f"{GROUP}/applied"

# Parts that are ours alone. Elsewhere, as in annotations, others may add what they like.
_OURS_ALONE = {
    "Deployment": ("/spec/template",),
    "Service": ("/spec/selector",),
    "PodDisruptionBudget": ("/spec",),
    "NetworkPolicy": ("/spec",),
    "EndpointSlice": ("/endpoints",),
}


def stamped(wanted: Json) -> Json:
    annotations = wanted["metadata"]["annotations"] | {HASH_ANNOTATION: fingerprint(wanted, 16)}
    return wanted | {"metadata": wanted["metadata"] | {"annotations": annotations}}


def parts_edited_by_others(body: Json) -> tuple[str, ...]:
    """Server-side apply leaves what others added, so these parts have to be replaced whole."""
    theirs = [
        entry.get("fieldsV1", {})
        for entry in body["metadata"].get("managedFields", [])
        if entry.get("manager") != FIELD_MANAGER
    ]
    return tuple(
        pointer
        for pointer in _OURS_ALONE.get(body["kind"], ())
        if any(value_at(fields, pointer.replace("/", "/f:")) is not None for fields in theirs)
    )


def value_at(body: Json, pointer: str) -> object:
    def descend(node: Any, key: str) -> Any:
        return None if node is None else node.get(key)

    return functools.reduce(descend, pointer.split("/")[1:], body)


def is_within(wanted: object, actual: object) -> bool:
    """Whether `actual` holds all of `wanted`, allowing for what the API server adds and drops."""
    if wanted == actual:
        return True
    if actual is None:
        return not wanted
    if isinstance(wanted, dict) and isinstance(actual, dict):
        return all(is_within(value, actual.get(key)) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(actual, list):
        return all(any(is_within(ours, theirs) for theirs in actual) for ours in wanted)
    if isinstance(wanted, str | int) and isinstance(actual, str):
        # It stores 0.5 as 500m.
        with contextlib.suppress(ValueError, ArithmeticError):
            return bool(parse_quantity(wanted) == parse_quantity(actual))
    return False
