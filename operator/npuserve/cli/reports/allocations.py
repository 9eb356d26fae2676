"""Which pods hold which cards, counted as the scheduler counts them."""

from collections import Counter
from dataclasses import dataclass

from kubernetes.utils.quantity import parse_quantity

from npuserve.api.base import Json
from npuserve.render import names


@dataclass(frozen=True)
class Holding:
    node: str
    # An extended resource, or a DRA device class.
    pool: str
    cards: int
    namespace: str
    pod: str
    # None for a pod that serves no InferenceModel.
    model: str | None

    @property
    def holder(self) -> str:
        if self.model:
            return f"{self.namespace}/{self.model}"
        return f"pod {self.namespace}/{self.pod}"


def holding(pod: Json, pool: str, cards: int) -> Holding:
    metadata = pod["metadata"]
    model = metadata.get("annotations", {}).get(names.MODEL)
    node = pod["spec"].get("nodeName", "")
    return Holding(node, pool, cards, metadata["namespace"], metadata["name"], model)


def holdings_of(pod: Json) -> list[Holding]:
    has_ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    if has_ended or not pod["spec"].get("nodeName"):
        return []
    # Sidecars run beside all that starts after them, and other init containers one at a time.
    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in pod["spec"].get("initContainers", []):
        peak |= sidecars + _cards(container)
        if container.get("restartPolicy") == "Always":
            sidecars += _cards(container)
    peak |= sum(map(_cards, pod["spec"]["containers"]), sidecars)
    return [holding(pod, pool, cards) for pool, cards in peak.items()]


def _cards(container: Json) -> Counter[str]:
    resources = container.get("resources", {})
    return extended_resources(resources.get("limits", {}) | resources.get("requests", {}))


def extended_resources(amounts: Json) -> Counter[str]:
    return Counter(
        {
            name: int(parse_quantity(amount))
            for name, amount in amounts.items()
            if "/" in name and not name.partition("/")[0].endswith("kubernetes.io")
        }
    )
