"""`allocate` with DRA, which the simulated cluster lacks. No node says how many devices it has."""

from datetime import UTC, datetime, timedelta

import pytest

from npuserve.api.cards import Claim, Obstacle
from npuserve.plan.cards.allocate import allocate
from npuserve.plan.cards.demand import Demand, Holding, Request
from npuserve.plan.cards.inventory import Ledger
from npuserve.plan.fit import Need, placement_of
from npuserve.plan.observed import Node

NOW, POOL = datetime(2030, 1, 1, tzinfo=UTC), "npu.example.com"


def idle(name, minutes):
    holding = Holding(("ns", name), name, f"{name}-pod", "node", POOL, 1, 0)
    return Demand(
        ("ns", name), [holding], idle_since=NOW - timedelta(minutes=minutes), yield_after=9
    )


def waiting(name, cards):
    claim = Claim(deployment=name, replicas=1, since=NOW, obstacle=Obstacle.CARDS, turn_since=NOW)
    need = Need(None, cards, placement_of({}))
    request = Request(("ns", name), name, POOL, need, 0, claim=claim, is_judged=True)
    return Demand(("ns", name), requests=[request])


def decide(demands):
    ledger = Ledger()
    ledger.count([], [holding for demand in demands for holding in demand.holdings])
    inventory = ledger.take_stock({"node": Node("node", labels={}, allocatable={})}, NOW)
    return allocate(demands, inventory, NOW)


@pytest.mark.parametrize(
    ("holders", "cards", "stopped"), [("abc", 1, "a"), ("abc", 2, "ab"), ("a", 2, "a")]
)
def test_a_pod_gets_all_its_devices_freed_or_as_many_as_are_on_offer(holders, cards, stopped):
    demands = [idle(name, minutes=9 - index) for index, name in enumerate(holders)]
    grants = decide([*demands, waiting("taker", cards)]).grants
    assert sorted(name for (_, name), grant in grants.items() if grant.releases) == list(stopped)


def test_a_newcomer_always_asks_the_scheduler_since_a_device_may_be_free():
    demands = [idle("a", minutes=1), *(waiting(f"m{number}", 1) for number in range(20))]
    assert decide(demands).grant_for(("ns", "newcomer")).crowded_pools == set()
