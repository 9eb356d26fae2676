"""The peer: an operator as kopf's tutorial shapes one, which makes the same objects as ours.

It renders them with our own builders, once, on creation. It repairs nothing and watches no child.
"""

from datetime import UTC, datetime
from typing import Any

import kopf
from kubernetes import client, config

from npuserve.api.model import InferenceModel
from npuserve.plan import plan
from npuserve.plan.observed import Observed
from npuserve.settings import Settings

config.load_kube_config()
_apps, _core, _policy = client.AppsV1Api(), client.CoreV1Api(), client.PolicyV1Api()
_CREATE = {
    "ControllerRevision": _apps.create_namespaced_controller_revision,
    "Deployment": _apps.create_namespaced_deployment,
    "Service": _core.create_namespaced_service,
    "PodDisruptionBudget": _policy.create_namespaced_pod_disruption_budget,
}


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.scanning.disabled = True
    settings.posting.enabled = False


@kopf.on.create("npuserve.io", "inferencemodels")
def create(body: kopf.Body, namespace: str | None, patch: kopf.Patch, **_: Any) -> None:
    desired = plan(Observed(InferenceModel.from_json(dict(body))), Settings(), datetime.now(UTC))
    for each in desired.records + desired.objects:
        _CREATE[each["kind"]](namespace, each)
    patch.status.update(desired.status.to_json())
