from dataclasses import replace
from itertools import permutations

import pytest

from npuserve.plan import plan
from npuserve.plan.conditions import Cause, ConditionType, Proposal, Rank, pick_conditions
from npuserve.plan.signals import Network
from npuserve_runtime.contract.failure import Reason
from tests.support.simulation.traffic import TrafficWorld
from tests.support.simulation.world import World

ROUTE = {"httpRoute": {"host": "m.example.com", "gateway": {"name": "edge"}}}


def test_the_highest_rank_wins_in_whatever_order_the_steps_propose():
    proposals = [
        Proposal(ConditionType.READY, Cause(Reason.ASLEEP, "Idle.")),
        Proposal(ConditionType.STALLED, Cause(Reason.NO_IMAGE, "Name one."), rank=Rank.SPEC),
        Proposal(ConditionType.AVAILABLE, Cause(Reason.NO_READY_REPLICA, "None."), is_true=False),
        Proposal(ConditionType.AVAILABLE, Cause(Reason.ASLEEP, "It wakes."), rank=Rank.ASLEEP),
    ]
    for order in permutations(proposals):
        picked = [
            (c.type, c.is_true, c.cause.reason, c.cause.message) for c in pick_conditions(order)
        ]
        assert picked == [
            ("Ready", False, "NoImage", "Name one."),
            ("Reconciling", False, "NoImage", ""),
            ("Stalled", True, "NoImage", "Name one."),
            ("Available", True, "Asleep", "It wakes."),
        ]


@pytest.mark.parametrize(
    ("content", "changes", "refusal", "reason"),
    [
        ("v1", {}, None, "GatewayApiMissing"),
        ("v1 hangs", {}, None, "Starting"),
        ("v1 crashes", {}, None, "ModelLoadFailed"),
        ("v1 crashes", {"artifact": {"uri": "s3://models/next"}}, None, "ResolvingArtifact"),
        ("v1", {"artifact": {"uri": "s3://models/next"}}, Reason.CHILD_REFUSED, "ChildRefused"),
        ("v1", {"accelerator": {"type": "tpu"}}, Reason.CHILD_REFUSED, "UnknownAcceleratorClass"),
    ],
)
def test_of_several_faults_the_status_names_the_first_to_mend(content, changes, refusal, reason):
    world = World()
    model = world.apply(content=content)
    world.run(15)
    observed = model.last_seen
    world.apply(expose=ROUTE, **changes)
    observed = replace(
        observed,
        model=model.resource,
        network=Network(has_gateway_api=False),
        refusal=refusal and Cause(refusal, "No."),
    )
    status = plan(observed, world.settings, world.cluster.now).status
    assert status.condition("Ready").reason == reason
    assert status.condition("Exposed").reason == "GatewayApiMissing"


@pytest.mark.parametrize("reason", [Reason.STARTING, Reason.SCALED_TO_ZERO])
def test_a_pod_that_fails_with_a_harmless_reason_still_stalls_the_model(monkeypatch, reason):
    world = TrafficWorld(monkeypatch)
    model = world.apply(content="v1", autoscaling={"maxReplicas": 2, "targetConcurrency": 1})
    world.set(concurrency=50)
    world.run(60, until=lambda: model.status.ready_replicas == 2)
    world.cluster.serving("m")[0].set(ready_since=None, fault=Cause(reason, "Its own words."))
    world.run(3)
    assert (model.holds("Stalled"), model.message) == (True, "Its own words.")
