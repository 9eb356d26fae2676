import random
from dataclasses import dataclass, replace

import pytest

from npuserve_runtime.batching.dispatch import Lanes
from npuserve_runtime.models.policy import BatchingPolicy

POLICY = BatchingPolicy(
    max_batch_size=8, merge_requests=True, max_delay=1, preferred_batch_sizes=(2, 6)
)
PLAIN = BatchingPolicy(max_batch_size=8, merge_requests=True)


@dataclass(eq=False)
class Request:
    rows: int
    layout: int
    arrived: float = 0


def requests(*sizes, width=4):
    return [Request(rows, width) for rows in sizes]


def lanes_of(waiting, policy):
    lanes = Lanes(policy)
    for request in waiting:
        lanes.add(request)
    return lanes


def choose(waiting, policy=POLICY, overdue=False):
    candidate = lanes_of(waiting, policy).next_batch(2 if overdue else 0)
    return [request.rows for request in candidate.requests], candidate.complete


def run_next(lanes, now=0):
    batch = lanes.next_batch(now).requests
    lanes.take(batch)
    return batch


@pytest.mark.parametrize(
    ("sizes", "batch", "at_once"),
    [
        ([2], [2], True),
        ([6], [6], True),
        ([7], [7], True),
        ([1], [1], False),
        ([3], [3], False),
        ([1, 3], [1, 3], False),
        ([3, 7], [3], True),
        ([3, 4], [3], True),
        ([1, 1, 1], [1, 1], True),
        ([1] * 6, [1] * 6, True),
        ([1] * 9, [1] * 6, True),
    ],
)
def test_batches_are_those_that_triton_forms(sizes, batch, at_once):
    assert choose(requests(*sizes)) == (batch, at_once)


def test_an_overdue_batch_takes_all_that_fits():
    assert choose(requests(*[1] * 9), overdue=True) == ([1] * 8, True)


def test_another_shape_does_not_close_the_batch():
    assert choose([*requests(1), *requests(1, width=5), *requests(1)]) == ([1, 1], True)


def test_a_complete_batch_does_not_wait_out_another_shapes_delay():
    assert choose([*requests(1), *requests(3, 3, width=5)]) == ([3, 3], True)


def test_full_batches_overtake_the_oldest_request_twice_at_most():
    lanes = lanes_of([*requests(1, width=5), *requests(*[1] * 80)], PLAIN)
    assert [run_next(lanes)[0].layout for _ in range(4)] == [4, 4, 5, 4]


def test_a_request_that_still_waits_for_mates_lets_any_number_pass():
    lanes = lanes_of([*requests(1, width=5), *requests(*[1] * 80)], replace(PLAIN, max_delay=1))
    assert [run_next(lanes)[0].layout for _ in range(5)] == [4] * 5
    assert run_next(lanes, now=2)[0].layout == 5


@pytest.mark.parametrize("weights", [(1, 1, 1), (20, 5, 1)])
def test_callers_of_three_lengths_fill_batches_and_none_starves(weights):
    draw = random.Random(1)

    def call(now):
        return Request(1, draw.choices(range(3), weights)[0], now)

    lanes = lanes_of([call(0) for _ in range(32)], PLAIN)
    running, sizes, waits = [], [], []
    for now in range(500):
        # The callers of one batch come back while the next runs.
        answered, running = running, run_next(lanes, now)
        for _ in answered:
            lanes.add(call(now))
        sizes.append(len(running))
        waits += [now - request.arrived for request in running]
    assert sum(sizes) / len(sizes) >= (7 if weights[0] == 1 else 6)
    assert max(waits) <= 12


@pytest.mark.parametrize("waiting", [[1], [1, 1]])
def test_without_merging_each_request_runs_alone_and_at_once(waiting):
    assert choose(requests(*waiting), BatchingPolicy(max_batch_size=8)) == ([1], True)
