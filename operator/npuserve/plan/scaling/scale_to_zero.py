"""Takes an idle model to zero replicas and back, so that its Service always leads somewhere.

Awake > OpeningPort > Diverting > Asleep > Waking > Awake. The activators listen before the Service
leads to them, the pods stop only after that, and the way back undoes these in reverse. In between,
the Service leads to both, and the activators pass requests on to the pods.

A model that is idle past `yieldAfter` takes the first steps early, and waits in Dozing. Its pods
run, and its Service leads only to the activators, so it can give way without any further wait.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from npuserve.api import GROUP
from npuserve.api.autoscaling import SleepState
from npuserve.api.cards import Offer
from npuserve.api.metadata import stamp_in
from npuserve.api.model import InferenceModel
from npuserve.plan.conditions import Cause, ConditionType
from npuserve.plan.context import Context
from npuserve.plan.network_policy import declared_labels
from npuserve.plan.observed import Pod
from npuserve.plan.selectors import selects
from npuserve.render.network import network_policy_name
from npuserve_runtime.contract.durations import parse_duration
from npuserve_runtime.contract.failure import Reason

# Any new value wakes a model. It is for callers that cannot reach the Service, such as the CLI.
WAKE_ANNOTATION = f"{GROUP}/woken-at"

# For the nodes' proxies to learn of new endpoints. A stopping pod serves some seconds beyond this.
_PROPAGATION_SECONDS = 2
# The port stays open this long after waking, for a proxy that lags.
_PORT_GRACE_SECONDS = 12
_DIVERTED = ("Diverting", "Dozing", "Asleep")
_STALE_READING = timedelta(seconds=6)
# A broken connection to an activator is reported only after this long.
_ACTIVATOR_GRACE_SECONDS = 10
# Longer than Kubernetes takes to notice a dead node, so that one does not wake every model.
_WAKE_IF_UNREADABLE_SECONDS = 60


@dataclass(frozen=True)
class Sleep:
    state: SleepState
    # Whether the Service leads to the activators.
    is_routed: bool = False
    # Whether it leads only to them, although pods are ready.
    is_diverted: bool = False
    # It goes to sleep in this very plan, for another model.
    is_yielding: bool = False
    # Why it cannot follow its policy.
    problem: Cause | None = None


def last_wake_request(model: InferenceModel) -> str | None:
    status = model.status.autoscaling
    stored = status.woken_at if status else None
    return stamp_in(model.metadata.annotations, WAKE_ANNOTATION) or stored


def next_sleep(context: Context) -> Sleep:
    policy, status = context.model.spec.autoscaling, context.model.status.autoscaling
    wants_sleep = policy is not None and policy.min_replicas == 0
    state, since = (status.state, status.state_since) if status else ("Awake", context.timestamp)
    if state == "Awake" and not wants_sleep:
        return Sleep("Awake")
    if problem := _why_awake(context):
        activation = context.observed.network.activation
        # The pods must be back in the Service before the activators leave it.
        is_returning = activation.is_available and activation.is_routed and _ready_at(context)
        sleep = _next_state(state, since, False, context) if is_returning else Sleep("Awake")
        return replace(sleep, problem=problem if wants_sleep else None)
    problem = _activator_problem(state, since, context) if wants_sleep else None
    unreadable_since = context.observed.network.activation.unreadable_since
    if problem and unreadable_since:
        # Requests may be held that the operator will never hear of.
        wants_sleep = state == "Asleep" and not context.due_or_requeue(
            _WAKE_IF_UNREADABLE_SECONDS, since=unreadable_since
        )
    return replace(_next_state(state, since, wants_sleep, context), problem=problem)


def _next_state(state: SleepState, since: datetime, wants_sleep: bool, context: Context) -> Sleep:
    status, activation = context.model.status.autoscaling, context.observed.network.activation
    is_woken = status is not None and status.woken_at != last_wake_request(context.model)
    if state == "Asleep":
        is_asked_for = is_woken or activation.held or (activation.requested_at or since) > since
        stays = wants_sleep and not is_asked_for
        # Pods that have yet to hear that they stop must not return to the Service.
        is_diverted = stays and context.model.status.cards.gave_way is not None
        return Sleep("Asleep" if stays else "Waking", is_routed=True, is_diverted=is_diverted)

    ready_at, policy = _ready_at(context), context.model.spec.autoscaling
    serves = ready_at is not None
    active_at = _idle_since(state, since, serves, context) if wants_sleep and not is_woken else None
    if policy and active_at:
        is_due = context.due_or_requeue(parse_duration(policy.idle_after), since=active_at)
        may_yield = policy.yield_after is not None and context.due_or_requeue(
            parse_duration(policy.yield_after), since=active_at
        )
        if may_yield and serves and (_holds_cards(context) or state == "Dozing"):
            return _toward_dozing(state, since, is_due, context)
        # Its callers have given up, so its claim must not take the turn of a model that has some.
        wake_timeout = context.model.spec.wake_seconds
        if may_yield and not serves and context.due_or_requeue(wake_timeout, since=since):
            is_due = True
        if is_due:
            return _toward_sleep(state, since, serves, context)
    if ready_at is None:
        return Sleep("Waking", is_routed=True)
    if state == "Awake":
        return Sleep("Awake")
    # Requests that a full queue sent away are still held, and need the port.
    may_close = state == "Waking" and not activation.held
    if may_close and context.due_or_requeue(_PORT_GRACE_SECONDS, since=max(since, ready_at)):
        return Sleep("Awake")
    has_propagated = context.due_or_requeue(_PROPAGATION_SECONDS, since=ready_at)
    if (returned_at := since if state == "Waking" else context.timestamp) > ready_at:
        # The pods were ready all along, and only now return to the Service.
        has_propagated = context.due_or_requeue(_PROPAGATION_SECONDS + 1, since=returned_at)
    return Sleep("Waking", is_routed=activation.is_routed and not has_propagated)


def _toward_sleep(state: SleepState, since: datetime, serves: bool, context: Context) -> Sleep:
    activation = context.observed.network.activation
    if not serves:
        # It found no card, and nobody waits for it any more.
        return Sleep("Asleep" if activation.is_routed else "Waking", is_routed=True)
    if state in ("Awake", "Waking") or not activation.is_listening:
        return Sleep("OpeningPort")
    # `since` is rounded down to a whole second.
    is_safe = activation.is_routed and context.due_or_requeue(_PROPAGATION_SECONDS + 1, since=since)
    return Sleep("Asleep" if state == "Diverting" and is_safe else "Diverting", is_routed=True)


def _toward_dozing(state: SleepState, since: datetime, is_due: bool, context: Context) -> Sleep:
    activation = context.observed.network.activation
    if state == "Dozing" and activation.is_listening and activation.is_routed:
        sleep = Sleep("Asleep", is_routed=True)
    else:
        sleep = _toward_sleep(state, since, True, context)
    if sleep.state == "Asleep" and not is_due:
        releases = context.observed.grant.releases
        is_asked = state == "Dozing" and any(each.offer is Offer.IDLE for each in releases)
        sleep = Sleep("Asleep" if is_asked else "Dozing", is_routed=True, is_yielding=is_asked)
    # The pods leave the Service only once the activators are in it.
    return replace(sleep, is_diverted=sleep.state in _DIVERTED and activation.is_routed)


def _holds_cards(context: Context) -> bool:
    running = {pod.parent for pod in _pods(context) if pod.node}
    workloads = (each.workload for each in context.observed.deployments if each.name in running)
    return any(workload and workload.pool for workload in workloads)


def _ready_at(context: Context) -> datetime | None:
    return min((pod.ready_since for pod in _pods(context) if pod.ready_since), default=None)


def _pods(context: Context) -> list[Pod]:
    observed = context.observed
    pods = (pod for each in observed.deployments for pod in observed.pods_of(each.name))
    return [pod for pod in pods if not (pod.deletion_timestamp or pod.has_ended)]


def _idle_since(
    state: SleepState, since: datetime, serves: bool, context: Context
) -> datetime | None:
    """When it was last in use. None if it is in use, or must stay awake all the same."""
    rollout, backoffs = context.model.status.rollout, context.model.status.cards.backoffs
    load, activation = context.observed.load, context.observed.network.activation
    # Sleep must not hide a model that fails, nor cut short the judging of a revision.
    is_starting = any(pod.node and not pod.ready_since for pod in _pods(context))
    is_unproven = not serves and (rollout.last_good is None or backoffs)
    if rollout.canary_started_at or is_starting or is_unproven:
        return None
    if serves:
        latest = load.samples[-1] if load.samples else None
        if not (latest and latest.is_complete and context.now - latest.at < _STALE_READING):
            return None
    elif state != "Waking":
        return None
    if activation.held:
        return None
    moments = [load.active_at, activation.requested_at, since if state == "Waking" else None]
    return max(filter(None, moments), default=since)


def _why_awake(context: Context) -> Cause | None:
    policy = context.model.spec.autoscaling
    accepts_bypass = policy and policy.sleep_despite_network_policy
    if not accepts_bypass and (policies := _selecting_policies(context)):
        return Cause(
            Reason.NETWORK_POLICY,
            f"The NetworkPolicy {policies[0]} selects the model's pods, so it stays awake: while it"
            " slept, any pod could call it through the activator. To accept that, set"
            " spec.autoscaling.sleepDespiteNetworkPolicy and admit the activator in your policies.",
        )
    activation = context.observed.network.activation
    if not (activation.is_available and activation.port):
        return Cause(
            Reason.NO_ACTIVATOR,
            "No activator is ready to hold requests, so the model stays awake. Check the chart"
            " value activator.enabled, and the activator's pods in the operator's namespace.",
        )
    return None


def _activator_problem(state: SleepState, since: datetime, context: Context) -> Cause | None:
    """The operator and a ready activator cannot reach each other."""
    activation = context.observed.network.activation
    if activation.unreadable_since:
        # After a restart of the operator, what the status says already stands.
        said = context.model.status.condition(ConditionType.SLEEP_ALLOWED)
        is_known = said is not None and said.reason == Reason.ACTIVATOR_UNREADABLE
        if is_known or context.due_or_requeue(
            _ACTIVATOR_GRACE_SECONDS, since=activation.unreadable_since
        ):
            return Cause(
                Reason.ACTIVATOR_UNREADABLE,
                "The operator cannot read what every activator holds, so a request may not wake"
                " the model. After a minute it wakes and stays awake. Check that no NetworkPolicy"
                " keeps the operator from the activators' port 8080.",
            )
        return None
    is_closed = state == "OpeningPort" and activation.addresses and not activation.is_listening
    if is_closed and context.due_or_requeue(_ACTIVATOR_GRACE_SECONDS, since=since):
        return Cause(
            Reason.ACTIVATOR_NOT_LISTENING,
            "An activator has not opened the model's port, so the model stays awake. Check"
            " its log, and that no NetworkPolicy keeps it from the operator's port 8080.",
        )
    return None


def _selecting_policies(context: Context) -> list[str]:
    """The NetworkPolicies that select a pod of the model, or will. The activator bypasses them."""
    model = context.model
    declared = declared_labels(model)
    rendered = [each.template["metadata"]["labels"] for each in context.observed.deployments]
    policies = {
        name
        for name, spec in context.observed.network.policies.items()
        if any(selects(spec.get("podSelector", {}), labels) for labels in rendered or [declared])
    }
    if model.spec.expose.network_policy:
        policies.add(network_policy_name(model))
    return sorted(policies)
