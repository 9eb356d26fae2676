"""The controller's real cache and reconciler, fed from the simulated world."""

from npuserve.controller.apply import Applier
from npuserve.controller.cache import Cache, Entry
from npuserve.controller.load import LoadMeter
from npuserve.controller.pools.observer import PoolObserver
from npuserve.controller.reconciler import Reconciler
from npuserve.kube_objects import kinds

NAMESPACE = "default"


def finished(reconcile):
    try:
        reconcile.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("the reconcile waits for something that is not simulated")


class Controller:
    """One life of the operator. What it keeps in memory ends with it."""

    def __init__(self, world):
        self.settings = world.settings
        self.cache = Cache(self._on_change)
        # The names of the models that await a reconcile.
        self.queue = set()
        self._world, self._pods = world, {}
        self.applier = Applier(world.api, self.cache, lambda kind: True)
        self.pools = PoolObserver(self.applier, self.cache, self.notify, lambda: world.cluster.now)
        # The world hands over the reports.
        self.pools.reports.watch = lambda entry, exists: None
        self._reconciler = _ObservedReconciler(
            world.api,
            self.cache,
            network=self,
            new_scraper=lambda: _Scraper(world),
            is_served=lambda kind: True,
            settings=self.settings,
            now=lambda: world.cluster.now,
        )
        self.allocator, self.recheck_at = self._reconciler.allocator, None
        for (kind, _), body in world.api.objects.items():
            self.cache.put(kind, body)

    def see_pods(self, pods):
        """`pods` holds each one's model and view, by its uid."""
        versions = self._world.api.versions
        for uid in [uid for uid in self._pods if uid not in pods]:
            namespace = self._world.models[self._pods[uid][0]].namespace
            self.cache.remove(kinds.POD, (namespace, uid), uid, next(versions))
        for uid, (model, pod) in pods.items():
            if self._pods.get(uid) != (model, pod):
                owner = self._world.models[model].key
                key = owner[0], pod.name
                entry = Entry(kinds.POD, key, uid, next(versions), owner, None, {}, pod)
                self.cache.put_entry(entry)
        self._pods = pods

    def allocate(self):
        cluster = self._world.cluster
        if self.allocator.has_news or (self.recheck_at and self.recheck_at <= cluster.now):
            self.queue.update(name for _, name in self.allocator.decide(cluster.now))
            seconds = self.allocator.recheck_seconds
            self.recheck_at = seconds and cluster.after(seconds)

    def reconcile(self, name):
        """Returns what the plan was given, and the seconds after which to requeue."""
        self.queue.discard(name)
        delay = finished(self._reconciler.reconcile(self._world.models[name].key))
        return self._reconciler.last_observed, delay

    async def observe(self, key, model):
        return self._world.network(key[1])

    def notify(self, key):
        self.queue.add(key[1])

    def _on_change(self, entry):
        self.queue.update(name for _, name in self.pools.on_change(entry))
        self.queue.update(name for _, name in self._reconciler.on_change(entry))


class _ObservedReconciler(Reconciler):
    async def _observe(self, *arguments):
        self.last_observed = await super()._observe(*arguments)
        return self.last_observed


class _Scraper:
    def __init__(self, world):
        self._world, self.readings, self.meter = world, {}, LoadMeter()

    async def refresh(self, model, workloads, pods, queued):
        self._world.scrape(self, model)
