"""What to do about a condition's reason. Its message gives the details."""

from npuserve.api.pool import pool_key, pool_named
from npuserve.cli.commands.status.summary import Summary
from npuserve_runtime.contract.failure import Reason

_EDIT = "kubectl edit {resource}"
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
    f"Make the spec suit the artifact, with `{_EDIT}` or in your manifest. `npuserve init` on a"
    " copy of the artifact writes a spec that does.": (Reason.ARTIFACT_MISMATCH,),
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
    f"Apply a ModelPool named {{pool_name}}, or correct spec.pool.name with `{_EDIT}`.": (
        Reason.POOL_NOT_FOUND,
    ),
    "See what the pool lacks with `npuserve status {pool}`.": (Reason.POOL_UNAVAILABLE,),
    "Remove a member, make the members' checks smaller, or use another namespace.": (
        Reason.POOL_FULL,
    ),
    "Give the pool a class whose cards can be shared, or give each model pods of its own."
    " `kubectl get acceleratorclasses -o yaml` shows the sharing of your own classes.": (
        Reason.CARD_NOT_SHAREABLE,
    ),
    f"Set spec.pool.memory to what the model takes of the card, with `{_EDIT}` or in your"
    " manifest.": (Reason.SIZE_UNKNOWN,),
    "Raise the pool's spec.capacity.memory, name a larger pool, or remove spec.pool to give the"
    " model a card of its own.": (Reason.NEVER_FITS,),
    "Read why the member fails with `npuserve logs {model}`, then correct it or the pool.": (
        Reason.MEMBER_FAILED,
    ),
    "Check that the operator runs, and watches this namespace:"
    " `kubectl get pods -A -l app.kubernetes.io/name=npuserve`.": (Reason.NOT_OBSERVED,),
}
_STEP_BY_REASON: dict[str, str] = {
    reason: step for step, reasons in _STEPS.items() for reason in reasons
}
# A pool has no fallbacks, and holds its members' credentials.
_STEP_OF_POOL: dict[str, str] = {
    Reason.INSUFFICIENT_CAPACITY: "Free a card or add a node. `npuserve devices` shows who holds"
    " each, and `npuserve top -A` which could be reclaimed.",
    Reason.NO_SPARE_CARD: "Free a card, or set spec.rollout.allowDowntime. `npuserve devices` shows"
    " who holds each card.",
}
_STEP_OF_MEMBER: dict[str, str] = {
    Reason.ACCESS_DENIED: "Check the Secret that spec.credentials.secretRef of the pool {pool_name}"
    " names. The fetch is tried again by itself.",
}
_STEP_OF_ENGINE: dict[str, str] = {
    **dict.fromkeys(
        (Reason.STARTING, Reason.ROLLING_OUT, Reason.WAKING),
        "Wait, since a replica may take {startup_time} to start. Follow its engine with"
        " `npuserve logs {model} --follow`, or the model with `npuserve status {model} --watch`.",
    ),
    Reason.OUT_OF_MEMORY: "Raise the memory in spec.pod.resources, or lower spec.llm.maxModelLen or"
    f" spec.llm.maxSequences, with `{_EDIT}` or in your manifest.",
}
_WATCH = "Wait, or follow it with `npuserve status {model} --watch`."
_READ_LOG = (
    "Read the whole log with `npuserve logs {model}`, then correct the artifact or the spec."
)
_RETRY = "Correct the {noun}, or try the same revision again with `npuserve restart {model}`."
_FIND_ERRORS = (
    "Read the errors with `npuserve logs {model}`. If an update caused them, run"
    " `npuserve rollback {model}`. If the queue is full, add replicas."
)
_RESUME_POOL = (
    "To serve again, remove the pool's spec.suspend with"
    " `kubectl edit modelpool {pool_name} -n {namespace}` or in your manifest."
)
_LOOK_UP = "Look up {reason} in docs/troubleshooting.md."


def next_step(model: Summary, *, has_log: bool) -> str | None:
    own = _STEP_OF_POOL if model.is_pool else _STEP_OF_MEMBER if model.is_member else {}
    if model.startup_time:
        own = _STEP_OF_ENGINE
    if model.rolled_back:
        step = _RETRY
    elif model.degraded and model.state == "Ready":
        step = _FIND_ERRORS
    elif model.is_member and model.reason == Reason.SUSPENDED and not model.suspended:
        step = _RESUME_POOL
    elif model.reason in own:
        step = own[model.reason]
    elif model.reason in _STEP_BY_REASON:
        step = _STEP_BY_REASON[model.reason]
    elif model.state == "Ready":
        return None
    elif model.state == "Reconciling":
        step = _WATCH
    else:
        step = _READ_LOG if has_log else _LOOK_UP
    where = f"-n {model.namespace}"
    resource = f"modelpool {pool_named(model.name)}" if model.is_pool else f"im {model.name}"
    return step.format(
        model=f"{model.name} {where}",
        resource=f"{resource} {where}",
        noun="pool" if model.is_pool else "model",
        pool=f"{pool_key(model.pool) if model.pool else model.name} {where}",
        pool_name=model.pool,
        namespace=model.namespace,
        reason=model.reason,
        startup_time=model.startup_time,
    )
