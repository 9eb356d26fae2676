"""What every rendered object is built from: its metadata, and values that stay as written."""

from collections.abc import Mapping
from decimal import Decimal

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.api.pool import own_name
from npuserve.render import names

MANAGED_BY = {"app.kubernetes.io/managed-by": "npuserve"}


def child_labels(model: InferenceModel) -> dict[str, str]:
    return MANAGED_BY | {names.MODEL: names.model_label(model.metadata.name)}


def child(
    model: InferenceModel,
    api_version: str,
    kind: str,
    name: str,
    body: Json,
    *,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
) -> Json:
    owner = {
        "apiVersion": model.api_version,
        "kind": model.kind,
        "name": own_name(model.metadata.name),
        "uid": model.metadata.uid,
        "controller": True,
        # Makes foreground deletion of the model wait for its children.
        "blockOwnerDeletion": True,
    }
    metadata = {
        "name": name,
        "namespace": model.metadata.namespace,
        "labels": {**(labels or {}), **child_labels(model)},
        "annotations": {**(annotations or {}), names.MODEL: model.metadata.name},
        "ownerReferences": [owner],
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata} | body


def without_empty(fields: Json) -> Json:
    """Leaves out what the API server would drop, so that stored objects compare equal."""
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def quantity(amount: str | int) -> Decimal:
    # This loads the whole client, which the offline commands should not have to wait for.
    from kubernetes.utils.quantity import parse_quantity

    return Decimal(parse_quantity(amount))


def literal(text: str) -> str:
    """Keeps the kubelet from expanding `$(NAME)` in a variable's value or an argument."""
    return text.replace("$", "$$")


def literal_env(values: Mapping[str, str | None]) -> list[Json]:
    """Variables whose values stay text. One whose value is None is left out."""
    return [
        {"name": name, "value": literal(value)}
        for name, value in values.items()
        if value is not None
    ]
