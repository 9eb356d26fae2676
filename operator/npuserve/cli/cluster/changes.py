"""How two specs differ, field by field."""

import json
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from npuserve.api.model import ModelSpec
from npuserve.api.pool import StandInSpec
from npuserve.cli.cluster.models import redacted_uri
from npuserve.cli.manifests.documents import FieldPath, format_path
from npuserve.cli.output import OutputModel
from npuserve.cli.terminal import text


class Change(OutputModel):
    field: str
    before: Any
    after: Any


def changes_between(before: ModelSpec, after: ModelSpec) -> list[Change]:
    """Defaults count as written out, so that adding one to a manifest is no change."""
    written = (spec.of_pool if isinstance(spec, StandInSpec) else spec for spec in (before, after))
    old, new = (spec.model_dump(mode="json", by_alias=True, exclude_none=True) for spec in written)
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


def change_line(change: Change) -> Text:
    before, after = (
        value if isinstance(value, str) else json.dumps(value)
        for value in (change.before, change.after)
    )
    if change.before is None:
        return text(f"  + {change.field}: {after}", "green")
    if change.after is None:
        return text(f"  - {change.field}: {before}", "red")
    return text(f"  ~ {change.field}: {before} -> {after}", "yellow")
