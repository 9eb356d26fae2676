"""Whatever a graph does with its rows, a caller gets what it would get alone, or a refusal."""

import asyncio
from collections import Counter

import numpy as np
import onnxruntime
import pytest

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.engines.tensor import TensorEngine
from tests.support.engines import infer
from tests.support.generated_graphs import generate

SEEDS = range(300)
DECLARED = [{}, {}, {"enabled": False}, {"maxBatchSize": 4}, {"buckets": [2, 8]}]


async def call_at_once(loaded, requests):
    served = TensorEngine(loaded, ServingConfig())
    calls = (infer(served, {"x": x}) for x in requests)
    answers = await asyncio.gather(*calls, return_exceptions=True)
    await served.close()
    return answers


async def check(load, folder, seed):
    """Returns how the graph was served."""
    graph, batching = generate(folder / f"{seed}.onnx", seed), DECLARED[seed % len(DECLARED)]
    case = f"seed {seed}: {graph.layout} through {graph.steps} with {batching}"
    is_declared = bool(batching) and "enabled" not in batching
    try:
        loaded = load(graph.path, batching=batching)
    except Failure as failure:
        if graph.is_plainly_batched or not is_declared:
            pytest.fail(f"{case}: {failure}")
        return "refused"
    if graph.is_plainly_batched and "enabled" not in batching:
        assert loaded.policy.merge_requests, f"{case}: {loaded.notes}"
    if is_declared and graph.layout[0] != "r":
        return "declared wrongly"

    values = np.random.default_rng(seed)
    requests = [graph.request(values, rows) for rows in values.choice([1, 1, 1, 2, 3, 40], 16)]
    alone = onnxruntime.InferenceSession(graph.path)
    for x, answer in zip(requests, await call_at_once(loaded, requests), strict=True):
        if isinstance(answer, Exception):
            # Nothing was asked of a model that is left to the defaults, so it answers everyone.
            assert is_declared, f"{case}: {answer!r}"
            assert "rows of 'y'" in str(answer), case
            continue
        (expected,) = alone.run(None, {"x": x})
        # Some steps cancel others, and leave only the rounding of another request's large values.
        close = {"rtol": 1e-4, "atol": max(5e-3, 1e-5 * np.abs(x).max())}
        np.testing.assert_allclose(answer["y"], expected, **close, err_msg=case, strict=True)
    return "batched" if loaded.signature.batched else "unbatched"


async def test_a_concurrent_caller_gets_what_it_would_get_alone(load, tmp_path):
    outcomes = Counter([await check(load, tmp_path, seed) for seed in SEEDS])
    assert min(outcomes[way] for way in ("batched", "unbatched", "refused")) >= 20, outcomes
