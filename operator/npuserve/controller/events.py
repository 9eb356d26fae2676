"""Events: the ones that we post about a model, and the ones that explain a stuck pod."""

import logging
import time
from collections.abc import Iterator
from datetime import datetime

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.api.pool import own_name
from npuserve.api.status import Condition, ModelStatus
from npuserve.kube_client.client import FIELD_MANAGER, Client
from npuserve.kube_client.protocol import ApiError
from npuserve.kube_objects import kinds
from npuserve.kube_objects.views import without_pod_name

_log = logging.getLogger(__name__)

# The Ready condition already says what these do.
_IMPLIED = ("Available", "Reconciling", "Stalled")
_BAD_IF_TRUE = ("Degraded", "Preempted")
_MAX_MESSAGE = 1024


def _transitions(before: ModelStatus, after: ModelStatus) -> Iterator[tuple[str, Condition]]:
    earlier = {(each.type, each.status, each.reason) for each in before.conditions}
    is_stalled = any((each.type, each.status) == ("Stalled", "True") for each in after.conditions)
    for each in after.conditions:
        if each.type not in _IMPLIED and (each.type, each.status, each.reason) not in earlier:
            is_false = each.status == "False"
            is_bad = is_stalled if each.type == "Ready" else is_false != (each.type in _BAD_IF_TRUE)
            yield "Warning" if is_bad else "Normal", each


async def post_events(
    client: Client, model: InferenceModel, after: ModelStatus, now: datetime
) -> None:
    """One for each change of a condition's reason. The status says it all, so they may fail."""
    metadata, stamp = model.metadata, f"{now:%Y-%m-%dT%H:%M:%SZ}"
    name = own_name(metadata.name)
    for event_type, condition in _transitions(model.status, after):
        about = {"model": f"{metadata.namespace}/{metadata.name}"}
        _log.info("%s: %s", condition.reason, condition.message, extra=about)
        event = {
            "metadata": {"name": f"{name[:200].rstrip('-.')}.{time.time_ns():x}"},
            "involvedObject": {
                "apiVersion": model.api_version,
                "kind": model.kind,
                "namespace": metadata.namespace,
                "name": name,
                "uid": metadata.uid,
            },
            "type": event_type,
            "reason": condition.reason,
            "message": condition.message[:_MAX_MESSAGE],
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        try:
            await client.request("POST", kinds.EVENT.path(metadata.namespace), event)
        except ApiError as error:
            _log.warning("Cannot post an Event: %d: %s", error.status, error)


async def last_warning(client: Client, namespace: str, uid: str) -> str:
    """Empty if there is none."""
    # The scheduler's are out of date once a pod has a node.
    query = {"fieldSelector": f"involvedObject.uid={uid},type=Warning,reason!=FailedScheduling"}
    events = (await client.request("GET", kinds.EVENT.path(namespace), query=query))["items"]
    latest: Json = max(events, key=lambda event: event.get("lastTimestamp") or "", default={})
    return without_pod_name(latest.get("message", ""))
