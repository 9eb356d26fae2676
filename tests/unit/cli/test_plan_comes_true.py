"""What `npuserve plan` predicts is what the operator then does, in the simulated cluster."""

import os
import random

import pytest

from npuserve.cli.cluster.inventory import inventory_of
from npuserve.cli.commands.plan.preview import LiveModel, preview
from npuserve.cli.commands.plan.simulation import CapacityCheck
from npuserve.kube_objects.views import record_view
from npuserve.plan.observed import Observed
from npuserve.plan.revisions.desired import History
from tests.support.inventories import node, pod
from tests.support.simulation.cluster import POOL
from tests.support.simulation.world import World


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLAN_SEEDS", 24))))
def test_the_verdict_comes_true(seed):
    choose = random.Random(seed).choice
    cards = choose([1, 1, 2, 3, 4])
    running = choose([cards, cards, max(1, cards - 1)])
    world = World(cards=(cards,), seed=seed)
    model = world.apply(content="v1", replicas=running)
    world.run(600, until=lambda: model.holds("Ready"))
    records = list(map(record_view, model.of_kind("ControllerRevision")))
    history = History(Observed(model.resource, records=records))
    live = LiveModel(model.resource, history, [model.status.revision] * running)
    inventory = inventory_of(
        [node("npu-1", cards, resource=POOL)], [pod("default/m", "npu-1", resource=POOL)] * running
    )

    replicas = choose([running, running, running, running + 1, max(1, running - 1)])
    world.apply(
        replicas=replicas,
        batching={"maxDelay": "1ms"},
        accelerator={"type": "simulated-npu", "count": choose([1, 1, 1, 2])},
        rollout={"allowDowntime": choose([False, True]), "deadline": "2m"},
        fallbacks=choose([[], [], [{"accelerator": {"type": "cpu"}}]]),
    )
    predicted = preview(model.resource, live, {}, world.settings, CapacityCheck(inventory))
    world.run(400)

    before, fewest = min(running, replicas), model.least_serving
    scenario = (
        f"{cards} cards, {running} running, {model.spec}: {model.message}; {predicted.explanation}"
    )
    if predicted.verdict == "Downtime":
        assert fewest == 0, scenario
    elif predicted.verdict == "Blocked":
        assert (model.holds("Stalled"), fewest > 0) == (True, True), scenario
    else:
        assert model.status.revision == predicted.revision, scenario
        assert model.holds("Ready"), scenario
        least = {"Surge": [before], "Swap": [before - 1]}.get(
            predicted.verdict, range(1, before + 1)
        )
        assert fewest in least, scenario
