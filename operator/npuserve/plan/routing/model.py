"""Takes a model's Service to the router and back, so that it always leads somewhere.

Joining > Routed > Leaving. The routers reach the pods before the Service leads to the routers, and
keep the model's port until the last caller has left it.
"""

from dataclasses import dataclass, field
from datetime import datetime

from npuserve.api.routing import RoutingState, RoutingStatus
from npuserve.plan.conditions import Cause, ConditionType, Proposal, Rank
from npuserve.plan.context import Context
from npuserve.plan.routing.view import RouterView
from npuserve.render import names
from npuserve.router.messages import ADMIN_PORT, SHARED_PORT
from npuserve_runtime.contract.failure import Reason

# For the nodes' proxies to learn of a change to a Service. Stored times are rounded down.
_PROPAGATION_SECONDS = 3
# Time enough to pull the router's image and start it.
_JOINING_SECONDS = 120
_UNREADABLE_SECONDS = 10


@dataclass(frozen=True)
class Routing:
    status: RoutingStatus | None = None
    conditions: list[Proposal] = field(default_factory=list)

    @property
    def router_port(self) -> int | None:
        """Where the Service leads, unless that is to the pods."""
        return self.status.port if self.status and self.status.state == "Routed" else None


def next_routing(context: Context) -> Routing:
    before, router = context.model.status.routing, context.observed.network.router
    state = _next_state(before, router, context)
    if state is None:
        return Routing()
    since = before.state_since if before and before.state == state else context.timestamp
    port = router.port or (before.port if before else None)
    status = RoutingStatus(state=state, state_since=since, port=port)
    return Routing(status, _conditions(status, router, context))


def _next_state(
    before: RoutingStatus | None, router: RouterView, context: Context
) -> RoutingState | None:
    if before is None:
        return "Joining" if context.model.spec.wants_router else None
    has_propagated = context.due_or_requeue(_PROPAGATION_SECONDS, since=before.state_since)
    if not context.model.spec.wants_router:
        has_left = before.state == "Leaving" and has_propagated and not router.is_in_use
        return None if has_left else "Leaving"
    if before.state == "Routed":
        # A new operator has yet to read the routers, so their silence alone changes nothing.
        is_lost = router.port not in (None, before.port) or (router.refusal and not router.port)
        return "Routed" if router.ready_routers and not is_lost else "Joining"
    can_serve = router.is_listening and (router.has_replicas or not _has_ready_pod(context))
    return "Routed" if can_serve and has_propagated else "Joining"


def _has_ready_pod(context: Context) -> bool:
    observed = context.observed
    pods = (pod for each in observed.deployments for pod in observed.pods_of(each.name))
    return any(pod.ready_since and not pod.deletion_timestamp for pod in pods)


def _conditions(status: RoutingStatus, router: RouterView, context: Context) -> list[Proposal]:
    if status.state == "Leaving":
        message = "The Service leads to the replicas. Earlier connections may still use the router."
        return [Proposal(ConditionType.ROUTED, Cause(Reason.LEAVING_ROUTER, message), False)]
    waiting = Cause(Reason.AWAITING_ROUTER, "The Service is moving to the router.")
    # A caller who connects before the move would stay with one replica.
    moving = Proposal(ConditionType.RECONCILING, waiting, rank=Rank.EXPOSURE)
    if status.state == "Routed":
        routed = Proposal(ConditionType.ROUTED, _routed(router, context))
        has_moved = context.due_or_requeue(_PROPAGATION_SECONDS, since=status.state_since)
        return [routed] if has_moved else [routed, moving]
    if problem := router.refusal or _router_problem(status.state_since, router, context):
        message = f"{problem.message} The Service leads straight to the replicas meanwhile."
        problem = Cause(problem.reason, message)
        stalled = Proposal(ConditionType.STALLED, problem, rank=Rank.EXPOSURE)
        return [Proposal(ConditionType.ROUTED, problem, is_true=False), stalled]
    return [Proposal(ConditionType.ROUTED, waiting, is_true=False), moving]


def _routed(router: RouterView, context: Context) -> Cause:
    routing = context.model.spec.routing
    reason, parts = Reason.LEAST_LOADED, ["Each request goes to the replica with the most room."]
    if routing and routing.mode == "Prefix":
        reason, parts = Reason.PREFIX, ["A conversation stays on its replica until that is full."]
    if router.why_unshared:
        parts.append(
            f"{names.ROUTER}:{SHARED_PORT} does not serve it, since {router.why_unshared}."
        )
    if router.refusal:
        parts.append(f"One of the router's objects is missing: {router.refusal.message}")
    if _is_unreadable(router, context):
        parts.append(f"{_UNREADABLE} Requests that wait there do not count as load.")
    return Cause(reason, " ".join(parts))


_UNREADABLE = (
    "The operator cannot read every router. Check that no NetworkPolicy keeps it from their port"
    f" {ADMIN_PORT}."
)


def _is_unreadable(router: RouterView, context: Context) -> bool:
    since = router.unreadable_since
    return since is not None and context.due_or_requeue(_UNREADABLE_SECONDS, since=since)


def _router_problem(since: datetime, router: RouterView, context: Context) -> Cause | None:
    if router.fault and not router.ready_routers:
        message = f"No pod of the Deployment {names.ROUTER} is ready: {router.fault.message}"
    elif _is_unreadable(router, context):
        message = _UNREADABLE
    elif not context.due_or_requeue(_JOINING_SECONDS, since=since):
        return None
    elif not router.ready_routers:
        message = f"No pod of the Deployment {names.ROUTER} is ready."
    elif not router.is_listening:
        message = "A router has not taken up the model. Read its log."
    else:
        message = "A router cannot reach the model's pods. Check the namespace's network policies."
    return Cause(Reason.ROUTER_UNAVAILABLE, message)
