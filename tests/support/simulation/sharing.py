"""Many models with callers of their own, on few cards. It checks who gives way, at every step."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from npuserve.controller.load import Counts
from npuserve.plan.signals import Activation, Network
from npuserve.render import names
from npuserve_runtime.contract.durations import parse_duration
from tests.support.simulation.cluster import FAULTS
from tests.support.simulation.world import STALE_SECONDS, World

# A request may come between two readings of the load, and the operator may see pods late.
_UNSEEN = timedelta(seconds=2 + STALE_SECONDS)
# The longest that a node's proxy goes on using a Service's earlier endpoints.
_PROXY_LAG = timedelta(seconds=2)


def sleeper(**autoscaling):
    """The spec of a model that gives way after ten seconds, and otherwise sleeps after an hour."""
    policy = {"minReplicas": 0, "maxReplicas": 1, "yieldAfter": "10s", "idleAfter": "1h"}
    return {"autoscaling": policy | autoscaling}


@dataclass
class Callers:
    """They wait until the model answers, and then keep it busy for some seconds."""

    concurrency: int
    seconds: float
    arrived_at: datetime
    answered_at: datetime | None = None


@dataclass(frozen=True)
class Yield:
    giver: str
    offer: str
    taker: str


class SharingWorld(World):
    rounds_per_second = 3

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.cluster.on_place = self._check_place
        self._may_lag = self.is_unreliable
        self.callers, self.waits = {}, defaultdict(list)
        self.yields, self.starts = [], Counter()
        self.request_seconds = 0.01
        self._answered, self._requested_at, self._called_at = Counter(), {}, {}
        self._diverted_at, self._routes = {}, {}
        # The pods that gave way and whose cards nobody has taken yet, each with its taker.
        self._promised = {}

    def call(self, name, seconds=1, concurrency=1):
        self.callers.setdefault(name, Callers(concurrency, seconds, self.cluster.now))
        self.models[name].last_seen = None

    def holders(self):
        return sorted(pod.model for pod in self.cluster.pods if pod.serves and pod.cards)

    def events(self, name):
        mine = (each for each in self.api.events if each["involvedObject"]["name"] == name)
        return {each["reason"]: each["message"] for each in mine}

    def scrape(self, scraper, model):
        super().scrape(scraper, model)
        name, policy, now = model.metadata.name, model.spec.autoscaling, self.cluster.now
        samples, serving = scraper.meter.load.samples, self.cluster.serving(name)
        if policy and (not samples or samples[-1].at < now):
            load = self.callers[name].concurrency if name in self.callers else 0
            answered = self._answered[name]
            seconds, quick = answered * self.request_seconds, answered * (self.request_seconds <= 1)
            counts = Counts(load / max(1, len(serving)), answered, seconds, quick)
            keep = timedelta(seconds=parse_duration(policy.scale_down_after))
            scraper.meter.record({pod.view.uid: counts for pod in serving}, now, keep)

    def network(self, name):
        is_routed = bool(self.models[name].of_kind("EndpointSlice"))
        is_held = is_routed and name in self.callers and not self.cluster.serving(name)
        activation = Activation(
            True,
            ["10.0.0.1"],
            10000,
            is_listening=True,
            is_routed=is_routed,
            held=self.callers[name].concurrency if is_held else 0,
            requested_at=self._requested_at.get(name),
        )
        return Network(activation)

    def _step(self):
        for model in self.models.values():
            self._check_route(model)
        for name in list(self.callers):
            self._serve(self.models[name], self.callers[name])
        return super()._step() or bool(self.callers)

    def _serve(self, model, callers):
        now, name = self.cluster.now, model.name
        if model.of_kind("EndpointSlice"):
            self._requested_at[name], model.last_seen = now, None
        if not self.cluster.serving(name):
            return
        if callers.answered_at is None:
            callers.answered_at = now
            self.waits[name].append((now - callers.arrived_at).total_seconds())
        self._answered[name] += 1
        self._called_at.setdefault(name, []).append(now)
        if (now - callers.answered_at).total_seconds() >= callers.seconds:
            del self.callers[name]

    def _is_diverted(self, model):
        service = model.children.get(("Service", model.name))
        return bool(service) and names.DIVERTED in service["spec"]["selector"]

    def _check_route(self, model):
        """The activators join a Service before its pods leave it, and leave it after them."""
        if self._is_diverted(model):
            self._diverted_at.setdefault(model.name, self.cluster.now)
            self._routes[model.name] = self.cluster.now
        else:
            self._diverted_at.pop(model.name, None)
        left_at = self._routes.get(model.name)
        if left_at and self.cluster.now - left_at <= _PROXY_LAG:
            assert model.of_kind("EndpointSlice"), f"the Service of {model.name} leads nowhere"

    def _set_status(self, model, status):
        before = model.status.cards.gave_way
        grant = model.last_seen.grant
        self._store_status(model, status)
        gave_way = status.cards.gave_way
        new = set(gave_way.pods) - set(before.pods if before else []) if gave_way else set()
        for release in (each for each in grant.releases if each.pod in new):
            taker = self.models[release.to[1]]
            self._check_yield(model, release, taker)
            self.yields.append(Yield(model.name, release.offer, taker.name))

    def _store_status(self, model, status):
        # The world's own checks of the conditions are of a model that never sleeps.
        model.resource = model.resource.model_copy(update={"status": status})
        if model.reason not in model.reasons[-1:]:
            model.reasons.append(model.reason)

    def _check_yield(self, giver, release, taker):
        cluster, now = self.cluster, self.cluster.now
        pod = next((each for each in cluster.pods if each.view.name == release.pod), None)
        waiting = [p for p in cluster.pods if p.model == taker.name and not p.view.node]
        if giver.namespace != taker.namespace:
            assert f"model {taker.name} " not in str(giver.status.to_json())
        if release.offer == "Idle":
            yield_after = parse_duration(giver.resource.spec.autoscaling.yield_after)
            start = now - timedelta(seconds=yield_after)
            calls = self._called_at.get(giver.name, [])
            assert not any(start < at < now - _UNSEEN for at in calls), "it was not idle"
        # The operator may not have seen yet that either pod has moved on.
        if not (pod and waiting):
            assert self._may_lag or taker.namespace in cluster.quotas, "no pod waits"
            return
        assert pod.view.priority <= waiting[0].view.priority
        if release.offer == "Failing":
            assert pod.content.split()[-1] in FAULTS
        if taker.namespace in cluster.quotas and giver.namespace == taker.namespace:
            return
        assert any(pod.view.node in cluster.matching_nodes(each) for each in waiting)
        self._check_order(giver, release, taker, waiting[0])
        self._check_need(taker, waiting[0])
        self._promised[pod] = taker

    def _check_order(self, giver, release, taker, waiting):
        """No model was passed over that comes first, unless it gives way to another."""
        if release.offer != "Idle" or waiting.cards > 1:
            return
        ours = self.priority_of(giver), giver.status.cards.idle_since or self.cluster.now
        nodes = self.cluster.matching_nodes(waiting)
        for pod in self.cluster.pods:
            other = self.models[pod.model]
            is_eligible = pod.view.node in nodes and pod.view.priority <= waiting.view.priority
            if other in (giver, taker) or not is_eligible or pod.view.deletion_timestamp:
                continue
            grant = self._controller.allocator.grant_for(other.key)
            if grant.releases or grant.turns or self._turns() > 1 or self._has_missed(taker):
                continue
            assert pod.view.name not in other.status.cards.failing_pods, "a failing pod was left"
            since = other.status.cards.idle_since
            assert not (since and pod.cards and pod.view.priority < ours[0]), "by priority"

    def _check_need(self, taker, waiting):
        """Nobody stops while there is a card that no other turn accounts for."""
        cluster = self.cluster
        free = sum(cluster.free_cards(n) // waiting.cards for n in cluster.matching_nodes(waiting))
        assert free < self._turns() or self._may_lag, "a card was free"

    def _turns(self):
        allocator = self._controller.allocator
        return sum(len(allocator.grant_for(model.key).turns) for model in self.models.values())

    def _has_missed(self, model):
        return any(claim.misses for claim in model.status.cards.claims)

    def priority_of(self, model):
        name = model.resource.spec.pod.priority_class_name
        return self.cluster.priorities[name].value if name else 0

    def _check_place(self, pod):
        """A card that was freed goes to a model whose turn it is, while its taker still waits."""
        if not pod.cards:
            return
        self.starts[pod.model] += 1
        cluster = self.cluster
        has_turn = any(claim.turn_since for claim in self.models[pod.model].status.cards.claims)
        # A ReplicaSet replaces a lost pod at once, which the operator cannot prevent.
        has_turn |= any(p.model == pod.model and p.view.deletion_timestamp for p in cluster.pods)
        for given, taker in list(self._promised.items()):
            if not any(claim.turn_since for claim in taker.status.cards.claims):
                del self._promised[given]
            elif given not in cluster.pods and given.view.node == pod.view.node:
                del self._promised[given]
                is_waiting = any(p.model == taker.name and not p.view.node for p in cluster.pods)
                is_taken = is_waiting and not has_turn and not cluster.free_cards(pod.view.node)
                assert not is_taken, f"{pod.model} took the card that was freed for {taker.name}"

    def _check_stop(self, pod):
        model = self.models[pod.model]
        gave_way, policy = model.status.cards.gave_way, model.resource.spec.autoscaling
        if not (gave_way and pod.view.name in gave_way.pods):
            return
        least = policy.min_replicas if policy else model.replicas
        assert len(self.cluster.serving(model.name)) >= least, "below its least"
        if not self.cluster.serving(model.name):
            assert model.of_kind("EndpointSlice"), "its requests are not held"
        if gave_way.is_hurried and model.name in self._diverted_at:
            assert self.cluster.now - self._diverted_at[model.name] >= _PROXY_LAG
