import asyncio
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuserve_runtime import BadRequest
from npuserve_runtime.backends.base import InferenceError, WorkerLost
from npuserve_runtime.batching.batcher import Batcher
from npuserve_runtime.batching.request import QueueFull, QueueTimeout
from npuserve_runtime.models.policy import BatchingPolicy
from tests.support.engines import submit

HOUR = 3600.0


class Device:
    """Doubles its input, and notes each batch. It stops at the gate while that is closed."""

    def __init__(self, error=None):
        self.batches = []
        self.gate = threading.Event()
        self.gate.set()
        self._error = error or InferenceError("negative input")

    def __call__(self, inputs):
        self.batches.append(inputs["x"].copy())
        assert self.gate.wait(60)
        if (inputs["x"] < 0).any():
            raise self._error
        return {"y": inputs["x"] * 2}

    @property
    def values(self):
        return [batch[:, 0].tolist() for batch in self.batches]


def rows(*values, width=2):
    return {"x": np.repeat(np.array(values)[:, None], width, axis=1)}


def policy(**fields):
    return BatchingPolicy(**{"max_batch_size": 8, "merge_requests": True} | fields)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


async def outcomes(requests):
    return await asyncio.gather(*(request.outputs for request in requests), return_exceptions=True)


@pytest.fixture
async def start():
    started = []

    def start(device, max_queue_bytes=1 << 20, **fields):
        started.append((device, Batcher([device], policy(**fields), max_queue_bytes)))
        return started[-1][1]

    yield start
    for device, batcher in started:
        device.gate.set()
        await batcher.close()


async def occupy(batcher, device):
    device.gate.clear()
    request = submit(batcher, rows(0))
    await until(lambda: device.batches)
    return request


@st.composite
def scenarios(draw):
    limit = draw(st.integers(1, 8))
    sizes = st.sets(st.integers(1, limit), max_size=3)
    chosen = policy(
        max_batch_size=limit,
        merge_requests=draw(st.sampled_from([True, True, True, False])),
        buckets=tuple(sorted(draw(sizes) | {limit})) if draw(st.booleans()) else (),
        preferred_batch_sizes=tuple(sorted(draw(sizes))),
        max_delay=draw(st.sampled_from([0, 0.001])),
    )
    request = st.tuples(
        st.integers(1, limit) | st.integers(1, 5 * limit),
        st.sampled_from([2, 2, 3]),
        # A request that is never merged may start before its caller can leave.
        st.sampled_from(["good", "good", "good", "bad", *["gone"] * chosen.merge_requests]),
        st.booleans(),
    )
    return chosen, draw(st.integers(1, 3)), draw(st.lists(request, min_size=1, max_size=25))


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(scenarios())
def test_each_caller_gets_exactly_its_own_rows(scenario):
    chosen, instances, callers = scenario
    device = Device()
    batcher = Batcher([device] * instances, chosen)

    async def run():
        requests = []
        for index, (count, width, kind, pause) in enumerate(callers):
            values = np.arange(count) + 100 * (index + 1)
            requests.append(
                submit(batcher, rows(*(-values if kind == "bad" else values), width=width))
            )
            if kind == "gone":
                requests[-1].outputs.cancel()
            if pause:
                await asyncio.sleep(0)
        results = await outcomes(requests)
        await batcher.close()
        return zip(requests, results, (kind for _, _, kind, _ in callers), strict=True)

    answered = list(asyncio.run(run()))
    computed = {value for batch in device.values for value in batch}
    for request, result, kind in answered:
        if kind == "good":
            np.testing.assert_array_equal(result["y"], request.inputs["x"] * 2)
        elif kind == "bad":
            assert isinstance(result, InferenceError)
        elif request.rows <= chosen.max_batch_size:
            assert request.inputs["x"][0, 0] not in computed
    allowed = chosen.buckets or range(1, chosen.max_batch_size + 1)
    assert all(len(batch) in allowed for batch in device.batches)
    good = [request.rows for request, _, kind in answered if kind == "good"]
    assert batcher.statistics.requests.count == len(good)
    if all(
        request.rows <= chosen.max_batch_size for request, _, kind in answered if kind == "gone"
    ):
        assert batcher.statistics.rows == sum(good)
    assert batcher.queue_depth == 0


