"""The spec that applying a manifest would leave."""

import contextlib
import json

from npuserve.api.base import Json

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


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
