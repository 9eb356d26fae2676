"""The part of an object's metadata that we read."""

from collections.abc import Mapping

from npuserve.api.base import DnsLabel, ObjectName, StoredModel


class Metadata(StoredModel):
    name: ObjectName
    namespace: DnsLabel = "default"
    uid: str = ""
    generation: int = 1
    annotations: dict[str, str] = {}


def stamp_in(annotations: Mapping[str, str], name: str) -> str:
    """An annotation that asks for a restart or a waking, cut to what the status remembers of it."""
    return annotations.get(name, "")[:253]
