"""Whose cards a new pod would get when none is free: by preemption, or because they give way."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from npuserve.api.base import Json
from npuserve.api.cards import Claim, Obstacle
from npuserve.cli.cluster.inventory import Allocation, Inventory
from npuserve.cli.cluster.models import visible_resources
from npuserve.kube_client.connection import Connection
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key, key_of
from npuserve.kube_objects.views import deployment_view, pod_view, priorities_view
from npuserve.plan.cards import inventory as cards
from npuserve.plan.cards.allocate import allocate
from npuserve.plan.cards.demand import Demand, Request, declared_priority, demand_of
from npuserve.plan.fit import need_of
from npuserve.render import names
from npuserve.render.revision import Workload

NO_PRIORITIES = "you may not list PriorityClasses, so evictions are not shown."
NO_MODELS = "you may not list all models and Deployments, so those that give way are not shown."


@dataclass(frozen=True)
class Neighbours:
    """What the cluster's other models offer, and its PriorityClasses."""

    demands: list[Demand] = field(default_factory=list)
    priority_classes: list[Json] = field(default_factory=list)


def read_neighbours(connection: Connection, inventory: Inventory, notes: list[str]) -> Neighbours:
    classes = connection.items_if_allowed(kinds.PRIORITY_CLASS, None)
    models = visible_resources(connection, None)
    selector = kinds.label_selector(kinds.DEPLOYMENT)
    deployments = connection.items_if_allowed(kinds.DEPLOYMENT, None, labelSelector=selector)
    notes += [NO_PRIORITIES] if classes is None else []
    notes += [NO_MODELS] if models is None or deployments is None else []
    return neighbours_of(models or [], deployments or [], inventory.pods, classes or [])


def neighbours_of(
    models: list[Json], deployments: list[Json], pods: list[Json], priority_classes: list[Json]
) -> Neighbours:
    def by_model(children: list[Json]) -> dict[Key, list[Json]]:
        grouped = defaultdict(list)
        for child in children:
            metadata = child["metadata"]
            if name := metadata.get("annotations", {}).get(names.MODEL):
                grouped[metadata["namespace"], name].append(child)
        return grouped

    own_deployments, own_pods = by_model(deployments), by_model(pods)
    priorities = priorities_view(priority_classes)
    demands = [
        demand_of(
            model,
            list(map(deployment_view, own_deployments[key_of(model)])),
            list(map(pod_view, own_pods[key_of(model)])),
            priorities,
        )
        for model in models
    ]
    return Neighbours(demands, priority_classes)


@dataclass
class Displacer:
    """Each pod that it names is gone for the next question."""

    inventory: Inventory
    neighbours: Neighbours
    _gone: set[Key] = field(default_factory=set)

    def evicted_for(self, workload: Workload, free: Counter[str]) -> list[Allocation]:
        """As Kubernetes' scheduler chooses, but for disruption budgets and the pods' ages."""
        spec = workload.template["spec"]
        name = spec.get("priorityClassName")
        classes = self.neighbours.priority_classes
        ours = next(
            (
                c
                for c in classes
                if (c["metadata"]["name"] == name if name else c.get("globalDefault"))
            ),
            {},
        )
        is_default_scheduler = spec.get("schedulerName", "default-scheduler") == "default-scheduler"
        # The scheduler does not preempt for a DRA claim.
        may_preempt = is_default_scheduler and ours.get("preemptionPolicy") != "Never"
        if not (classes and may_preempt) or workload.device_claim:
            return []
        choices = (self._victims(workload, ours.get("value", 0), *each) for each in free.items())
        victims = min(
            filter(None, choices),
            key=lambda pods: (max(p.priority for p in pods), len(pods), pods[0].node),
            default=[],
        )
        self._gone.update((each.namespace, each.pod) for each in victims)
        return victims

    def _victims(self, workload: Workload, priority: int, node: str, free: int) -> list[Allocation]:
        lower = [each for each in self._holders(node, workload) if each.priority < priority]
        spare, victims = free + sum(each.cards for each in lower) - workload.cards, []
        if spare < 0:
            return []
        for each in sorted(lower, key=lambda each: -each.priority):
            if each.cards <= spare:
                spare -= each.cards
            else:
                victims.append(each)
        return victims

    def giving_way_to(self, model: Key, workload: Workload, free: Counter[str]) -> list[Allocation]:
        """Asks `allocate`, as the operator will once the pod has been turned away."""
        now, pool = datetime.now(UTC), workload.pool or ""
        priority = declared_priority(workload, priorities_view(self.neighbours.priority_classes))
        claim = Claim(
            deployment=workload.name, replicas=1, since=now, obstacle=Obstacle.CARDS, turn_since=now
        )
        request = Request(
            model, workload.name, pool, need_of(workload), priority, claim=claim, is_judged=True
        )
        # A model that waits already would have taken an offer if it could use one.
        others = [
            self._without_gone(each) for each in self.neighbours.demands if each.model != model
        ]
        nodes = {name: self.inventory.nodes[name] for name in free}
        stock = cards.Inventory(nodes, {(pool, node): count for node, count in free.items()})
        grants = allocate([*others, Demand(model, requests=[request])], stock, now).grants
        pods = {(key[0], each.pod) for key, grant in grants.items() for each in grant.releases}
        holders = (each for node in free for each in self._holders(node, workload))
        givers = [each for each in holders if (each.namespace, each.pod) in pods]
        self._gone |= pods
        return givers

    def _without_gone(self, demand: Demand) -> Demand:
        holdings = [h for h in demand.holdings if (demand.model[0], h.pod) not in self._gone]
        gone = Counter(each.deployment for each in demand.holdings if each not in holdings)
        spare = Counter(demand.spare_replicas) - gone
        return replace(demand, holdings=holdings, requests=(), spare_replicas=spare)

    def _holders(self, node: str, workload: Workload) -> list[Allocation]:
        capacity = self.inventory.capacities.get((node, workload.pool or ""))
        held = capacity.allocations if capacity else []
        return [each for each in held if (each.namespace, each.pod) not in self._gone]
