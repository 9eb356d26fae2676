"""The operator's Prometheus metrics. The chart's alerts and dashboard rely on their names."""

from collections import Counter as Tally
from collections.abc import Awaitable, Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from npuserve.controller.cache import Cache, Entry
from npuserve.controller.card_seconds import CardSeconds, cards_per_replica
from npuserve.controller.queue import WorkQueue
from npuserve.kube_objects import kinds
from npuserve.kube_objects.kinds import Key

_Reconcile = Callable[[Key], Awaitable[float | None]]
_MODEL_LABELS = ("namespace", "inference_model")


class OperatorMetrics(Collector):
    def __init__(self, cache: Cache, queue: WorkQueue) -> None:
        self._cache, self._queue = cache, queue
        # The last good revision and the rejected ones, as last seen.
        self._rollouts: dict[Key, tuple[str | None, set[str]]] = {}
        self._card_seconds = CardSeconds(cache)
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._errors = Counter(
            "npuserve_operator_reconcile_errors", "Reconciles that failed.", registry=self.registry
        )
        self._durations = Histogram(
            "npuserve_operator_reconcile_duration_seconds",
            "How long each reconcile took.",
            registry=self.registry,
        )
        self._outcomes = Counter(
            "npuserve_rollouts",
            "Updates that ended, by outcome: promoted or rolled_back.",
            ("namespace", "outcome"),
            registry=self.registry,
        )
        self.leader = Gauge(
            "npuserve_operator_leader", "1 if this operator leads.", registry=self.registry
        )

    def timed(self, reconcile: _Reconcile) -> _Reconcile:
        async def timed_reconcile(key: Key) -> float | None:
            with self._durations.time(), self._errors.count_exceptions():
                return await reconcile(key)

        return timed_reconcile

    def on_change(self, entry: Entry) -> None:
        self._card_seconds.on_change(entry)
        if entry.kind not in kinds.RESOURCES:
            return
        before = self._rollouts.pop(entry.key, None)
        if self._cache.resource(entry.key) is None:
            return
        rollout = entry.body.get("status", {}).get("rollout", {})
        last_good = rollout.get("lastGood")
        rejected = {each["revision"] for each in rollout.get("rejected", [])}
        self._rollouts[entry.key] = last_good, rejected
        promoted = self._outcomes.labels(entry.key[0], "promoted")
        rolled_back = self._outcomes.labels(entry.key[0], "rolled_back")
        if before and before[0]:
            promoted.inc(last_good not in (None, before[0]))
            rolled_back.inc(len(rejected - before[1]))

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "npuserve_operator_queue_depth", "Models that await a reconcile.", len(self._queue)
        )
        yield from self._models()
        yield from self._cards()
        seconds = CounterMetricFamily(
            "npuserve_card_seconds",
            "Cards that a model's pods have held, times for how long.",
            labels=(*_MODEL_LABELS, "class"),
        )
        for key, class_name, total in self._card_seconds.totals():
            seconds.add_metric((*key, class_name), total)
        yield seconds

    def _models(self) -> Iterator[Metric]:
        conditions = GaugeMetricFamily(
            "npuserve_model_condition",
            "1 if the condition is true.",
            labels=(*_MODEL_LABELS, "condition", "reason"),
        )
        desired = GaugeMetricFamily(
            "npuserve_model_replicas_wanted", "By the spec or the autoscaler.", labels=_MODEL_LABELS
        )
        ready = GaugeMetricFamily(
            "npuserve_model_replicas_ready", "Replicas that serve.", labels=_MODEL_LABELS
        )
        for model in self._cache.resources():
            status = model.body.get("status", {})
            for each in status.get("conditions", []):
                labels = (*model.key, each["type"], each["reason"])
                conditions.add_metric(labels, each["status"] == "True")
            sized_by = status.get("autoscaling") or model.body["spec"]
            desired.add_metric(model.key, sized_by.get("replicas", 1))
            ready.add_metric(model.key, status.get("readyReplicas", 0))
        yield from (conditions, desired, ready)

    def _cards(self) -> Iterator[Metric]:
        placed = Tally(
            (entry.key[0], entry.pod.parent)
            for entry in self._cache.all(kinds.POD)
            if entry.pod and entry.pod.node and not entry.pod.has_ended
        )
        # A Deployment that is held back asks for fewer pods than its model wants.
        claimed = {
            (model.key[0], claim["deployment"]): claim["replicas"]
            for model in self._cache.resources()
            for claim in model.body.get("status", {}).get("cards", {}).get("claims", [])
        }
        desired: Tally[tuple[str, str]] = Tally()
        held: Tally[tuple[str, str]] = Tally()
        for deployment in self._cache.all(kinds.DEPLOYMENT):
            class_name, cards = cards_per_replica(deployment)
            if cards:
                labels = class_name, deployment.key[0]
                replicas = claimed.get(deployment.key, deployment.body["spec"]["replicas"])
                desired[labels] += cards * replicas
                held[labels] += cards * placed[deployment.key]
        for name, about, tally in (
            ("wanted", "Cards that models ask for, granted or not.", desired),
            ("held", "Cards that models' pods hold, stopping ones included.", held),
        ):
            family = GaugeMetricFamily(
                f"npuserve_cards_{name}", about, labels=("class", "namespace")
            )
            for labels, count in tally.items():
                family.add_metric(labels, count)
            yield family