async def test_requests_that_wait_for_the_device_share_one_padded_batch(start):
    device = Device()
    batcher = start(device, buckets=(1, 4, 8))
    first = await occupy(batcher, device)
    requests = [submit(batcher, rows(1, 2)), submit(batcher, rows(3))]
    await asyncio.sleep(0)
    device.gate.set()
    await outcomes([first, *requests])

    assert device.values == [[0], [1, 2, 3, 3]]
    assert (batcher.statistics.rows, batcher.statistics.padded_rows) == (4, 1)
    assert sorted(batcher.statistics.batches) == [1, 3]
    execution = requests[0].execution
    assert requests[0].arrived <= execution.taken <= execution.started <= execution.finished


async def test_a_full_batch_does_not_wait_out_the_delay(start):
    batcher = start(device := Device(), max_batch_size=2, max_delay=HOUR)
    first = submit(batcher, rows(1))
    await asyncio.sleep(0.01)
    await outcomes([first, submit(batcher, rows(2))])
    assert device.values == [[1, 2]]


async def test_a_lone_request_waits_out_the_delay(start):
    request = submit(start(Device(), max_delay=0.03), rows(1))
    await request.outputs
    assert request.execution.taken - request.arrived >= 0.03


async def test_the_next_batch_is_put_together_while_the_device_is_busy():
    allocations = []

    def allocate(shape, dtype):
        allocations.append(shape)
        return np.empty(shape, dtype)

    batcher = Batcher([device := Device()], policy(max_batch_size=2), allocate=allocate)
    requests = [await occupy(batcher, device), submit(batcher, rows(1)), submit(batcher, rows(2))]
    await until(lambda: len(allocations) == 2)
    device.gate.set()
    await outcomes(requests)
    await batcher.close()
    assert allocations == [(1, 2), (2, 2)]


async def test_a_caller_that_leaves_a_prepared_batch_is_not_computed(start):
    batcher = start(device := Device(), max_batch_size=2)
    requests = [await occupy(batcher, device), submit(batcher, rows(1)), submit(batcher, rows(2))]
    await asyncio.sleep(0)
    requests[1].outputs.cancel()
    device.gate.set()
    await outcomes(requests)
    assert device.values == [[0], [2]]


async def test_a_batch_that_cannot_be_allocated_is_run_in_parts():
    def allocate(shape, dtype):
        if shape[0] > 1:
            raise MemoryError
        return np.empty(shape, dtype)

    batcher = Batcher([device := Device()], policy(max_batch_size=2), allocate=allocate)
    requests = [await occupy(batcher, device), submit(batcher, rows(1)), submit(batcher, rows(2))]
    await asyncio.sleep(0)
    device.gate.set()
    assert [result["y"][0, 0] for result in await outcomes(requests)] == [0, 2, 4]
    await batcher.close()


async def test_a_full_queue_refuses_until_a_caller_leaves(start):
    batcher = start(device := Device(), max_queue_size=2)
    await occupy(batcher, device)
    leaving, _ = submit(batcher, rows(1)), submit(batcher, rows(2))
    with pytest.raises(QueueFull, match="Exceeds maximum queue size"):
        submit(batcher, rows(3))
    leaving.outputs.cancel()
    await asyncio.sleep(0.02)
    submit(batcher, rows(4))
    assert batcher.queue_depth == 2


@pytest.mark.parametrize(
    "large", [np.zeros((1, 600_000), np.int8), np.array([[b"x" * 600_000]], object)]
)
async def test_queued_bytes_are_bounded(start, large):
    batcher = start(device := Device(), max_queue_bytes=1_000_000)
    await occupy(batcher, device)
    queued = submit(batcher, {"x": large})
    with pytest.raises(QueueFull):
        submit(batcher, {"x": large})
    queued.outputs.cancel()


