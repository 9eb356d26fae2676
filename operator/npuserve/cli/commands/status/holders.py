"""Who holds the cards that a model waits for."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from npuserve.api.base import Json
from npuserve.api.status import ModelStatus
from npuserve.cli.cluster.inventory import Allocation, Inventory, NodeCapacity
from npuserve.cli.cluster.models import status_of
from npuserve.cli.cluster.usage import Usage, idle_seconds
from npuserve.cli.output import OutputModel
from npuserve.kube_objects.kinds import key_of

# Each costs a port-forward. Beyond this many, only what the models' statuses say is shown.
_MOST_PODS_READ = 128


class CardHolder(OutputModel):
    # NAMESPACE/NAME, with `pod ` before it for a pod that serves no model.
    holder: str
    cards: int
    nodes: list[str]
    # None if it is not known.
    idle_seconds: int | None
    is_failing: bool


def holders_of(
    capacities: Iterable[NodeCapacity],
    inventory: Inventory,
    models: list[Json],
    read_usage: Callable[[list[Json]], dict[str, Usage]],
) -> list[CardHolder]:
    """Those that fail or are idle come first, the longest idle first."""
    held: dict[str, list[Allocation]] = defaultdict(list)
    for each in dict.fromkeys(each for capacity in capacities for each in capacity.allocations):
        held[each.holder].append(each)
    statuses = {"/".join(key_of(model)): status_of(model) for model in models}
    bodies = {key_of(pod): pod for pod in inventory.pods}
    pods = {
        holder: [
            bodies[a.namespace, a.pod] for a in own if a.model and (a.namespace, a.pod) in bodies
        ]
        for holder, own in held.items()
    }
    usage = read_usage([pod for own in pods.values() for pod in own][:_MOST_PODS_READ])

    def holder_of(name: str) -> CardHolder:
        status = statuses.get(name) or ModelStatus()
        idle = idle_seconds(status, pods[name], usage)
        return CardHolder(
            holder=name,
            cards=sum(each.cards for each in held[name]),
            nodes=sorted({each.node for each in held[name]}),
            idle_seconds=None if idle is None else int(idle),
            is_failing=bool(status.cards.failing_pods),
        )

    found = map(holder_of, held)
    return sorted(found, key=lambda h: (not h.is_failing, -(h.idle_seconds or 0), h.holder))
