"""What to do about a condition's reason. Its message gives the particulars."""

_EDIT = "kubectl edit im {model}"
_STEPS = {
    "Free a card, add a node or add spec.fallbacks. `npuserve devices` shows who holds each.": (
        "InsufficientCapacity",
        "ServingOnFallback",
    ),
    "Free a card, add spec.fallbacks, or set spec.rollout.allowDowntime. `npuserve devices` shows"
    " who holds each card.": ("NoSpareCard",),
    "Compare spec.accelerator with what `npuserve devices` lists.": (
        "NoMatchingNode",
        "Unschedulable",
        "UnknownAcceleratorClass",
        "InvalidAccelerator",
    ),
    "See the limits with `kubectl describe quota -n {namespace}`.": ("QuotaExceeded",),
    "Check the node with `kubectl get nodes`. The replica moves once its pod is evicted.": (
        "NodeLost",
    ),
    "See which node has lost a card with `npuserve devices`.": ("CardFailed",),
    "Upload the artifact with `npuserve push`, or correct spec.artifact.uri.": (
        "ArtifactNotFound",
        "ArtifactIncomplete",
    ),
    "Check the Secret that spec.artifact.secretRef names. The fetch is tried again by itself.": (
        "AccessDenied",
        "SecretNotFound",
    ),
    "Check that pods can reach the store. The fetch is tried again by itself.": (
        "SourceUnreachable",
        "TransferFailed",
    ),
    "Put the pinned bytes back, or set spec.artifact.digest to what `npuserve push` prints.": (
        "DigestMismatch",
    ),
    f"Correct what the message names, with `{_EDIT}` or in your manifest.": (
        "UnsupportedField",
        "NoImage",
        "ImagePullFailed",
        "InvalidSpec",
        "OutOfMemory",
    ),
    "See the pods' events with `kubectl events -n {namespace}`.": (
        "PodStuck",
        "PodsRefused",
        "PodFailed",
        "ContainerConfigError",
    ),
    "Check that the operator runs, and watches this namespace:"
    " `kubectl get pods -A -l app.kubernetes.io/name=npuserve`.": ("NotObserved",),
}
STEP_BY_REASON = {reason: step for step, reasons in _STEPS.items() for reason in reasons}
_WATCH = "Wait, or follow it with `npuserve status {model} --watch`."
_READ_LOG = (
    "Read the whole log with `npuserve logs {model}`, then correct the artifact or the spec."
)
_RETRY = "Correct the model, or try the same revision again with `npuserve restart {model}`."
_LOOK_UP = "Look up {reason} in docs/troubleshooting.md."


def next_step(
    name: str, namespace: str, state: str, reason: str, *, was_rolled_back: bool, has_log: bool
) -> str | None:
    if was_rolled_back:
        step = _RETRY
    elif reason in STEP_BY_REASON:
        step = STEP_BY_REASON[reason]
    elif state == "Ready":
        return None
    elif state == "Reconciling":
        step = _WATCH
    else:
        step = _READ_LOG if has_log else _LOOK_UP
    return step.format(model=f"{name} -n {namespace}", namespace=namespace, reason=reason)