@pytest.mark.parametrize(
    ("declared", "own"), [(0.01, None), (0.01, HOUR), (HOUR, 0.01), (None, 0.01)]
)
async def test_a_request_times_out_while_the_device_is_stuck(start, declared, own):
    batcher = start(device := Device(), timeout=declared)
    # With a short timeout on a busy machine, the first request may itself expire.
    device.gate.clear()
    while not device.batches:
        first = submit(batcher, rows(0))
        await until(lambda first=first: device.batches or first.outputs.done())
    with pytest.raises(QueueTimeout, match="Request timeout expired"):
        await submit(batcher, rows(1), timeout=own).outputs
    device.gate.set()
    await batcher.close()
    assert device.values == [[0]]


async def test_a_policy_can_forbid_a_timeout_of_the_callers_own(start):
    batcher = start(Device(), max_delay=0.02, allow_timeout_override=False)
    assert (await submit(batcher, rows(1), timeout=0.001).outputs)["y"][0, 0] == 2


@pytest.mark.parametrize(
    ("error", "seen"),
    [
        (BadRequest("negative"), BadRequest),
        (ValueError("secret"), InferenceError),
        (SystemExit(), InferenceError),
    ],
)
async def test_one_bad_request_fails_alone(start, error, seen):
    batcher = start(Device(error))
    results = await outcomes([submit(batcher, rows(value)) for value in (1, 2, -3, 4)])
    assert type(results[2]) is seen
    assert "secret" not in str(results[2])
    assert [results[index]["y"][0, 0] for index in (0, 1, 3)] == [2, 4, 8]
    assert (batcher.statistics.rows, batcher.statistics.failures) == (3, 1)


async def test_a_batch_that_lost_its_worker_is_not_run_again(start):
    batcher = start(device := Device(WorkerLost("crashed")))
    results = await outcomes([submit(batcher, rows(1)), submit(batcher, rows(-1))])
    assert [type(result) for result in results] == [WorkerLost, WorkerLost]
    assert len(device.batches) == 1


async def test_instances_run_at_the_same_time():
    device = Device()
    device.gate.clear()
    batcher = Batcher([device, device], policy(max_batch_size=1))
    requests = [submit(batcher, rows(1)), submit(batcher, rows(2))]
    await until(lambda: len(device.batches) == 2)
    assert batcher.longest_running_call > 0
    device.gate.set()
    await outcomes(requests)
    assert batcher.longest_running_call == 0
    await batcher.close()


async def test_a_model_without_a_batch_dimension_gets_each_request_as_it_is(start):
    batcher = start(device := Device(), max_batch_size=0, merge_requests=False)
    results = await outcomes([submit(batcher, rows(1, 2, 3)), submit(batcher, rows(4, 5, 6))])
    assert device.values == [[1, 2, 3], [4, 5, 6]]
    assert results[1]["y"].shape == (3, 2)


async def test_a_request_that_must_stay_whole_is_refused_past_its_limit(start):
    with pytest.raises(BadRequest, match=r"3 rows.*1 to 2 rows.*batching.maxBatchSize"):
        submit(start(Device(), max_batch_size=2, max_request_rows=2), rows(1, 2, 3))


async def test_a_large_request_runs_in_parts_and_counts_once(start):
    batcher = start(device := Device(), max_batch_size=4, buckets=(2, 4))
    outputs = await submit(batcher, rows(*range(21))).outputs
    assert outputs["y"][:, 0].tolist() == list(range(0, 42, 2))
    assert sorted(map(len, device.batches)) == [2, 4, 4, 4, 4, 4]
    counts = batcher.statistics
    assert (counts.requests.count, counts.rows, counts.padded_rows) == (1, 21, 1)


async def test_other_callers_get_their_turn_between_the_parts(start):
    batcher = start(device := Device(), max_batch_size=2)
    await occupy(batcher, device)
    large, small = submit(batcher, rows(*range(1, 101))), submit(batcher, rows(777))
    device.gate.set()
    await outcomes([large, small])
    assert next(at for at, batch in enumerate(device.values) if 777 in batch) == 4


