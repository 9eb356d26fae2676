import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from hack.common import ROOT, wait_until
from npuserve.render.pods.serving_config import serving_config
from npuserve.render.variants import preferred_variant
from npuserve_runtime.contract import refusals
from tests.support import colours
from tests.support.concurrency import at_once
from tests.support.frameworks import adapter, framework_python
from tests.support.manifests import inference_model
from tests.support.packages import UV

APPLICATIONS = ROOT / "tests/support/applications/bentoml"
EXAMPLE = ROOT / "examples/bentoml/artifact"
# A batch runs when it is full, so that a loaded machine cannot split one.
WHOLE_BATCHES = {"maxBatchSize": 4, "maxDelay": "2m", "timeout": "3m"}


def bentoml(artifact, application=None, batching=None):
    runtime = {"application": application, "parameters": {"colour": "red"}} if application else {}
    return adapter("bentoml", artifact, {"runtime": runtime, "batching": batching or {}})


def classify_at_once(server):
    def classify(colour):
        return server.post("/classify", colours.upload(colour), colours.CONTENT_TYPE).body.decode()

    return at_once(classify, colours.SIZES)


def test_four_images_share_one_batch_and_each_gets_its_own_answer():
    with bentoml(EXAMPLE, "service:Colours", WHOLE_BATCHES) as server:
        server.wait_until_ready()

        assert classify_at_once(server) == list(colours.SIZES)
        assert server.metric("npuserve_batch_size_count", method="preprocess") == 1
        assert server.metric("npuserve_batch_size_sum", method="preprocess") == 4
        wait_until("the counts", lambda: server.metric("npuserve_requests_total") == 4, 60)
        assert server.metric("npuserve_requests_total", outcome="success") == 4


def test_batchable_methods_join_and_split_what_they_take_and_return():
    with bentoml(APPLICATIONS, "methods:Methods", WHOLE_BATCHES) as server:
        server.wait_until_ready()

        def add(rows):
            return server.post("/add", {"a": rows, "b": [10] * len(rows)}).json()

        assert at_once(add, [[1], [2, 3, 4]]) == [
            {"sum": [11], "batch": [4]},
            {"sum": [12, 13, 14], "batch": [4, 4, 4]},
        ]

        above_the_limit = server.post("/double", {"values": list(range(8))}).json()
        assert above_the_limit == {"doubled": list(range(0, 16, 2)), "batch": [4] * 8}

        def negate(values):
            return server.post("/negate", {"values": values}).json()

        assert at_once(negate, [[[1, 2]] * 2, [[3, 4]] * 2]) == [[[-1, -2]] * 2, [[-3, -4]] * 2]

        widths = [[[1]] * 2, [[2, 3]] * 2, [[4]] * 2, [[5, 6]] * 2]
        assert at_once(negate, widths) == [[[-n for n in row] for row in rows] for rows in widths]

        assert server.post("/lose_a_row", {"values": [1, 2, 3, 4]}).status == 500
        assert "lose_a_row returned 3 rows for a batch of 4" in server.log
        for _ in range(2):
            assert server.post("/cancelled", {"values": [1, 2, 3, 4]}).status == 500
        assert server.post("/arguments", {}).json() == {"colour": "red"}
        assert server.metric("bentoml_service_request_total") > 0


def test_with_batching_off_each_call_runs_whole_and_alone():
    with bentoml(APPLICATIONS, "methods:Methods", {"enabled": False}) as server:
        server.wait_until_ready()

        def batch_seen(count):
            return server.post("/double", {"values": [1] * count}).json()["batch"][0]

        assert at_once(batch_seen, [1, 2, 3, 500]) == [1, 2, 3, 500]


