"""Kubernetes' selectors, of labels and of nodes."""

from collections.abc import Mapping

from npuserve.api.base import Json


def selects(selector: Json, labels: Mapping[str, str]) -> bool:
    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(_holds(each, labels) for each in selector.get("matchExpressions", []))


def selects_node(terms: list[Json], name: str, labels: Mapping[str, str]) -> bool:
    """One term is enough, and an empty term selects no node."""
    return any(
        any(term.values())
        and selects(term, labels)
        and all(_holds(each, {"metadata.name": name}) for each in term.get("matchFields", []))
        for term in terms
    )


def _holds(expression: Json, labels: Mapping[str, str]) -> bool:
    value, operator = labels.get(expression["key"]), expression["operator"]
    if operator in ("Exists", "DoesNotExist"):
        return bool((value is not None) == (operator == "Exists"))
    if operator in ("In", "NotIn"):
        return bool((value in expression["values"]) == (operator == "In"))
    try:
        difference = int(value or "") - int(expression["values"][0])
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0
