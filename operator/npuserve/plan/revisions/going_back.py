"""Answers `npuserve rollback`, and serves its revision in place of the spec's.

The status remembers all of it, since a GitOps tool applies the spec again and removes annotations.
"""

import contextlib
import json
from dataclasses import replace
from typing import get_args

from pydantic import ValidationError

from npuserve.api import REQUEST_ANNOTATION
from npuserve.api.artifact import Artifact
from npuserve.api.model import InferenceModel, ModelSpec
from npuserve.api.steering import Action, Request, RequestStatus, RollbackHold
from npuserve.plan.context import Context
from npuserve.plan.fit import need_of, nodes_for
from npuserve.plan.revisions.desired import Desired, History, desired_revision, last_restart
from npuserve.plan.revisions.jobs import JobResult, Jobs, fetch_stored, nodes_to_fill
from npuserve.plan.revisions.served import has_served
from npuserve.plan.rollout.groups import group_of, total_ready
from npuserve.render import names
from npuserve.render.revision import Revision, Workload, declared_fields, source_key
from npuserve.render.variants import Variant, variants_of
from npuserve_runtime.contract import layout
from npuserve_runtime.contract.failure import Failure


def revision_to_serve(context: Context, history: History, jobs: Jobs) -> Desired:
    """The spec's, unless a rollback by hand holds."""
    hold = standing_hold(context.model)
    if hold and (held := history.revision(hold.revision)):
        # The spec's artifact is not polled meanwhile, or the bad bytes would come back.
        desired = _going_back(held, hold, context)
    else:
        desired = desired_revision(context, history, jobs)
    request = _latest_request(context.model)
    if request and request.is_pending and request.action == "Rollback":
        return _answer(request, desired, context, history, jobs)
    return replace(desired, request=request)


def standing_hold(model: InferenceModel) -> RollbackHold | None:
    hold = model.status.rollback
    return hold if hold and hold.spec_hash == _spec_hash(model) else None


def _spec_hash(model: InferenceModel) -> str:
    return names.fingerprint([declared_fields(model.spec), last_restart(model)])


def _latest_request(model: InferenceModel) -> RequestStatus | None:
    known, text = model.status.request, model.metadata.annotations.get(REQUEST_ANNOTATION)
    if text is None:
        return known
    try:
        asked = Request.model_validate_json(text)
    except ValidationError:
        return known
    if known and asked.number <= known.number:
        return known
    request = RequestStatus(**dict(asked))
    if asked.action not in get_args(Action):
        return request.refused(f"This operator is too old to know the action {asked.action}.")
    if model.status.rollout.last_good is None:
        return request.refused("No revision of this model has served yet.")
    seen = asked.generation, asked.restarted_at
    is_current = seen == (model.metadata.generation, last_restart(model))
    return request.model_copy(update={"spec_hash": _spec_hash(model) if is_current else None})


def _answer(
    request: RequestStatus, desired: Desired, context: Context, history: History, jobs: Jobs
) -> Desired:
    """Nothing changes for the replicas until it is known that the revision can start."""
    model, revision = context.model, history.revision(request.revision)

    def refused(why: str) -> Desired:
        return replace(desired, request=request.refused(why))

    if request.spec_hash != _spec_hash(model):
        return refused("The model was changed after the rollback was asked for.")
    if revision is None:
        return refused(f"Revision {request.revision} is no longer stored.")
    if objection := _objection(revision, model):
        return refused(objection)
    is_fetched = _fetch(revision, context, history, jobs)
    if isinstance(is_fetched, str):
        return refused(f"The bytes of revision {revision.name} cannot be fetched. {is_fetched}")
    if not is_fetched:
        return replace(desired, request=request)

    specs_own = desired.revision.name if desired.revision else None
    specs_own = desired.hold.instead_of if desired.hold else specs_own
    hold = RollbackHold(revision=revision.name, instead_of=specs_own, spec_hash=_spec_hash(model))
    return replace(
        _going_back(revision, None if specs_own == revision.name else hold, context),
        request=request.done(f"The replicas return to revision {revision.name}."),
        is_fetched=True,
        starts_rollback=True,
        key_aliases=_key_aliases(revision, model),
    )


