"""The conditions Degraded and Balanced, from the patrol's visits in the simulated cluster."""

from collections import defaultdict
from dataclasses import astuple

import pytest

from npuserve.controller.load.patrol import Beat
from npuserve.plan.observed import Traffic
from npuserve.plan.signals import Load
from npuserve.settings import Settings
from tests.support.simulation.world import World

WELL, FAILING, IDLE = Traffic(600, 0, 30), Traffic(60, 540, 30), Traffic()


class PatrolledWorld(World):
    """For one model, named m."""

    def __init__(self, **spec):
        super().__init__(cards=(3, 3))
        self.totals, self.beat, self.wakes = defaultdict(Traffic), None, 0
        self.model = self.apply(content="v1", **spec)
        self.run(300)

    def scrape(self, scraper, model):
        self.beat = vars(scraper).setdefault("beat", Beat(("default", "m")))
        state = self._controller._reconciler._states["default", "m"]
        workloads = {each.name: each for each in state.workloads_to_read}
        pods = [pod.view for pod in self.cluster.serving("m") if pod.view.parent in workloads]
        self.beat.follow(model, [(pod, workloads[pod.parent]) for pod in pods])
        scraper.meter.load = Load(rounds=self.beat.rounds)

    def minutes(self, count, *traffic):
        """Each minute, each pod answers its item of `traffic`. The last item is for the rest."""
        for _ in range(count):
            self.run(60)
            read = []
            for number, (pod, workload) in enumerate(self.beat.pods):
                added = astuple(traffic[min(number, len(traffic) - 1)])
                before = astuple(self.totals[pod.uid])
                self.totals[pod.uid] = Traffic(*map(sum, zip(before, added, strict=True)))
                read.append((pod, workload, self.totals[pod.uid]))
            if self.beat.record(read, self.cluster.now):
                self.wakes += 1
                self.model.last_seen = None
                self.run(2)

    def restart_operator(self):
        self.settings = Settings()
        self.run(2)
        # The simulated scraper does not ask for the second reconcile, which finds the pods.
        self.model.last_seen = None

    def condition(self, name):
        return self.model.status.condition(name)


def test_a_model_that_is_well_costs_no_reconcile_and_no_write():
    world = PatrolledWorld(replicas=2)
    writes = world.model.writes
    for traffic in WELL, IDLE, WELL:
        world.minutes(6, traffic)
    assert (world.wakes, world.model.writes, world.model.requeue_at) == (0, writes, None)


def test_server_errors_are_reported_once_and_until_the_model_recovers():
    world = PatrolledWorld()
    world.minutes(3, WELL)
    writes = world.model.writes
    world.minutes(2, FAILING)
    degraded = world.condition("Degraded")
    assert (degraded.status, degraded.reason) == ("True", "ServerErrors")
    assert "1,080 of 1,200 answers were server errors in the 2 minutes up to" in degraded.message
    assert world.model.holds("Ready")

    for traffic in [Traffic(10, 700), WELL, Traffic(60, 400), Traffic(600, 400), IDLE] * 3:
        world.minutes(1, traffic)
        world.minutes(1, FAILING)
    world.minutes(12, IDLE)
    assert (world.condition("Degraded"), world.model.writes) == (degraded, writes + 1)
    assert [event["reason"] for event in world.api.events].count("ServerErrors") == 1

    world.minutes(1, Traffic(1))
    assert (world.condition("Degraded"), world.wakes) == (None, 2)


@pytest.mark.parametrize(
    ("count", "traffic", "is_degraded"),
    [
        pytest.param(1, Traffic(0, 1), False, id="a stray error"),
        pytest.param(12, Traffic(600, 500), False, id="under half"),
        pytest.param(5, Traffic(0, 1), True, id="few requests that all fail"),
    ],
)
def test_what_counts_as_degraded(count, traffic, is_degraded):
    world = PatrolledWorld()
    world.minutes(1, IDLE)
    world.minutes(count, traffic)
    assert world.model.holds("Degraded") == is_degraded