@pytest.mark.parametrize("ending", ["fails", "leaves", "times out"])
async def test_the_rest_of_a_large_request_that_is_over_is_not_computed(start, ending):
    batcher = start(device := Device(), max_batch_size=2)
    await occupy(batcher, device)
    first = -1 if ending == "fails" else 1
    request = submit(batcher, rows(first, *range(2, 101)), 0.01 if ending == "times out" else None)
    if ending == "leaves":
        request.outputs.cancel()
    if ending == "fails":
        device.gate.set()
    (outcome,) = await outcomes([request])
    device.gate.set()
    await submit(batcher, rows(777)).outputs
    expected = {"fails": InferenceError, "leaves": asyncio.CancelledError}
    assert isinstance(outcome, expected.get(ending, QueueTimeout))
    assert len(device.batches) <= 6
    assert batcher.statistics.failures == (ending != "leaves")


async def test_a_large_request_that_has_begun_outlasts_the_timeout_and_a_shutdown(start):
    batcher = start(device := Device(), max_batch_size=2, timeout=0.2)
    device.gate.clear()
    request = submit(batcher, rows(*range(40)))
    await until(lambda: device.batches)
    assert isinstance((await outcomes([submit(batcher, rows(1))]))[0], QueueTimeout)
    device.gate.set()
    await batcher.close()
    assert len(request.outputs.result()["y"]) == 40


async def test_a_large_request_and_its_answer_are_bounded_in_bytes():
    calls = []

    def widen(inputs):
        calls.append(1)
        return {"y": np.repeat(inputs["x"], 1000, axis=1)}

    batcher = Batcher([widen], policy(), max_queue_bytes=1 << 20)
    with pytest.raises(BadRequest, match="rows take more than 1048576 bytes"):
        submit(batcher, rows(*range(70_000)))
    with pytest.raises(BadRequest, match=r"answer to 1000 rows.*maxRequestBytes"):
        await submit(batcher, rows(*range(1000))).outputs
    await batcher.close()
    assert len(calls) <= 3


async def test_the_answers_of_large_requests_share_one_bound():
    widen = Batcher([lambda x: {"y": np.repeat(x["x"], 50, axis=1)}], policy(), 1 << 20)
    first, second = await outcomes([submit(widen, rows(*range(1000))) for _ in range(2)])
    assert (len(first["y"]), type(second)) == (1000, QueueFull)
    assert len((await submit(widen, rows(*range(1000))).outputs)["y"]) == 1000
    await widen.close()


async def test_a_large_request_takes_one_place_in_the_queue(start):
    batcher = start(device := Device(), max_batch_size=2, max_queue_size=2)
    await occupy(batcher, device)
    submit(batcher, rows(*range(100)))
    submit(batcher, rows(1))
    assert batcher.queue_depth == 2
    with pytest.raises(QueueFull):
        submit(batcher, rows(2))


async def test_parts_whose_answers_differ_in_shape_are_not_joined():
    batcher = Batcher([lambda inputs: {"y": inputs["x"][:, : len(inputs["x"])]}], policy())
    with pytest.raises(BadRequest, match="'y' cannot be joined"):
        await submit(batcher, rows(*range(9))).outputs
    await batcher.close()


async def test_requests_of_another_shape_do_not_close_a_batch(start):
    batcher = start(device := Device())
    await occupy(batcher, device)
    requests = [submit(batcher, rows(value, width=2 + value % 2)) for value in range(1, 7)]
    await until(lambda: batcher.queue_depth == 6)
    await asyncio.sleep(0)
    device.gate.set()
    await outcomes(requests)
    assert device.values[1:] == [[1, 3, 5], [2, 4, 6]]


async def test_closing_answers_what_was_accepted_and_refuses_the_rest(start):
    batcher = start(Device(), max_delay=HOUR)
    request = submit(batcher, rows(1))
    await batcher.close()
    assert request.outputs.result()["y"][0, 0] == 2
    with pytest.raises(QueueFull, match="shutting down"):
        submit(batcher, rows(1))
