"""What to do about a condition's reason. Its message gives the details."""

from npuserve.cli.commands.status.summary import Summary
from npuserve_runtime.contract.failure import Reason

_EDIT = "kubectl edit im {model}"
_STEPS = {
    "Free a card, add a node or add spec.fallbacks. `npuserve devices` shows who holds each, and"
    " `npuserve top -A` which could be reclaimed.": (
        Reason.INSUFFICIENT_CAPACITY,
        Reason.SERVING_ON_FALLBACK,
    ),
    "Free a card, add spec.fallbacks, or set spec.rollout.allowDowntime. `npuserve devices` shows"
    " who holds each card.": (Reason.NO_SPARE_CARD,),
    "Compare spec.accelerator with what `npuserve devices` lists.": (
        Reason.NO_MATCHING_NODE,
        Reason.UNSCHEDULABLE,
        Reason.UNKNOWN_ACCELERATOR_CLASS,
        Reason.INVALID_ACCELERATOR,
    ),
    "See the limits with `kubectl describe quota -n {namespace}`.": (Reason.QUOTA_EXCEEDED,),
    "Ask the controller that set the gate, as with `kubectl get workloads -n {namespace}` for"
    " Kueue.": (Reason.SCHEDULING_GATED,),
    "Check the node with `kubectl get nodes`. The replica moves once its pod is evicted.": (
        Reason.NODE_LOST,
    ),
    "See which node has lost a card with `npuserve devices`.": (Reason.CARD_FAILED,),
    "Upload the artifact with `npuserve push`, or correct spec.artifact.uri.": (
        Reason.ARTIFACT_NOT_FOUND,
        Reason.ARTIFACT_INCOMPLETE,
    ),
    "Check the Secret that spec.artifact.secretRef names. The fetch is tried again by itself.": (
        Reason.ACCESS_DENIED,
        Reason.SECRET_NOT_FOUND,
    ),
    "Check that pods can reach the store. The fetch is tried again by itself.": (
        Reason.SOURCE_UNREACHABLE,
        Reason.TRANSFER_FAILED,
    ),
    "Put the pinned bytes back, or set spec.artifact.digest to what `npuserve push` prints.": (
        Reason.DIGEST_MISMATCH,
    ),
    f"Correct what the message names, with `{_EDIT}` or in your manifest.": (
        Reason.UNSUPPORTED_FIELD,
        Reason.NO_IMAGE,
        Reason.IMAGE_PULL_FAILED,
        Reason.INVALID_SPEC,
        Reason.OUT_OF_MEMORY,
    ),
    "See the pods' events with `kubectl events -n {namespace}`.": (
        Reason.POD_STUCK,
        Reason.PODS_REFUSED,
        Reason.POD_FAILED,
        Reason.CONTAINER_CONFIG_ERROR,
    ),
    "The canary has passed, and waits for you. Run `npuserve promote {model}` to finish the update,"
    " or `npuserve abort {model}` to go back.": (Reason.AWAITING_PROMOTION,),
    "Wait, or follow it with `npuserve status {model} --watch`. To end the canary now, run"
    " `npuserve promote {model}` or `npuserve abort {model}`.": (Reason.CANARY,),
    f"To serve again, remove spec.suspend with `{_EDIT}` or in your manifest.": (Reason.SUSPENDED,),
    "See the router's pods with `kubectl describe deployment npuserve-router -n {namespace}`.": (
        Reason.ROUTER_UNAVAILABLE,
    ),
    "Check that the operator runs, and watches this namespace:"
    " `kubectl get pods -A -l app.kubernetes.io/name=npuserve`.": (Reason.NOT_OBSERVED,),
}
_STEP_BY_REASON: dict[str, str] = {
    reason: step for step, reasons in _STEPS.items() for reason in reasons
}
_WATCH = "Wait, or follow it with `npuserve status {model} --watch`."
_READ_LOG = (
    "Read the whole log with `npuserve logs {model}`, then correct the artifact or the spec."
)
_RETRY = "Correct the model, or try the same revision again with `npuserve restart {model}`."
_FIND_ERRORS = (
    "Read the errors with `npuserve logs {model}`. If an update caused them, run"
    " `npuserve rollback {model}`. If the queue is full, add replicas."
)
_LOOK_UP = "Look up {reason} in docs/troubleshooting.md."


def next_step(model: Summary, *, has_log: bool) -> str | None:
    if model.rolled_back:
        step = _RETRY
    elif model.degraded and model.state == "Ready":
        step = _FIND_ERRORS
    elif model.reason in _STEP_BY_REASON:
        step = _STEP_BY_REASON[model.reason]
    elif model.state == "Ready":
        return None
    elif model.state == "Reconciling":
        step = _WATCH
    else:
        step = _READ_LOG if has_log else _LOOK_UP
    return step.format(
        model=f"{model.name} -n {model.namespace}", namespace=model.namespace, reason=model.reason
    )
