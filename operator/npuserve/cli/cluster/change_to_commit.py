"""The edit of a manifest that makes it ask for a stored revision."""

import json

from rich.text import Text

from npuserve.api.base import Json
from npuserve.api.model import ModelSpec
from npuserve.api.pool import PoolSpec, pool_spec_of, read_resource
from npuserve.api.runtime import Runtime
from npuserve.cli.cluster.changes import Change, change_line, changes_between
from npuserve.cli.manifests.rendering import PLACEHOLDER_CLASS
from npuserve.cli.output import OutputModel
from npuserve.cli.terminal import text
from npuserve.render.revision import Revision, declared_fields, is_declared_by
from npuserve.render.variants import variants_of

# Only some of their fields belong to a revision.
_SHARED_BLOCKS = ("rollout", "expose", "llm")
# The fields of a pool's spec that belong to its revision.
_OF_POOL_REVISION = ("accelerator", "runtime", "pod", "capacity", "credentials")


class ChangeToCommit(OutputModel):
    revision: str
    changes: list[Change]
    # False if further fields differ, and it is not known how.
    is_complete: bool


def change_to_commit(body: Json, revision: Revision) -> ChangeToCommit:
    try:
        model = read_resource(body)
        if pool := pool_spec_of(model):
            spec = read_resource(body | {"spec": _pool_asking_for(revision, pool)}).spec
        else:
            spec = spec_asking_for(revision, model.spec)
    except ValueError:
        # It has fields of a newer release.
        return ChangeToCommit(revision=revision.name, changes=[], is_complete=False)
    # A revision's name does not depend on its class.
    types = [spec.accelerator.type, *(each.accelerator.type for each in spec.fallbacks)]
    edited = model.model_copy(update={"spec": spec})
    variants = variants_of(edited, dict.fromkeys(types, PLACEHOLDER_CLASS))
    return ChangeToCommit(
        revision=revision.name,
        changes=changes_between(model.spec, spec),
        is_complete=is_declared_by(revision, variants),
    )


def spec_asking_for(revision: Revision, spec: ModelSpec) -> ModelSpec:
    """With the digests pinned, since the URIs may hold other bytes by now."""
    fields, today = spec.to_json(), declared_fields(spec)
    declared = json.loads(revision.declared) if revision.declared else _recovered(revision, today)
    for variant, workload in zip(_variants(declared), revision.workloads, strict=False):
        if "artifact" in variant:
            variant["artifact"]["digest"] = workload.digest
            variant["artifact"].pop("pollInterval", None)

    edited = {name: value for name, value in fields.items() if name not in today} | declared
    for block in _SHARED_BLOCKS:
        others = {k: v for k, v in fields.get(block, {}).items() if k not in today.get(block, {})}
        edited[block] = others | declared.get(block, {})
    if not Runtime.from_json(edited.get("runtime", {})).is_engine:
        _remove_what_needs_an_engine(edited)
    edited["llm"] = edited["llm"] or None
    if revision.preferred.hosting:
        _remove_what_members_lack(edited)
    return ModelSpec.from_json(edited)


def _remove_what_needs_an_engine(spec: Json) -> None:
    spec["llm"].clear()
    if spec.get("routing", {}).get("mode") == "Prefix":
        spec["routing"]["mode"] = "LeastLoaded"


def _remove_what_members_lack(spec: Json) -> None:
    """These belong to no revision, and a member that kept them would be refused."""
    if spec.get("replicas", 1) > 1:
        del spec["replicas"]
    spec.pop("autoscaling", None)
    spec["rollout"].pop("canary", None)
    spec["expose"].pop("networkPolicy", None)


def _pool_asking_for(revision: Revision, spec: PoolSpec) -> Json:
    declared = json.loads(revision.declared or "")
    then = declared | declared.get("ofPool", {})
    others = {k: v for k, v in spec.to_json().items() if k not in _OF_POOL_REVISION}
    return others | {name: then[name] for name in _OF_POOL_REVISION if name in then}


def _variants(declared: Json) -> list[Json]:
    return [declared, *declared.get("fallbacks", [])]


def _recovered(revision: Revision, today: Json) -> Json:
    """Release 0.1.0 stored only the artifacts and accelerators. The rest is taken to be today's."""
    declared: Json = json.loads(json.dumps(today))
    declared["fallbacks"] = declared.get("fallbacks", [])[: len(revision.workloads) - 1]
    for variant, workload in zip(_variants(declared), revision.workloads, strict=False):
        variant["accelerator"] = workload.accelerator.to_json()
        if "artifact" in variant or workload.artifact != revision.preferred.artifact:
            variant["artifact"] = dict(workload.artifact)
    return declared


def commit_lines(change: ChangeToCommit) -> list[Text]:
    if not change.changes and change.is_complete:
        return [text(f"The spec already asks for revision {change.revision}.")]
    if change.is_complete:
        head = f"To keep revision {change.revision}, commit this change. It restarts no pod."
    else:
        head = (
            f"To keep revision {change.revision}, revert the manifest to what it was then. Not all"
            " of that is known here, so the following change alone would start a new rollout."
        )
    return [text(head), *map(change_line, change.changes)]
