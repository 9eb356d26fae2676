"""Asks the operator to promote, abort or roll back, and waits for its answer."""

import time

from npuserve.api import REQUEST_ANNOTATION, RESTART_ANNOTATION
from npuserve.api.base import Json
from npuserve.api.metadata import stamp_in
from npuserve.api.pool import resource_name
from npuserve.api.status import ModelStatus
from npuserve.api.steering import Action, Request
from npuserve.cli.cluster.models import annotate, get_model, status_of
from npuserve.kube_client.connection import Connection
from npuserve.plan.rollout.state import Phase
from npuserve_runtime.contract.failure import CommandError

_POLL_SECONDS = 0.25


def request_for(body: Json, action: Action, revision: str) -> Request:
    """Bound to the model as it is in `body`."""
    metadata, status = body["metadata"], status_of(body)
    restarted_at = stamp_in(metadata.get("annotations", {}), RESTART_ANNOTATION)
    return Request(
        number=status.request.number + 1 if status.request else 1,
        action=action,
        revision=revision,
        generation=metadata["generation"],
        restarted_at=restarted_at or status.rollout.restarted_at,
    )


def ask(connection: Connection, name: str, request: Request, timeout: float) -> str:
    """Returns what the operator has done. Raises CommandError if it has not."""
    text = request.model_dump_json(by_alias=True, exclude_none=True)
    annotate(connection, name, REQUEST_ANNOTATION, text)
    deadline = time.monotonic() + timeout
    while True:
        body = get_model(connection, name)
        answer = status_of(body).request
        if answer and answer.number >= request.number:
            if any(getattr(answer, field) != value for field, value in request):
                raise CommandError(
                    f"somebody else's request came in between: {answer.action.lower()} revision"
                    f" {answer.revision}. See `npuserve status {name} -n {connection.namespace}`."
                )
            if answer.outcome == "Done":
                return answer.message
            if not answer.is_pending:
                raise CommandError(f"the operator refuses. {answer.message}")
            waiting = "is still fetching the revision's bytes, and goes back once it has them"
        elif body["metadata"].get("annotations", {}).get(REQUEST_ANNOTATION) != text:
            raise CommandError(
                f"the annotation {REQUEST_ANNOTATION} was changed before the operator saw it, as by"
                " a GitOps tool or another person. Run the command again."
            )
        else:
            waiting = (
                "has not answered. Check that it runs, and is of this release. The request stands"
                f" until you remove the annotation {REQUEST_ANNOTATION}"
            )
        if time.monotonic() > deadline:
            raise CommandError(f"after {timeout:g}s, the operator {waiting}.")
        time.sleep(_POLL_SECONDS)


def update_in_progress(status: ModelStatus) -> str | None:
    """The revision that is being rolled out in place of the last good one."""
    rollout = status.rollout
    return rollout.target if rollout.last_good not in (None, rollout.target) else None


def end_update(
    connection: Connection, name: str, action: Action, expected: str | None, timeout: float
) -> str:
    """Promotes or aborts the update that the status shows now."""
    body = get_model(connection, name)
    name, status = resource_name(body), status_of(body)
    revision = update_in_progress(status)
    if revision is None or (action == "Promote" and status.phase != Phase.CANARY):
        what = "canary to promote" if action == "Promote" else "update to abort"
        hint = ""
        if action == "Abort" and status.rollout.last_good:
            hint = f" To go back, run `npuserve rollback {name} -n {connection.namespace}`."
        raise CommandError(f"{name} has no {what}: its phase is {status.phase or 'unknown'}.{hint}")
    if expected not in (None, revision):
        raise CommandError(f"the update of {name} is to revision {revision}, not {expected}.")
    return ask(connection, name, request_for(body, action, revision), timeout)
