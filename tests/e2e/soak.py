"""`make soak`: every fault in a seeded order, again and again, under load."""

import os
import random
import time
from collections import Counter, defaultdict

import pytest

from tests.support.faults import cluster_wide, pools, router, steering, tenant
from tests.support.faults.scene import Scene
from tests.support.load import steady_load

KINDS = tenant, cluster_wide, router, steering, pools
HARMLESS = [fault for kind in KINDS for fault in kind.HARMLESS]
FAULTS = HARMLESS + [fault for kind in KINDS for fault in kind.DEADLY]


def drawn(seed, minutes):
    """Each at least once."""
    chance, end = random.Random(seed), time.monotonic() + 60 * minutes
    yield from chance.sample(FAULTS, len(FAULTS))
    while time.monotonic() < end:
        yield chance.choice(FAULTS)


@pytest.mark.timeout(0)
def test_random_faults_end_in_the_declared_state(namespace, card_pool):
    seed, minutes = int(os.environ["SOAK_SEED"]), float(os.environ["SOAK_MINUTES"])
    scene = Scene(namespace, card_pool({"npu-1": 2, "npu-2": 2}))
    scene.route(True)
    counts, longest = defaultdict(Counter), Counter()
    for fault in drawn(seed, minutes):
        name, started, earlier = fault.__name__, time.monotonic(), len(scene.scales) - 1
        print(f"{time.strftime('%T')} {name}, routed: {scene.is_routed}", flush=True)
        with steady_load(namespace, "m") as load:
            fault(scene)
            scene.wait_until_declared()
        assert load.scales <= set(scene.scales[earlier:])
        assert load.failures == [] or fault not in HARMLESS
        counts[name].update(times=1, answers=load.answers.total(), failures=len(load.failures))
        longest[name] = max(longest[name], time.monotonic() - started)

    print("\n| Fault | Times | Answered | Failed | Longest, s |\n|---|---|---|---|---|")
    for name, count in sorted(counts.items()):
        cells = name.replace("_", " ").capitalize(), *count.values(), round(longest[name])
        print("|", " | ".join(map(str, cells)), "|")
