"""Reads InferenceModels and their children, as plain JSON, since a newer CRD has more fields."""

import difflib
from datetime import UTC, datetime
from http import HTTPStatus

from npuserve.api import RESTART_ANNOTATION
from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.kube_client.connection import FIELD_MANAGER, Connection, Refused, object_path
from npuserve.kube_objects import kinds
from npuserve.kube_objects.views import controller_uid, deployment_view, record_view
from npuserve.plan.observed import Observed
from npuserve.plan.revisions.history import History
from npuserve.render import names
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import CommandReason


def list_models(connection: Connection, namespace: str | None) -> list[Json]:
    try:
        return connection.items(kinds.MODEL, namespace)
    except Refused as refusal:
        if refusal.status != HTTPStatus.NOT_FOUND:
            raise
        raise Failure(
            CommandReason.NOT_INSTALLED,
            f"the cluster at {connection.configuration.host} does not know InferenceModels."
            " Install npuserve there, or choose another with --context.",
        ) from refusal


def get_model(connection: Connection, name: str) -> Json:
    model = connection.get(kinds.MODEL, connection.namespace, name) if name else None
    if model is None:
        hint = _where_to_look(connection, name)
        raise Failure(
            CommandReason.NOT_FOUND,
            f"there is no model {name!r} in the namespace {connection.namespace}.{hint}",
        )
    return model


def _where_to_look(connection: Connection, name: str) -> str:
    try:
        here = [each["metadata"]["name"] for each in list_models(connection, connection.namespace)]
    except Refused:
        return ""
    if close := difflib.get_close_matches(name.lower(), here, n=1):
        return f" Did you mean {close[0]}?"
    if name.replace("-", "").replace(".", "").isalnum():
        selector = f"metadata.name={name}"
        if namesakes := connection.items_if_allowed(kinds.MODEL, None, fieldSelector=selector):
            return f" Did you mean -n {namesakes[0]['metadata']['namespace']}?"
    return ""


def pods_of(connection: Connection, namespace: str, name: str) -> list[Json]:
    """Those that serve and those of its Jobs, oldest first."""
    pods = connection.items(kinds.POD, namespace, labelSelector=children_selector(name))
    return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])


def children_selector(name: str) -> str:
    return f"{names.MODEL}={names.model_label(name)}"


def restart(connection: Connection, name: str) -> None:
    get_model(connection, name)
    stamp(connection, name, RESTART_ANNOTATION)


def stamp(connection: Connection, name: str, annotation: str) -> None:
    # With microseconds, so that two calls in one second are two changes.
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    connection.request(
        "PATCH",
        object_path(kinds.MODEL, connection.namespace, name),
        {"metadata": {"annotations": {annotation: now}}},
        query={"fieldManager": FIELD_MANAGER},
        content_type="application/merge-patch+json",
    )


def read_history(connection: Connection, body: Json) -> History | None:
    """None if the caller may list neither its revisions nor its Deployments."""
    metadata = body["metadata"]

    def children(kind: kinds.Kind) -> list[Json] | None:
        selector = children_selector(metadata["name"])
        found = connection.items_if_allowed(kind, metadata["namespace"], labelSelector=selector)
        # Those of a deleted namesake linger for a moment.
        return found and [c for c in found if controller_uid(c["metadata"]) == metadata["uid"]]

    records, deployments = children(kinds.RECORD), children(kinds.DEPLOYMENT)
    if records is None and deployments is None:
        return None
    return History(
        Observed(
            # Looking up what is stored does not read the model, whose spec may be newer than we.
            InferenceModel.model_construct(),
            records=list(map(record_view, records or [])),
            deployments=list(map(deployment_view, deployments or [])),
        )
    )
