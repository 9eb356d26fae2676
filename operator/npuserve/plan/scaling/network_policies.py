"""Which NetworkPolicies guard a model's pods. The activator would be a way around them."""

from npuserve.api.base import Json
from npuserve.plan.context import Context
from npuserve.render import names
from npuserve.render.child import child_labels
from npuserve.render.expose import network_policy_name


def selecting_policies(context: Context) -> list[str]:
    """The names of those that select a pod of the model, or will."""
    model = context.model
    declared = model.spec.pod.labels | child_labels(model) | {names.ROLE: "server"}
    rendered = [each.template["metadata"]["labels"] for each in context.observed.deployments]
    guards = {
        name
        for name, selector in context.observed.network.policies.items()
        if any(_selects(selector, labels) for labels in rendered or [declared])
    }
    if model.spec.expose.network_policy:
        guards.add(network_policy_name(model))
    return sorted(guards)


def _selects(selector: Json, labels: dict[str, str]) -> bool:
    def holds(term: Json) -> bool:
        if term["operator"] in ("Exists", "DoesNotExist"):
            return bool((term["key"] in labels) == (term["operator"] == "Exists"))
        return bool((labels.get(term["key"]) in term["values"]) == (term["operator"] == "In"))

    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(map(holds, selector.get("matchExpressions", [])))