def test_the_queue_is_bounded_in_time_and_size_and_sigterm_drains_it():
    batching = {"maxBatchSize": 1, "maxQueueSize": 1, "timeout": "3s"}
    with bentoml(APPLICATIONS, "methods:Methods", batching) as server, ThreadPoolExecutor() as pool:
        server.wait_until_ready()
        kept_alive = server.connect()
        kept_alive.request("POST", "/wait", json.dumps({"seconds": [10]}))
        running = pool.submit(kept_alive.getresponse)
        wait_until("the batch", lambda: server.metric("npuserve_batch_size_count") == 1, 60)
        assert server.metric("npuserve_requests_in_flight") == 1

        refused = at_once(lambda _: server.post("/wait", {"seconds": [0]}), range(2))
        refused.append(server.post("/refuse", {}))
        assert [each.status for each in refused] == [503] * 3
        assert [refusals.HEADER in each.headers for each in refused] == [False, False, True]
        assert "Exceeds maximum queue size" in server.log
        assert "Request timeout expired" in server.log

        server.terminate()
        response = running.result()
        assert (response.status, json.load(response)) == (200, [10])
        assert response.getheader("Connection") == "close"
        assert server.process.wait(timeout=120) == 0


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The example, built by BentoML: its folder in the store, and its exported archive."""
    folder = tmp_path_factory.mktemp("bento")
    shutil.copytree(EXAMPLE, folder / "source")
    (folder / "exported").mkdir()
    script = (
        "import bentoml, os;"
        "bento = bentoml.build('service:Colours', build_ctx='source',"
        "    python={'lock_packages': False});"
        "bento.export(os.path.abspath('exported/colours.bento'))"
    )
    # BentoML's build looks for uv on the path.
    path = f"{UV.parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"BENTOML_HOME": str(folder / "home"), "PATH": path}
    command = ["unshare", "--net", framework_python("bentoml"), "-c", script]
    subprocess.run(command, cwd=folder, env=env, check=True)
    (description,) = (folder / "home").rglob("bento.yaml")
    return {"folder": description.parent, "archive": folder / "exported"}


def on_a_class_with_parameters(runtime, **spec):
    runtime = {"name": "bentoml"} | runtime
    model = inference_model(accelerator={"type": "intel-npu"}, runtime=runtime, **spec)
    return serving_config(preferred_variant(model, {}))


@pytest.mark.parametrize("form", ["folder", "archive"])
def test_a_built_bento_needs_no_application_and_passes_over_class_parameters(built, form):
    config = on_a_class_with_parameters({}, batching=WHOLE_BATCHES | {"preferredBatchSizes": [2]})
    assert config["runtime"]["parameters"]
    with adapter("bentoml", built[form], config) as server:
        server.wait_until_ready()

        assert classify_at_once(server) == list(colours.SIZES)
        assert server.metric("npuserve_batch_size_count") == 2


def test_a_built_bento_refuses_by_name_what_it_cannot_honour(built):
    tensors = [{"name": "x", "datatype": "FP32", "dims": [1]}]
    runtime = {"parameters": {"device": "NPU"}, "maxRequestBytes": 64 << 20}
    config = on_a_class_with_parameters(runtime, inputs=tensors, outputs=tensors)
    with adapter("bentoml", built["folder"], config) as server:
        message = server.failure()["message"]

    for field in ("runtime.parameters", "runtime.maxRequestBytes", "inputs", "outputs"):
        assert f"spec.{field}" in message


SERVICE = """import bentoml
{top}
@bentoml.service
class Shop:
    def __init__(self):
        {constructor}
"""


@pytest.mark.parametrize(
    ("source", "batching", "expected"),
    [
        (
            SERVICE.format(top="import missing_sdk", constructor="pass"),
            {},
            ['shop.py", line 2', "No module named 'missing_sdk'"],
        ),
        (
            SERVICE.format(top="", constructor="open('absent.bin')"),
            {},
            ["Shop failed to start", "No such file or directory: 'absent.bin'"],
        ),
        (
            SERVICE.format(top="", constructor="pass"),
            {"maxDelay": "5ms"},
            ["no batchable method", "spec.batching.maxDelay"],
        ),
        ("import bentoml.legacy\nShop = bentoml.legacy.Service('shop')", {}, ["must be ported"]),
    ],
    ids=["import", "constructor", "nothing to batch", "runnable"],
)
def test_a_service_that_cannot_run_says_why(tmp_path, source, batching, expected):
    (tmp_path / "shop.py").write_text(source)
    with bentoml(tmp_path, "shop:Shop", batching) as server:
        message = server.failure()["message"]

    assert all(text in message for text in expected), message