@pytest.fixture
def degraded():
    world = PatrolledWorld(replicas=2)
    world.minutes(3, FAILING)
    assert world.model.holds("Degraded")
    return world


def test_a_new_operator_keeps_the_condition_until_it_has_evidence(degraded):
    writes = degraded.model.writes
    degraded.restart_operator()
    degraded.minutes(3, IDLE)
    assert (degraded.model.holds("Degraded"), degraded.model.writes) == (True, writes)
    degraded.minutes(1, WELL)
    assert degraded.condition("Degraded") is None


def test_old_errors_do_not_count_for_a_new_operator(degraded):
    degraded.minutes(2, Traffic(30))
    degraded.restart_operator()
    degraded.minutes(3, IDLE)
    assert degraded.condition("Degraded") is None


@pytest.mark.parametrize("change", [{"content": "v2"}, {"replicas": 0}])
def test_the_condition_ends_with_the_replicas_that_erred(degraded, change):
    degraded.apply(**change)
    degraded.run(300)
    assert (degraded.model.holds("Ready"), degraded.condition("Degraded")) == (True, None)


def test_a_new_revision_that_errs_is_found_at_the_first_visit(degraded):
    degraded.apply(content="v2")
    degraded.run(5)
    degraded.run(300, until=lambda: degraded.model.holds("Ready"))
    degraded.minutes(1, FAILING)
    assert degraded.model.status.revision in degraded.condition("Degraded").message


def test_uneven_load_is_reported_with_its_shares_until_it_is_even():
    world = PatrolledWorld(replicas=3)
    world.minutes(7, Traffic(900, 0, 50), Traffic(100, 0, 5), IDLE)
    balanced = world.condition("Balanced")
    assert (balanced.status, balanced.reason, world.wakes) == ("False", "UnevenLoad", 1)
    assert "got 90%, 10% and 0% of 5,000 requests in the 5 minutes" in balanced.message
    assert "routing.mode: LeastLoaded" in balanced.message
    world.minutes(6, IDLE)
    assert world.condition("Balanced") == balanced
    world.minutes(5, WELL)
    assert world.condition("Balanced") is None


@pytest.mark.parametrize(
    "traffic",
    [
        pytest.param([Traffic(5, 0, 30), IDLE], id="too few requests"),
        pytest.param([Traffic(120, 0, 1), IDLE], id="nobody waits"),
        pytest.param([WELL, Traffic(400, 0, 20)], id="nearly even"),
    ],
)
def test_what_does_not_count_as_uneven(traffic):
    world = PatrolledWorld(replicas=2)
    world.minutes(8, *traffic)
    assert world.condition("Balanced") is None


def test_a_replica_that_has_just_started_is_not_compared():
    world = PatrolledWorld(replicas=2)
    world.minutes(6, WELL)
    world.apply(replicas=3)
    world.minutes(5, WELL, WELL, IDLE)
    assert world.condition("Balanced") is None
    world.minutes(2, WELL, WELL, IDLE)
    assert world.condition("Balanced")


def test_a_fallback_is_not_compared_with_the_preferred_hardware():
    world = PatrolledWorld(replicas=7, fallbacks=[{"accelerator": {"type": "cpu"}}])
    traffic = [Traffic(6) if each.is_fallback else WELL for _, each in world.beat.pods]
    assert len(set(traffic)) == 2
    world.minutes(8, *traffic)
    assert world.condition("Balanced") is None


def test_the_advice_ends_once_it_is_followed():
    world = PatrolledWorld(replicas=2)
    world.minutes(7, WELL, IDLE)
    world.apply(routing={"mode": "LeastLoaded"})
    world.minutes(3, WELL, IDLE)
    assert (world.condition("Balanced"), world.wakes) == (None, 2)
