from dataclasses import replace

import pytest

from npuserve.controller.load import LoadMeter
from npuserve.plan.scaling.scale_to_zero import WAKE_ANNOTATION
from tests.support.simulation.traffic import TrafficWorld

POLICY = {"maxReplicas": 4, "targetConcurrency": 10, "scaleDownAfter": "20s"}
SLEEPY = POLICY | {"minReplicas": 0, "idleAfter": "10s"}


@pytest.fixture
def world(monkeypatch):
    return TrafficWorld(monkeypatch)


def started(world, policy=POLICY, **spec):
    model = world.apply(content="v1", autoscaling=policy, **spec)
    world.run(60, until=lambda: model.status.ready_replicas)
    return model


def asleep(world):
    model = started(world, SLEEPY)
    world.run(60, until=lambda: not world.cluster.pods)
    return model


def test_a_burst_is_met_within_ten_seconds_and_let_go_in_steps(world):
    model = started(world, replicas=3)
    world.set(concurrency=500)
    world.run(10, until=lambda: world.sizes == [1, 4])
    world.run(10)
    assert model.reasons[-2:] == ["ScalingUp", "Serving"]

    world.set(concurrency=0)
    world.run(17)
    assert world.sizes == [1, 4]
    world.run(15)
    assert world.sizes == [1, 4, 2]
    world.run(60)
    assert world.sizes == [1, 4, 2, 1]


def test_a_load_that_hovers_at_a_boundary_causes_no_flapping_and_no_writes(world):
    model = started(world)
    world.set(concurrency=23)
    world.run(30)
    writes = model.writes
    for _ in range(8):
        for concurrency, seconds in (12, 9), (21, 3), (32, 3):
            world.set(concurrency=concurrency)
            world.run(seconds)
    assert world.sizes == [1, 3]
    assert model.writes == writes


def test_one_spike_takes_no_card(world):
    started(world)
    world.run(20)
    world.set(concurrency=100)
    world.run(1)
    world.set(concurrency=0)
    world.run(10)
    assert world.sizes == [1]


def test_nothing_stops_while_metrics_are_missing(world):
    model = started(world, SLEEPY)
    world.set(concurrency=30)
    world.run(10)
    world.set(concurrency=0, is_readable=False)
    world.run(90)
    assert world.sizes == [1, 3]
    assert model.status.condition("ScalingActive").reason == "MetricsMissing"

    world.set(is_readable=True)
    world.run(60, until=lambda: world.state == "Asleep")
    assert model.status.condition("ScalingActive") is None


def test_a_restart_of_the_operator_only_puts_off_the_next_step_down(world):
    started(world)
    world.set(concurrency=20)
    world.run(30)
    world.set(concurrency=0, meter=LoadMeter())
    world.run(17)
    assert world.sizes == [1, 2]
    world.run(10, until=lambda: world.sizes == [1, 2, 1])


def test_autoscaling_takes_over_from_the_present_size(world):
    world.apply(content="v1", replicas=3)
    world.run(30)
    world.apply(autoscaling=POLICY)
    world.run(10)
    assert world.sizes == [3]


def test_a_sleeping_model_is_ready_and_at_rest_until_it_is_called(world):
    model = asleep(world)
    world.run(5)
    assert (model.reason, model.holds("Ready"), model.holds("Available")) == ("Asleep", True, True)
    assert model.requeue_at is None

    model.reasons.clear()
    world.set(concurrency=25)
    world.run(30, until=lambda: world.state == "Awake")
    assert world.sizes == [1, 0, 3]
    assert model.reasons[0] == "Waking"
    assert not world.is_routed
    assert model.status.autoscaling.activator_port is None


def test_requests_that_no_reading_catches_keep_it_awake(world):
    started(world, SLEEPY)
    for answered in range(10):
        world.set(answered=answered)
        world.run(7)
    assert world.sizes == [1]


def test_a_request_in_the_last_moment_calls_the_sleep_off(world):
    started(world, SLEEPY)
    world.run(60, until=lambda: world.state == "Diverting")
    world.set(activation=replace(world.activation, requested_at=world.cluster.now))
    world.run(8)
    assert world.sizes == [1]
    assert not world.is_routed


