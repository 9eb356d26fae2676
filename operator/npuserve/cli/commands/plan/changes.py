"""The spec that applying a manifest would leave, and how it differs from the live one."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from npuserve.api.base import Json
from npuserve.api.model import ModelSpec
from npuserve.cli.cluster.models import redacted_uri
from npuserve.cli.manifests.documents import FieldPath, format_path
from npuserve.cli.output import OutputModel

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Change(OutputModel):
    field: str
    before: Any
    after: Any


def spec_after_apply(live: Json, written: Json) -> Json:
    """An apply keeps the fields that it never set, such as `replicas` after `kubectl scale`."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        applied = json.loads(live["metadata"]["annotations"][_LAST_APPLIED])["spec"]
        return _three_way(live["spec"], applied, written)
    managers = live["metadata"].get("managedFields", [])
    was_scaled = any(manager.get("subresource") == "scale" for manager in managers)
    return _three_way({"replicas": live["spec"].get("replicas")} if was_scaled else {}, {}, written)


def _three_way(live: Json, applied: Json, written: Json) -> Json:
    merged = {key: value for key, value in live.items() if key in written or key not in applied}
    for key, value in written.items():
        is_block = isinstance(value, dict)
        merged[key] = (
            _three_way(live.get(key) or {}, applied.get(key) or {}, value) if is_block else value
        )
    return {key: value for key, value in merged.items() if value is not None}


def changes_between(before: ModelSpec, after: ModelSpec) -> list[Change]:
    """Defaults count as written out, so that adding one to a manifest is no change."""
    old, new = (
        spec.model_dump(mode="json", by_alias=True, exclude_none=True) for spec in (before, after)
    )
    return list(_differences(old, new, ("spec",)))


def _differences(old: Any, new: Any, path: FieldPath) -> Iterator[Change]:
    # As JSON, since to Python true is 1.
    if json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), (*path, key))
    elif _are_blocks(old) and _are_blocks(new):
        for index in range(max(len(old), len(new))):
            before, after = (items[index] if index < len(items) else None for items in (old, new))
            yield from _differences(before, after, (*path, index))
    elif path[-1] == "uri" and isinstance(old, str) and isinstance(new, str):
        if old.rstrip("/") != new.rstrip("/"):
            yield Change(field=format_path(path), before=redacted_uri(old), after=redacted_uri(new))
    else:
        yield Change(field=format_path(path), before=old, after=new)


def _are_blocks(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
