"""What a model offers of its cards, and how it gives up those that `allocate` asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from npuserve.api.cards import MAX_NAMED, Backoff, CardsStatus, GaveWay, Offer
from npuserve.plan.cards.grant import Release
from npuserve.plan.context import Context
from npuserve.plan.observed import Pod
from npuserve.plan.rollout.claims import growing_pause
from npuserve.plan.rollout.groups import Group
from npuserve.plan.rollout.state import Phase, Step
from npuserve.plan.scaling.autoscale import Scaling

# A pod that merely crashed gets time to come back.
_FAILING_SECONDS = 30
_FIRST_PAUSE_SECONDS = 30
# A pod that is not stopping by then will not: it could not be marked, or the load has come back.
_STOPPING_SECONDS = 10
HURRIED_GRACE_SECONDS = 1


@dataclass(frozen=True)
class Sharing:
    status: CardsStatus = field(default_factory=CardsStatus)
    pods_to_mark: Sequence[Pod] = ()
    # This plan lowers their count, and they get HURRIED_GRACE_SECONDS to finish.
    pods_to_hurry: Sequence[Pod] = ()


def share(step: Step | None, scaling: Scaling, context: Context) -> Sharing:
    if step is None:
        return Sharing()
    before = context.model.status.cards
    failing = _failing_pods(step, context)
    gave_way = _still_giving(before.gave_way, step, scaling, context)
    given = gave_way.pods if gave_way else []
    spare = _spare_replicas(step, scaling, given)
    backoffs = {group.workload.name: group.backoff for group in step.rollout.target}

    asked = [each for each in context.observed.grant.releases if each.pod not in given]
    if accepted := _accept(asked, failing, spare, step, scaling, context):
        if gave_way and gave_way.offer == accepted.offer:
            accepted = accepted.model_copy(update={"pods": [*given, *accepted.pods][-MAX_NAMED:]})
        gave_way, given, spare = accepted, accepted.pods, {}
        for name in failing.keys() & {each.pod for each in asked}:
            group, pod = failing[name]
            backoffs[group.workload.name] = _backoff(group, pod, context)

    status = CardsStatus(
        claims=step.claims,
        failing_pods=sorted(failing.keys() - set(given))[:MAX_NAMED],
        spare_replicas=spare,
        idle_since=scaling.idle_since,
        gave_way=gave_way,
        backoffs=list(filter(None, backoffs.values())),
        is_preempted=_is_preempted(step, context),
    )
    return Sharing(status, *_pods_to_stop(gave_way, scaling, context))


def _failing_pods(step: Step, context: Context) -> dict[str, tuple[Group, Pod]]:
    """An update's failing pod is not among them: a rollback needs its card."""
    if step.rollout.phase.is_update:
        return {}
    known = context.model.status.cards.failing_pods

    def keeps_failing(pod: Pod, group: Group) -> bool:
        node = context.observed.nodes.get(pod.node or "")
        # A card that has failed is of no use to another model.
        if pod.fault is None or (node and group.pool in node.with_failed_cards):
            return False
        since = pod.unready_since or pod.created_at
        # Its container runs again between failures, which must not end the offer.
        return pod.name in known or (
            pod.is_backing_off and context.due_or_requeue(_FAILING_SECONDS, since=since)
        )

    return {
        pod.name: (group, pod)
        for group in step.rollout.target
        if group.pool and not group.ready
        for pod in group.starting_pods
        if keeps_failing(pod, group)
    }


def _spare_replicas(step: Step, scaling: Scaling, given: list[str]) -> dict[str, int]:
    rollout, needed, spare = step.rollout, scaling.needed, {}
    if needed is None or rollout.phase not in (Phase.COMPLETE, Phase.ROLLED_BACK):
        return {}
    if any(pod.name in given for group in rollout.target for pod in group.ready_pods):
        return {}
    for group in rollout.target:
        ready = min(group.ready, step.wanted[group])
        if group.pool and ready > needed:
            spare[group.workload.name] = ready - needed
        needed = max(0, needed - ready)
    return spare


