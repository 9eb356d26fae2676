"""The objects that run one workload."""

import json

from npuserve.api import GROUP
from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.render import names
from npuserve.render.child import child
from npuserve.render.revision import Workload

# With the Deployment's own template, this makes up for a ControllerRevision that was deleted.
SUMMARY_ANNOTATION = f"{GROUP}/workload"
POOL_ANNOTATION = f"{GROUP}/pool"
# A ReplicaSet whose pods are refused waits up to 16 minutes between tries. It is given its
# Deployment's annotations, and any change to it makes it try at once.
_RETRY_ANNOTATION = f"{GROUP}/retry"


def workload_objects(
    model: InferenceModel, workload: Workload, replicas: int, retry: int | None = None
) -> list[Json]:
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {names.WORKLOAD: workload.name}},
        # We never change the template. If someone else does, no pod stops before we undo it.
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0},
        },
        "revisionHistoryLimit": 1,
        "template": workload.template,
    }
    summary = workload.model_dump(
        mode="json", by_alias=True, exclude_defaults=True, exclude={"template"}
    )
    annotations = {SUMMARY_ANNOTATION: json.dumps(summary, sort_keys=True)}
    if workload.pool:
        annotations[POOL_ANNOTATION] = workload.pool
    name, labels = workload.name, {names.REVISION: workload.revision}
    deployment = child(
        model, "apps/v1", "Deployment", name, {"spec": spec}, labels=labels, annotations=annotations
    )
    if retry is not None:
        deployment["metadata"]["annotations"][_RETRY_ANNOTATION] = str(retry)
    if not workload.device_claim:
        return [deployment]
    claim = {"spec": workload.device_claim}
    return [child(model, "resource.k8s.io/v1", "ResourceClaimTemplate", name, claim), deployment]
