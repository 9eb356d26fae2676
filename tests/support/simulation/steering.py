"""What must hold of canaries, requests and rollbacks by hand, at each write of a status."""

from npuserve.api import REQUEST_ANNOTATION, RESTART_ANNOTATION
from npuserve.api.steering import Request
from npuserve.render.revision import preferred_part

_POD_FIELDS = ("artifact", "accelerator", "batching", "fallbacks")


def check_steering(model, after, cluster):
    before, answer = model.status, after.request
    is_done_now = answer != before.request and answer.outcome == "Done"
    action = answer.action if is_done_now else None
    if action in ("Promote", "Abort"):
        asked = Request.model_validate_json(model.resource.metadata.annotations[REQUEST_ANNOTATION])
        assert (answer.number, answer.revision) == (asked.number, asked.revision)
    if action == "Promote":
        assert after.rollout.target == answer.revision, "another revision was promoted"
    aborted = _aborted(after) - _aborted(before)
    assert aborted == ({answer.revision} if action == "Abort" else set())
    if action is None:
        _check_pass(model, after, cluster)
    _check_rollback(model, after, action)
    _check_what_serves(after)
    if model.resource.spec.suspend:
        assert not any(variant.replicas for variant in after.variants)
    assert (after.canary is not None) == (after.phase == "Canary")


def _check_what_serves(status):
    ready = {preferred_part(each.revision) for each in status.variants if each.ready_replicas}
    assert not ready or preferred_part(status.revision) in ready, "the named revision has no pod"


def _aborted(status):
    return {each.revision for each in status.rollout.rejected if each.reason == "Aborted"}


def _check_pass(model, after, cluster):
    before, canary = model.status, model.resource.spec.rollout.canary
    has_passed = after.rollout.verified or after.rollout.last_good == after.rollout.target
    if not (canary and before.canary and before.rollout.target == after.rollout.target):
        return
    if not has_passed:
        return
    assert canary.promotion != "Manual", "a manual canary passed by itself"
    # By the pods' own accounts. Those that have gone meanwhile are in the stored count.
    ours = {v.deployment for v in after.variants if after.rollout.target.startswith(v.revision)}
    pods = [pod for pod in cluster.pods if pod.view.parent in ours]
    answered = before.canary.requests + sum(pod.answered for pod in pods)
    called_at = before.canary.tally.called_at
    if called_at and called_at > cluster.after(-590):
        needed = 1 if canary.min_requests is None else canary.min_requests
        assert answered >= needed, f"a canary passed with {answered} of {needed} requests"


def _check_rollback(model, after, action):
    before, resource = model.status, model.resource
    restart = resource.metadata.annotations.get(RESTART_ANNOTATION, before.rollout.restarted_at)
    asks_for = [getattr(resource.spec, field) for field in _POD_FIELDS], restart
    if action == "Rollback":
        model.spec_at_rollback, model.committed = asks_for, None
        assert after.rollout.target == after.request.revision
    elif before.rollback:
        is_held = after.rollback is not None and after.rollback.revision == before.rollback.revision
        assert is_held == (asks_for == model.spec_at_rollback), "only the spec ends a rollback"
    if (
        action is None
        and before.rollout.going_back
        and after.rollout.last_good != before.rollout.target
    ):
        has_failed = any(r.revision == before.rollout.target for r in after.rollout.rejected)
        assert after.rollout.going_back or has_failed, "an edit undid a rollback by hand"
    if after.rollback:
        is_target = after.rollout.target == after.rollback.revision
        assert is_target == (after.condition("SpecOverridden") is not None)
        assert after.rollout.target in (after.rollback.revision, after.rollout.last_good)
        assert after.phase not in ("Verifying", "Canary"), "a rollback has no canary"
    if model.committed and not any(r.revision == model.committed for r in after.rollout.rejected):
        assert after.rollout.target == model.committed, "the printed change restarts pods"
        assert after.phase != "Resolving"
