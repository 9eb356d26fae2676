"""Gives the simulated world callers, activators and metrics, for the autoscaler's tests."""

from dataclasses import replace
from datetime import timedelta

from npuserve.controller.load import Counts, LoadMeter
from npuserve.plan import plan
from npuserve.plan.signals import Activation, Network
from npuserve_runtime.contract.durations import parse_duration
from tests.support.simulation import world as world_module
from tests.support.simulation.world import World


class TrafficWorld(World):
    """For one model, named m."""

    def __init__(self, monkeypatch, *arguments, **options):
        super().__init__(*arguments, **options)
        # The world's own checks are of a model with fixed replicas.
        monkeypatch.setattr(world_module, "plan", self._plan)
        monkeypatch.setattr(world_module, "_check_conditions", lambda status: None)
        self.cluster.on_stop = None
        self.concurrency = 0
        self.answered = 0
        # Held again, because a pod had no space for them.
        self.turned_away = 0
        self.is_readable = True
        self.policies = {}
        self.activation = Activation(True, ["10.0.0.1"], 10000, is_listening=True)
        self.meter = LoadMeter()
        # Each number of replicas that was wanted, in order.
        self.sizes = []
        self._reads = False

    def set(self, **facts):
        vars(self).update(facts)
        self.models["m"].last_seen = None

    @property
    def is_routed(self):
        return bool(self.models["m"].of_kind("EndpointSlice"))

    @property
    def state(self):
        notes = self.models["m"].status.autoscaling
        return notes and notes.state

    def _plan(self, observed, settings, now):
        serving, policy = self.cluster.serving("m"), observed.model.spec.autoscaling
        if not (self._reads and policy):
            self.meter = LoadMeter()
        elif not self.meter.load.samples or self.meter.load.samples[-1].at < now:
            counts = Counts(self.concurrency / max(1, len(serving)), self.answered, 0)
            pods = {pod.view.uid: counts if self.is_readable else None for pod in serving}
            self.meter.record(pods, now, timedelta(seconds=parse_duration(policy.scale_down_after)))
        held = self.concurrency if self.is_routed and not serving else self.turned_away
        activation = replace(self.activation, is_routed=self.is_routed, held=held)
        observed = replace(
            observed, load=self.meter.load, network=Network(activation, self.policies)
        )

        wanted = plan(observed, settings, now)
        self._reads = bool(wanted.workloads_to_read)
        notes = wanted.status.autoscaling
        if notes and self.sizes[-1:] != [notes.replicas]:
            self.sizes.append(notes.replicas)
            assert notes.replicas or self.is_routed, "the Service would lead nowhere"
        return wanted
