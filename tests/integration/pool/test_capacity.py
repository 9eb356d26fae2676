"""More members than fit, on a simulated card that refuses what exceeds its memory."""

from concurrent.futures import ThreadPoolExecutor

import requests

from npuserve.accelerators import shipped_classes
from npuserve_runtime.contract.failure import Reason
from tests.support.pool import running_pool
from tests.support.server import wait_for

SMALL_CARD = {
    "simulated-npu": shipped_classes()["simulated-npu"].model_copy(
        update={"parameters": {"card_memory": "100Mi"}}
    )
}
CODE = """
from npuserve_runtime import Handler, Tensor

class Model(Handler):
    inputs = [Tensor("x", "FP32", [4])]
    outputs = [Tensor("y", "FP32", [4])]

    def predict(self, inputs):
        return inputs["x"] * 2 + 1
"""


def taking(memory, **parameters):
    return {"runtime": {"parameters": {"memory": memory, **parameters}}}


def unloads(pool, cause):
    return pool.metric("npuserve_pool_unloads_total", cause=cause)


def test_the_card_runs_out_of_memory_without_a_capacity():
    with running_pool(SMALL_CARD) as pool:
        pool.add("a", **taking("60Mi"))
        fault = pool.verdict("b", pool.propose("b", **taking("60Mi")))

        assert (fault.reason, pool.answer("a")) == (Reason.OUT_OF_MEMORY, 3)


def test_the_least_recently_used_member_is_unloaded_and_comes_back_from_local_disk():
    with running_pool(SMALL_CARD, capacity={"memory": "100Mi"}) as pool:
        for name, scale in ("a", 2), ("b", 3):
            pool.add(name, pool.new_artifact(scale=scale), **taking("40Mi"))
        pool.answer("a")
        pool.add("c", **taking("40Mi"))
        assert (pool.loaded(), unloads(pool, "capacity_memory")) == ({"a", "c"}, 1)

        pool.fetcher.kill()
        metadata = requests.get(f"http://{pool.address('b')}/v2/models/b", timeout=30)
        assert (metadata.ok, pool.loaded()) == (True, {"a", "c"})
        assert (pool.answer("b"), pool.loaded()) == (4, {"b", "c"})
        assert pool.metric("npuserve_pool_loaded_bytes") == 80 << 20
        # Its counters go on across the unload.
        assert (pool.answer("a"), pool.metric("npuserve_rows_total", member="a")) == (3, 2)
        assert "<b> unloaded: capacity_memory" in pool.log()


def test_members_that_are_all_busy_take_turns_at_being_loaded_and_fail_no_request():
    with running_pool(SMALL_CARD, capacity={"models": 2}) as pool:
        scales = {f"m{scale}": scale for scale in range(2, 7)}
        for name, scale in scales.items():
            pool.add(name, pool.new_artifact(scale=scale), **taking("50Mi", latency="2ms"))

        def call(name):
            return all(pool.answer(name, value) == scales[name] * value + 1 for value in range(25))

        with ThreadPoolExecutor(15) as callers:
            assert all(callers.map(call, [*scales] * 3))
        assert unloads(pool, "capacity_models") > 3
        assert len(pool.loaded()) == 2


def test_an_update_works_even_if_both_revisions_do_not_fit_together():
    with running_pool(SMALL_CARD, capacity={"memory": "100Mi"}) as pool:
        pool.add("a", **taking("80Mi"))
        new = pool.add("a", pool.new_artifact(scale=4), **taking("80Mi"))
        assert pool.answer("a") == 3

        pool.promote("a", new)
        assert pool.answer("a") == 5


def test_an_update_unloads_no_other_member_of_a_pool_that_is_full():
    with running_pool(capacity={"models": 2}) as pool:
        pool.add("a")
        pool.add("b")
        pool.promote("b", pool.add("b", pool.new_artifact(scale=4)))
        wait_for(lambda: unloads(pool, "replaced"))

        assert (pool.loaded(), unloads(pool, "capacity_models")) == ({"a", "b"}, 0)


def test_a_size_is_the_sdks_or_else_declared_and_never_guessed():
    code = {"runtime": {"handler": "code_:Model"}}
    with running_pool(capacity={"memory": "100Mi"}) as pool:
        pool.add("told", pool={"name": "p", "memory": "1Gi"}, **taking("10Mi"))
        declared = {"name": "p", "memory": "20Mi"}
        pool.add("declared", pool.new_artifact({"code_.py": CODE}), pool=declared, **code)
        unknown = pool.propose("unknown", pool.new_artifact({"code_.py": CODE}), **code)
        huge = pool.propose("huge", **taking("101Mi"))

        assert pool.verdict("unknown", unknown).reason == Reason.SIZE_UNKNOWN
        fault = pool.verdict("huge", huge)
        assert (fault.reason, fault.is_fatal) == (Reason.NEVER_FITS, True)
        assert "101 MiB by its SDK" in fault.message
        assert pool.metric("npuserve_pool_loaded_bytes") == 30 << 20
        assert pool.loaded() == {"told", "declared"}