def _accept(
    asked: list[Release],
    failing: dict[str, tuple[Group, Pod]],
    spare: dict[str, int],
    step: Step,
    scaling: Scaling,
    context: Context,
) -> GaveWay | None:
    """An offer that has lapsed is not kept. The status then says so, and another model is asked."""

    def gave_way(releases: list[Release], pods: list[str], **fields: object) -> GaveWay:
        namespace, name = releases[0].to
        to = name if namespace == context.model.metadata.namespace else None
        given = GaveWay(
            offer=releases[0].offer.value, pods=pods[:MAX_NAMED], to=to, at=context.timestamp
        )
        return given.model_copy(update=fields)

    ready = [pod.name for group in step.rollout.groups for pod in group.ready_pods]
    if scaling.is_yielding and (idle := [each for each in asked if each.offer is Offer.IDLE]):
        # The kubelet gives a hurried pod two seconds after SIGTERM, for a request that just came.
        return gave_way(idle, ready, is_hurried=context.observed.load.is_quick)
    if stuck := [each for each in asked if each.pod in failing]:
        return gave_way(stuck, [each.pod for each in stuck], is_hurried=True)
    kept = 0
    for group in step.rollout.target:
        own = {pod.name for pod in group.ready_pods}
        unneeded = [each for each in asked if each.offer is Offer.SPARE and each.pod in own]
        kept += group.ready - len(unneeded)
        # The fallbacks after it stop too, since the preferred hardware is filled first.
        if 0 < len(unneeded) <= spare.get(group.workload.name, 0):
            return gave_way(unneeded, [each.pod for each in unneeded], replicas=kept)
    return None


def _backoff(group: Group, pod: Pod, context: Context) -> Backoff:
    assert pod.fault, "only a pod with a fault is failing"
    if group.backoff and group.is_paused:
        return group.backoff
    attempts = group.backoff.attempts + 1 if group.backoff else 1
    until = context.timestamp + growing_pause(_FIRST_PAUSE_SECONDS, attempts)
    context.due_or_requeue(0, since=until)
    return Backoff(
        deployment=group.workload.name,
        generation=context.model.metadata.generation,
        attempts=attempts,
        until=until,
        reason=pod.fault.reason,
        message=pod.fault.message,
        is_fatal=pod.fault.is_fatal,
    )


def _still_giving(
    gave_way: GaveWay | None, step: Step, scaling: Scaling, context: Context
) -> GaveWay | None:
    """It is remembered while it explains something: a pod that stops, a sleep or a pause."""
    if gave_way is None:
        return None
    pods = [pod for pod in context.observed.pods if pod.name in gave_way.pods]
    if gave_way.offer == Offer.IDLE:
        is_asleep = scaling.status is not None and scaling.status.state == "Asleep"
        return gave_way if is_asleep or any(pod.deletion_timestamp for pod in pods) else None
    if gave_way.replicas is not None and scaling.replicas <= gave_way.replicas:
        gave_way = gave_way.model_copy(update={"replicas": None})
    if gave_way.offer == Offer.FAILING and any(g.is_paused for g in step.rollout.target):
        return gave_way
    is_overdue = context.due_or_requeue(_STOPPING_SECONDS, since=gave_way.at)
    return gave_way if any(pod.deletion_timestamp or not is_overdue for pod in pods) else None


def _pods_to_stop(
    gave_way: GaveWay | None, scaling: Scaling, context: Context
) -> tuple[list[Pod], list[Pod]]:
    """Those to mark, so that a ReplicaSet chooses no pod on another node, and those to hurry."""
    if gave_way is None:
        return [], []
    named = (pod for pod in context.observed.pods if pod.name in gave_way.pods)
    pods = [pod for pod in named if not (pod.has_ended or pod.deletion_timestamp)]
    if gave_way.offer == Offer.IDLE:
        to_mark, going = [], pods if scaling.replicas == 0 else []
    else:
        to_mark, going = pods, [pod for pod in pods if pod.is_marked]
    # A ReplicaSet that has yet to hear of its lower count makes a replacement for a moment.
    return to_mark, [pod for pod in going if gave_way.is_hurried and not pod.may_preempt]


def _is_preempted(step: Step, context: Context) -> bool:
    groups = step.rollout.groups
    if any(pod.is_preempted and not pod.has_ended for pod in context.observed.pods):
        return True
    lacks_a_node = any(step.wanted[group] > group.placed for group in groups)
    return context.model.status.cards.is_preempted and lacks_a_node
