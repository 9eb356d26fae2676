"""Which revision answers requests now, and under what name."""

import contextlib
import json

from pydantic import TypeAdapter

from npuserve.api.model import ModelName
from npuserve.plan.context import Context
from npuserve.plan.revisions.desired import History
from npuserve.plan.rollout.state import RolloutState
from npuserve.render.revision import Revision
from npuserve_runtime.contract.config import CONFIG_VARIABLE

# All that a custom server is told of its name.
_NAME_VARIABLE = "NPUSERVE_MODEL_NAME"
_NAMES: TypeAdapter[str] = TypeAdapter(ModelName)


def serving_revision(rollout: RolloutState, context: Context) -> Revision:
    """One with a ready replica, the last good one first. Without any, the one that starts next."""
    ready = {group.workload.name for group in rollout.groups if group.ready}

    def serves(revision: Revision) -> bool:
        return any(workload.name in ready for workload in revision.workloads)

    if found := next(filter(serves, filter(None, [rollout.last_good, rollout.revision])), None):
        return found
    if ready:
        most = max(rollout.old, key=lambda group: group.ready).workload
        stored = (revision for _, revision in History(context.observed).records)
        owners = (each for each in stored if any(w.name == most.name for w in each.workloads))
        return next(owners, Revision(format=1, workloads=[most]))
    if rollout.last_good and rollout.is_last_good_first and rollout.phase.is_unverified:
        return rollout.last_good
    return rollout.revision


def served_name(revision: Revision, context: Context) -> str:
    """Read from its pods, since the spec may have another and release 0.1.0 stored no other."""
    if entry := revision.preferred.entry:
        return str(entry.config["modelName"])
    pod = revision.preferred.template["spec"]
    for container in [*pod.get("initContainers", []), *pod["containers"]]:
        values = {each["name"]: each.get("value") for each in container.get("env", [])}
        # pod.env may give the variable a value that is no JSON.
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            name = values.get(_NAME_VARIABLE)
            if CONFIG_VARIABLE in values and not name:
                name = json.loads(values[CONFIG_VARIABLE])["modelName"]
            return _NAMES.validate_python(name)
    return context.model.served_name