def test_the_service_is_not_diverted_to_activators_that_do_not_listen(world):
    world.activation = replace(world.activation, is_listening=False)
    model = started(world, SLEEPY)
    world.run(60)
    assert world.sizes == [1]
    assert not world.is_routed
    assert model.status.condition("SleepAllowed").reason == "ActivatorNotListening"


@pytest.mark.parametrize("change", [{"autoscaling": None}, {"autoscaling": POLICY}, None])
def test_requests_are_held_while_it_wakes_for_another_cause(world, change):
    model = asleep(world)
    if change:
        world.apply(**change)
    else:
        world.annotate(model, {WAKE_ANNOTATION: "now"})
    world.run(30, until=lambda: world.cluster.serving("m"))
    assert world.is_routed
    world.run(60)
    assert world.is_routed == (change is None)
    assert len(world.cluster.serving("m")) == (change is not None)


def test_a_model_that_finds_no_card_sleeps_again_once_nobody_waits(world):
    asleep(world)
    world.cluster.foreign_cards = {"npu-1": 2, "npu-2": 2}
    world.set(concurrency=1)
    world.run(40)
    world.set(concurrency=0)
    world.run(20, until=lambda: world.state == "Asleep")


def test_sleep_does_not_hide_a_model_that_never_served(world):
    model = world.apply(content="v1 crashes", autoscaling=SLEEPY)
    world.run(60)
    assert model.holds("Stalled")


def test_it_wakes_when_the_activators_are_gone(world):
    model = asleep(world)
    world.set(activation=replace(world.activation, is_available=False, addresses=[]))
    world.run(40)
    assert model.reason == "Serving"
    assert model.status.condition("SleepAllowed").reason == "NoActivator"


def test_it_says_so_and_wakes_when_the_activators_cannot_be_read(world):
    model, healthy = asleep(world), world.activation
    world.set(activation=replace(healthy, is_listening=False, unreadable_since=world.cluster.now))
    world.run(5)
    assert model.status.condition("SleepAllowed") is None
    world.run(10)
    assert model.status.condition("SleepAllowed").reason == "ActivatorUnreadable"
    assert (world.state, model.holds("Available")) == ("Asleep", False)

    world.run(70, until=lambda: world.cluster.serving("m"))
    assert world.is_routed
    world.run(60)
    assert world.state == "Awake"
    assert model.status.condition("SleepAllowed").reason == "ActivatorUnreadable"

    world.set(activation=healthy)
    world.run(60, until=lambda: world.state == "Asleep")
    assert model.status.condition("SleepAllowed") is None


def test_the_port_stays_open_while_requests_wait_for_a_busy_pod(world):
    asleep(world)
    world.set(concurrency=1)
    world.run(30, until=lambda: world.cluster.serving("m"))
    world.set(turned_away=1)
    world.run(40)
    assert (world.state, world.is_routed) == ("Waking", False)
    world.set(turned_away=0)
    world.run(5, until=lambda: world.state == "Awake")


def term(operator, key="npuserve.io/model", values=()):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("selector", "selects"),
    [
        ({}, True),
        ({"matchLabels": {"npuserve.io/model": "m"}}, True),
        ({"matchLabels": {"npuserve.io/model": "other"}}, False),
        (term("In", values=["m", "n"]), True),
        (term("NotIn", values=["m"]), False),
        (term("NotIn", "team", ["a"]), True),
        (term("Exists", "npuserve.io/revision"), True),
        (term("DoesNotExist"), False),
    ],
)
def test_a_network_policy_that_selects_the_pods_wakes_the_model(world, selector, selects):
    model = asleep(world)
    world.set(policies={"guard": {"podSelector": selector}})
    world.run(1)
    assert world.is_routed != selects
    assert (model.status.condition("SleepAllowed") is not None) == selects

    world.apply(autoscaling=SLEEPY | {"sleepDespiteNetworkPolicy": True})
    world.run(60, until=lambda: world.state == "Asleep")


def test_a_model_with_its_own_network_policy_is_never_diverted(world):
    model = world.apply(content="v1", autoscaling=SLEEPY, expose={"networkPolicy": {"allow": [{}]}})
    world.run(1)
    assert not world.is_routed
    assert model.status.condition("SleepAllowed").reason == "NetworkPolicy"
