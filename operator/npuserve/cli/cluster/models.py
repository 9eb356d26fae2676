"""Reads models, pools and their children, as plain JSON, since a newer CRD has more fields.

A pool's name is `pool/NAME` here, as it is in the operator.
"""

import contextlib
import difflib
from collections.abc import Iterable
from datetime import UTC, datetime
from http import HTTPStatus

from npuserve.api.autoscaling import Autoscaling
from npuserve.api.base import Json
from npuserve.api.llm import Llm
from npuserve.api.model import InferenceModel, ModelSpec
from npuserve.api.pool import own_name, pool_key, pool_named, resource_name
from npuserve.api.runtime import Runtime
from npuserve.api.status import ModelStatus
from npuserve.kube_client.connection import FIELD_MANAGER, Connection, object_path
from npuserve.kube_client.protocol import ApiError
from npuserve.kube_objects import kinds
from npuserve.kube_objects.views import controller_uid, deployment_view, pools_named_in, record_view
from npuserve.plan.observed import Observed
from npuserve.plan.revisions.desired import History
from npuserve.render import names
from npuserve_runtime.contract.failure import CommandError


def list_models(connection: Connection, namespace: str | None) -> list[Json]:
    try:
        return connection.items(kinds.MODEL, namespace)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        raise CommandError(
            f"the cluster at {connection.configuration.host} does not know InferenceModels."
            " Install npuserve there, or choose another with --context."
        ) from error


def list_pools(connection: Connection, namespace: str | None) -> list[Json]:
    """Empty for a cluster, or a role, from before there were pools."""
    return connection.items_if_allowed(kinds.POOL, namespace) or []


def list_resources(connection: Connection, namespace: str | None) -> list[Json]:
    return [*list_models(connection, namespace), *list_pools(connection, namespace)]


def visible_resources(connection: Connection, namespace: str | None) -> list[Json] | None:
    """None if the caller may not list the models."""
    models = connection.items_if_allowed(kinds.MODEL, namespace)
    return None if models is None else [*models, *list_pools(connection, namespace)]


def members_among(models: Iterable[Json], namespace: str, pool: str) -> list[Json]:
    """Also those that are moving into the pool, or out of it."""
    here = (each for each in models if each["metadata"]["namespace"] == namespace)
    return [each for each in here if pool_named(pool) in pools_named_in(each)]


def find_resource(connection: Connection, namespace: str, name: str) -> Json | None:
    stored = own_name(name)
    return connection.get(kinds.resource_kind(name), namespace, stored) if stored else None


def get_model(connection: Connection, name: str) -> Json:
    """Or the pool of that name, if no model has it. `resource_name` tells which it is."""
    found, pool = find_resource(connection, connection.namespace, name), pool_named(name)
    if found is None and pool is None:
        with contextlib.suppress(ApiError):
            found = find_resource(connection, connection.namespace, pool_key(name))
    if found is None:
        what = f"{'model' if pool is None else 'pool'} {own_name(name)!r}"
        hint = _did_you_mean(connection, name)
        raise CommandError(f"there is no {what} in the namespace {connection.namespace}.{hint}")
    return found


def _did_you_mean(connection: Connection, name: str) -> str:
    try:
        here = list(map(resource_name, list_resources(connection, connection.namespace)))
    except ApiError:
        return ""
    if close := difflib.get_close_matches(name.lower(), here, n=1):
        return f" Did you mean {close[0]}?"
    kind, stored = kinds.resource_kind(name), own_name(name)
    if stored.replace("-", "").replace(".", "").isalnum():
        selector = f"metadata.name={stored}"
        if elsewhere := connection.items_if_allowed(kind, None, fieldSelector=selector):
            return f" Did you mean -n {elsewhere[0]['metadata']['namespace']}?"
    return ""


def pods_of(connection: Connection, namespace: str, name: str) -> list[Json]:
    """A model's serving pods and the pods of its Jobs, oldest first."""
    pods = connection.items(kinds.POD, namespace, labelSelector=_children_selector(name))
    return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])


def pool_pods_of(connection: Connection, body: Json) -> list[Json]:
    """The pods of a member's pool, and of the one that it is leaving."""
    pools = map(pool_key, pools_named_in(body))
    return [pod for pool in pools for pod in pods_of(connection, connection.namespace, pool)]


def _children_selector(name: str) -> str:
    return f"{names.MODEL}={names.model_label(name)}"


def annotate_with_time(connection: Connection, name: str, annotation: str) -> None:
    # With microseconds, so that two calls in one second are two changes.
    annotate(connection, name, annotation, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"))


def annotate(connection: Connection, name: str, annotation: str, value: str) -> None:
    connection.request(
        "PATCH",
        object_path(kinds.resource_kind(name), connection.namespace, own_name(name)),
        {"metadata": {"annotations": {annotation: value}}},
        query={"fieldManager": FIELD_MANAGER},
        content_type="application/merge-patch+json",
    )


def children_of(connection: Connection, body: Json, kind: kinds.Kind) -> list[Json] | None:
    """None if the caller may not list them."""
    metadata = body["metadata"]
    selector = _children_selector(resource_name(body))
    found = connection.items_if_allowed(kind, metadata["namespace"], labelSelector=selector)
    # The children of a deleted model of the same name remain for a moment.
    return found and [c for c in found if controller_uid(c["metadata"]) == metadata["uid"]]


def read_history(connection: Connection, body: Json) -> History | None:
    """None if the caller may list neither its revisions nor its Deployments."""
    revisions = children_of(connection, body, kinds.CONTROLLER_REVISION)
    deployments = children_of(connection, body, kinds.DEPLOYMENT)
    if revisions is None and deployments is None:
        return None
    return history_of(revisions or [], deployments or [])


def history_of(revisions: list[Json], deployments: list[Json]) -> History:
    return History(
        Observed(
            # History does not read the model, whose spec may have fields that we do not know.
            InferenceModel.model_construct(),
            records=list(map(record_view, revisions)),
            deployments=list(map(deployment_view, deployments)),
        )
    )


def status_of(body: Json) -> ModelStatus:
    return ModelStatus.from_json(body.get("status", {}))


def language_fields(body: Json) -> ModelSpec:
    """Only the fields that say which API a model speaks, and how long it takes to start."""
    runtime, llm, policy = (
        body["spec"].get(each, {}) for each in ("runtime", "llm", "autoscaling")
    )
    waking = {key: policy[key] for key in policy.keys() & {"wakeTimeout"}}
    return ModelSpec.model_construct(
        runtime=Runtime.model_construct(
            **{key: runtime.get(key) for key in ("name", "api", "task")}
        ),
        llm=Llm.model_construct(startup_time=llm.get("startupTime")),
        autoscaling=Autoscaling.model_construct(**waking),
    )


def desired_replicas(spec: Json, status: ModelStatus) -> int:
    if spec.get("suspend"):
        return 0
    if "autoscaling" not in spec:
        return int(spec.get("replicas", 1))
    least, most = spec["autoscaling"].get("minReplicas", 1), spec["autoscaling"]["maxReplicas"]
    now = status.autoscaling.replicas if status.autoscaling else max(1, least)
    return int(min(max(now, least), most))


def redacted_uri(uri: str) -> str:
    """A URL's query may be a signature."""
    return uri.partition("?")[0] if uri.startswith("https://") else uri