def _objection(revision: Revision, model: InferenceModel) -> str | None:
    if has_served(revision, model.status) is False:
        return f"Revision {revision.name} never finished a rollout, so it is nothing to return to."
    is_open = not all(workload.needs_api_key for workload in revision.workloads)
    is_earlier = revision.name != model.status.rollout.last_good
    if model.spec.expose.api_key_secret_ref and is_open and is_earlier:
        return (
            f"Revision {revision.name} would answer without the API key that the spec demands."
            " Put its URI and digest into the spec instead."
        )
    return None


def _fetch(revision: Revision, context: Context, history: History, jobs: Jobs) -> bool | str:
    """Whether Jobs have fetched its bytes yet, or why they cannot."""
    model = context.model
    ours = [group_of(workload, context) for workload in revision.workloads]
    scaled = model.status.autoscaling
    if total_ready(ours) >= max(1, scaled.replicas if scaled else model.spec.replicas):
        # No pod has to start.
        return True
    variants = _variants(revision, context)
    if not variants:
        return "The Job that would fetch them needs a valid spec.accelerator."
    running = map(history.workload_named, (each.name for each in context.observed.deployments))
    groups = [group_of(workload, context) for workload in running if workload]
    without_cache = replace(
        context, settings=context.settings.model_copy(update={"node_cache": False})
    )

    def on_nodes(workload: Workload, nodes: list[str]) -> list[tuple[str, JobResult]]:
        return [
            (node, fetch_stored(workload, "prefetch", node, variants[0], context, jobs))
            for node in nodes
        ]

    in_use = nodes_to_fill(revision.preferred, groups, context)
    results = on_nodes(revision.preferred, in_use)
    for sharers in _by_source(revision):
        workload, nodes = sharers[0], _nodes_with_cache(sharers, context)
        if workload is revision.preferred and nodes and nodes == in_use:
            continue
        # A pod may start on any node, so one node's cache proves nothing. Either the store has
        # the bytes, or every node does.
        in_store = fetch_stored(workload, "verify", None, variants[0], without_cache, jobs)
        results += on_nodes(workload, nodes) if in_store.problem and nodes else [("", in_store)]
    for node, result in results:
        if result.problem:
            return f"On node {node}: " * bool(node) + result.problem.message
    return all(result.resolved for _, result in results)


def _by_source(revision: Revision) -> list[list[Workload]]:
    sources: dict[tuple[str, str], list[Workload]] = {}
    for workload in revision.workloads:
        sources.setdefault((workload.artifact_key, workload.digest), []).append(workload)
    return list(sources.values())


def _nodes_with_cache(workloads: list[Workload], context: Context) -> list[str]:
    """Where their pods could start. Empty if those pods would not ask a node's cache."""
    if not (context.settings.node_cache and all(map(_mounts_cache, workloads))):
        return []
    needs = (need_of(each, group_of(each, context).placement) for each in workloads)
    return sorted({node for need in needs for node in nodes_for(need, context.observed.nodes)})


def _mounts_cache(workload: Workload) -> bool:
    volumes = workload.template["spec"].get("volumes", [])
    return any(each.get("csi", {}).get("driver") == layout.CACHE_DRIVER for each in volumes)


def _variants(revision: Revision, context: Context) -> list[Variant]:
    """For the settings of Jobs: the revision's own if they were stored, else today's."""
    models = [context.model]
    with contextlib.suppress(ValueError):
        spec = ModelSpec.from_json(json.loads(revision.declared or ""))
        models.insert(0, context.model.model_copy(update={"spec": spec}))
    for model in models:
        with contextlib.suppress(Failure):
            return variants_of(model, context.observed.classes)
    return []


def _going_back(revision: Revision, hold: RollbackHold | None, context: Context) -> Desired:
    # Its bytes were fetched before the rollback was accepted.
    return Desired(revision, [], _variants(revision, context), is_fetched=True, hold=hold)


def describe_hold(hold: RollbackHold, context: Context) -> str:
    return (
        f"A rollback by hand holds revision {hold.revision} until the spec asks for something"
        f" else. {context.command('history')} prints the change that makes the spec agree."
    )


def _key_aliases(revision: Revision, model: InferenceModel) -> dict[str, str]:
    """Undoes the restarts since the revision, so that a spec with its fields gets its name."""
    aliases = {}
    for workload in revision.workloads:
        with contextlib.suppress(ValidationError):
            stored = workload.artifact
            artifact = model.spec.artifact if workload.is_of_pool else Artifact.from_json(stored)
            key = source_key(artifact, last_restart(model))
            if key != workload.artifact_key:
                aliases[key] = workload.artifact_key
    return aliases
