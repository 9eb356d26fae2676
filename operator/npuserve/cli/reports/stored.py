"""What the operator has stored of a model."""

from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.cli.cluster.models import children_selector
from npuserve.kube_client.connection import Connection
from npuserve.kube_objects import kinds
from npuserve.kube_objects.views import controller_uid, deployment_view, record_view
from npuserve.plan.observed import Observed
from npuserve.plan.revisions.history import History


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
