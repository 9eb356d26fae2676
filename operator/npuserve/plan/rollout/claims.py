"""Claims cards for the replicas that lack them, and holds back those whose turn it is not."""

from dataclasses import replace
from datetime import timedelta

from npuserve.api.cards import MAX_CLAIMS, MAX_NAMED, Claim, Obstacle, Urgency
from npuserve.api.status import MAX_MESSAGE
from npuserve.plan.cards.grant import Scope, Turn
from npuserve.plan.context import Context
from npuserve.plan.fit import need_of, nodes_for
from npuserve.plan.rollout.groups import Group, total_ready
from npuserve.plan.rollout.state import Step

# A turn is missed if the scheduler has not judged its pod this long after the turn began,
_JUDGING_SECONDS = 15
# or if the card is not free this long after the turn began, and after any language model's drain,
_LONGEST_TURN_SECONDS = 120
# or if the pod has no node this long after the card was free.
_PLACING_SECONDS = 15
_FIRST_PAUSE_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 600


def growing_pause(first_seconds: int, failures: int) -> timedelta:
    seconds = first_seconds * 2 ** min(failures - 1, 10)
    return timedelta(seconds=min(seconds, _LONGEST_PAUSE_SECONDS))


def ceiling_of(group: Group, context: Context) -> int | None:
    """The most replicas that it may ask for while other models have their turn."""
    grant, name = context.observed.grant, group.workload.name
    held = group.placed + group.nominated
    if name in grant.ceilings:
        return max(held, grant.ceilings[name])
    reserved = [scope for scope in grant.reserved if scope.pool == group.pool]
    if name in grant.turns or not reserved:
        return None
    nodes = nodes_for(need_of(group.workload, group.placement), context.observed.nodes)
    ours, namespace = Scope(group.pool or "", nodes), context.model.metadata.namespace
    return held if any(scope.is_open_to(ours, namespace) for scope in reserved) else None


def with_claims(step: Step, context: Context) -> Step:
    """Lowers the counts to what the Deployments may ask for. The claims keep what is wanted."""
    counts, claims = dict(step.counts), []
    for group, wanted in step.counts.items():
        held = _kept(group, context)
        if group.pool is None or wanted <= held:
            continue
        is_crowded_out = _is_crowded_out(group, step, context)
        ceiling = held if group.is_paused or is_crowded_out else ceiling_of(group, context)
        counts[group] = wanted if ceiling is None else min(wanted, ceiling)
        is_held_back = counts[group] < wanted
        if group.obstacle or group.claim or is_held_back or group in step.swaps:
            obstacle = group.obstacle or (Obstacle.CARDS if is_crowded_out else None)
            claims.append(_claim(group, step, obstacle, is_held_back, context))
    turns = context.observed.grant.turns
    has_turn = any(each.turn_since and not turns[each.deployment].is_swap for each in claims)
    claims = claims[:MAX_CLAIMS]
    return replace(step, counts=counts, wanted=step.counts, claims=claims, has_turn=has_turn)


def _is_crowded_out(group: Group, step: Step, context: Context) -> bool:
    """Its first pod would only be turned away and withdrawn. An update asks, since it may swap."""
    is_asking = not group.claim.is_held_back if group.claim else group.replicas > 0
    is_crowded = group.pool in context.observed.grant.crowded_pools
    return is_crowded and not (is_asking or group.placed or step.rollout.old)


def _kept(group: Group, context: Context) -> int:
    """Its replicas that have cards, but for failing ones that are giving theirs up."""
    gave_way = context.model.status.cards.gave_way
    given = gave_way.pods if gave_way and group.is_paused else []
    going = sum(pod.name in given and pod.is_marked for pod in group.starting_pods)
    return min(group.placed, group.pods_on_nodes - going) + group.nominated


def _claim(
    group: Group, step: Step, obstacle: str | None, is_held_back: bool, context: Context
) -> Claim:
    name, swap = group.workload.name, step.swaps.get(group)
    before = group.claim or Claim(deployment=name, replicas=0, since=context.timestamp)
    claim = before.model_copy(
        update={
            "replicas": step.counts[group],
            "placed": group.placed + group.nominated,
            "urgency": _urgency(group, step, context).value,
            "obstacle": obstacle and str(obstacle),
            "verdict": group.verdict[:MAX_MESSAGE] if group.verdict else None,
            "placement": _changed_placement(group, context),
            "is_held_back": is_held_back,
            "swap": swap and swap.value,
        }
    )
    if claim.retry_at and context.due_or_requeue(0, since=claim.retry_at):
        claim = claim.model_copy(update={"retry_at": None})
    turn = context.observed.grant.turns.get(name)
    return _in_turn(claim, None if group.obstacle == Obstacle.BACKOFF else turn, context)


def _urgency(group: Group, step: Step, context: Context) -> Urgency:
    rollout, policy = step.rollout, context.model.spec.autoscaling
    if rollout.old or step.rollout.phase.is_update:
        return Urgency.NEEDED
    # Without a caller, a model that has failed before must not put sound ones to sleep.
    is_retry = group.backoff is not None and not context.observed.network.activation.held
    if is_retry or context.model.status.cards.idle_since:
        return Urgency.PASSIVE
    needed = max(1, policy.min_replicas) if policy else rollout.replicas
    is_served = total_ready(rollout.groups) >= needed and not step.moved
    return Urgency.EXTRA if is_served else Urgency.NEEDED


def _changed_placement(group: Group, context: Context) -> str | None:
    """A pod that is held back does not exist, so the claim remembers what admission gave it."""
    if not group.waiting_pods:
        return group.claim.placement if group.claim else None
    live, declared = need_of(group.workload, group.placement), need_of(group.workload)
    if live == declared or len(live.placement) > MAX_MESSAGE:
        return None
    nodes = context.observed.nodes
    return live.placement if nodes_for(live, nodes) != nodes_for(declared, nodes) else None


def _in_turn(claim: Claim, turn: Turn | None, context: Context) -> Claim:
    if turn is None or (claim.retry_at and not turn.is_swap):
        return claim.model_copy(update={"turn_since": None, "freed_at": None})
    since = claim.turn_since or context.timestamp
    freed_at = (claim.freed_at or context.timestamp) if turn.is_freed else None
    limit = _LONGEST_TURN_SECONDS + turn.drain_seconds if claim.verdict else _JUDGING_SECONDS
    # A swap ends by its handover's own timer.
    is_missed = not turn.is_swap and (
        context.due_or_requeue(_PLACING_SECONDS, since=freed_at)
        if freed_at
        else context.due_or_requeue(limit, since=since)
    )
    if not is_missed:
        return claim.model_copy(update={"turn_since": since, "freed_at": freed_at})
    # Another workload took the card, or the pod lacks something else on that node.
    nodes = [node for node in claim.missed_nodes if node != turn.node]
    nodes += filter(None, [turn.node])
    retry_at = context.timestamp + growing_pause(_FIRST_PAUSE_SECONDS, claim.misses + 1)
    context.due_or_requeue(0, since=retry_at)
    missed = {"misses": claim.misses + 1, "missed_nodes": nodes[-MAX_NAMED:], "retry_at": retry_at}
    return claim.model_copy(update=missed | {"turn_since": None, "freed_at": None})
