"""Gives the simulated world callers, activators and metrics, for the autoscaler's tests."""

from dataclasses import replace
from datetime import timedelta

from npuserve.controller.load import Counts, LoadMeter
from npuserve.plan.signals import Activation, Network
from npuserve_runtime.contract.durations import parse_duration
from tests.support.simulation import world as world_module
from tests.support.simulation.world import World


class TrafficWorld(World):
    """For one model, named m."""

    def __init__(self, monkeypatch, *arguments, **options):
        super().__init__(*arguments, **options)
        # The world's own checks are of a model with fixed replicas.
        monkeypatch.setattr(world_module, "check_conditions", lambda status: None)
        self.cluster.on_stop = None
        self.concurrency = 0
        self.answered = 0
        # Held again, because a pod had no space for them.
        self.turned_away = 0
        self.is_readable = True
        self.policies = {}
        self.activation = Activation(True, ["10.0.0.1"], 10000, is_listening=True)
        # Each number of replicas that was desired, in order.
        self.sizes = []
        self._scraper = None

    def set(self, *, meter=None, **changes):
        vars(self).update(changes)
        if meter:
            self._scraper.meter = meter
        self.models["m"].last_seen = None

    @property
    def is_routed(self):
        return bool(self.models["m"].of_kind("EndpointSlice"))

    @property
    def state(self):
        autoscaling = self.models["m"].status.autoscaling
        return autoscaling and autoscaling.state

    def scrape(self, scraper, model):
        super().scrape(scraper, model)
        self._scraper, samples = scraper, scraper.meter.load.samples
        now, serving, policy = self.cluster.now, self.cluster.serving("m"), model.spec.autoscaling
        if not policy:
            scraper.meter = LoadMeter()
        elif not samples or samples[-1].at < now:
            counts = Counts(self.concurrency / max(1, len(serving)), self.answered, 0)
            pods = {pod.view.uid: counts if self.is_readable else None for pod in serving}
            keep = timedelta(seconds=parse_duration(policy.scale_down_after))
            scraper.meter.record(pods, now, keep)

    def network(self, name):
        is_held = self.is_routed and not self.cluster.serving("m")
        held = self.concurrency if is_held else self.turned_away
        return Network(replace(self.activation, is_routed=self.is_routed, held=held), self.policies)

    def _set_status(self, model, status):
        super()._set_status(model, status)
        autoscaling = model.status.autoscaling
        if autoscaling and self.sizes[-1:] != [autoscaling.replicas]:
            self.sizes.append(autoscaling.replicas)
            assert autoscaling.replicas or self.is_routed, "the Service would lead nowhere"
