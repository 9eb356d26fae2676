import json
from collections import defaultdict

import pytest
import yaml

from npuserve.cli.commands.profile.sweep import Trial, best
from npuserve_runtime.contract.config import DeclaredBatching
from tests.support import tiny_models
from tests.support.diagnosis import npuserve, table_rows, write_manifest
from tests.support.pipelines import write_pipeline

PIPELINE = """
    class Prepare(PythonStage):
        instances = 2

        def forward(self, x):
            time.sleep(0.002)
            return x

    class P(Pipeline):
        inputs, outputs = [Tensor("x", "FP32", [4])], [Tensor("y", "FP32", [4])]
        prepare = Prepare()
        model = CompiledStage("model.onnx", buckets=[5])

        def forward(self, x):
            return self.model(self.prepare(x))

        def preprocess(self, request):
            return request.json()
"""


def profile(folder, arguments, runtime=None, latency="10ms", **spec):
    tiny_models.affine(folder / "artifact" / "model.onnx")
    runtime = {"parameters": {"latency": latency}, **(runtime or {})}
    write_manifest(
        folder / "m.yaml", accelerator={"type": "simulated-npu"}, runtime=runtime, **spec
    )
    return npuserve("profile", "artifact", "-f", "m.yaml", *arguments.split(), cwd=folder)


@pytest.fixture
def pipeline(tmp_path):
    return {"handler": write_pipeline(tmp_path / "artifact", PIPELINE)}


def test_each_stage_has_its_placement_times_and_padding(tmp_path, pipeline):
    (tmp_path / "body").write_text("[[1, 2, 3, 4]]")
    done = profile(tmp_path, "--body body --requests 3", pipeline)
    assert done.returncode == 0, done.stderr
    stages = ("preprocess", "prepare", "model", "postprocess")
    rows = [table_rows(done.stdout, stage)[0] for stage in stages]
    assert [row[1] for row in rows[1:3]] == ["cpu (thread)", "simulated-npu (simulated)"]
    moments = [float(cell) for row in rows for cell in row[3:5]]
    assert moments == sorted(moments)
    start, end, latency = map(float, rows[2][3:6])
    assert latency == pytest.approx(end - start, abs=0.2)
    assert latency >= 10_000
    assert rows[2][6] == "4 of 5 rows"
    totals = table_rows(done.stdout, "model")[1]
    assert (totals[1], totals[-1]) == ("3", "80%")


def test_queue_time_is_told_from_work_in_a_plain_model(tmp_path):
    done = profile(tmp_path, "--rows 3", batching={"buckets": [4], "maxDelay": "30ms"})
    row = table_rows(done.stdout, "m")[0]
    assert float(row[2]) >= 30_000
    assert row[6] == "1 of 4 rows"


def test_the_trace_has_every_request_and_its_slices_nest(tmp_path, pipeline):
    done = profile(tmp_path, "--concurrency 8 --requests 24 --rows 3 --trace t.json", pipeline)
    assert done.returncode == 0, done.stderr
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    for slices in tracks.values():
        assert not any(a < c < b < d for a, b in slices for c, d in slices)
    assert sum(event["name"] == "request" for event in events) == 24
    assert sum(event["args"].get("rows", 0) for event in events) == 72


def test_a_sweep_prints_a_policy_that_can_be_pasted(tmp_path):
    declared = {"buckets": [1, 8], "maxBatchSize": 8, "timeout": "30s"}
    arguments = "--sweep --p99 1m --duration 100ms"
    done = profile(tmp_path, arguments, latency="50ms", batching=declared)
    assert done.returncode == 0, done.stderr
    trials = table_rows(done.stderr)[1:-1]
    assert {(row[0], row[2]) for row in trials} == {("1", "1"), ("1", "2"), ("8", "8"), ("8", "16")}
    pasted = yaml.safe_load(done.stdout)
    fastest = max(trials, key=lambda row: float(row[3]))
    assert pasted["batching"]["maxBatchSize"] == int(fastest[0])
    assert pasted["batching"]["timeout"] == "30s"
    assert profile(tmp_path, "--requests 1", **pasted).returncode == 0


def test_a_sweep_fails_when_no_policy_meets_the_p99(tmp_path, pipeline):
    done = profile(tmp_path, "--sweep --p99 5ms --duration 10ms --concurrency 2", pipeline)
    assert (done.returncode, done.stdout) == (1, "")
    assert "no policy meets a p99 of 5ms" in done.stderr


def test_the_best_policy_is_the_fastest_that_meets_the_p99():
    def trial(rate, p99):
        return Trial(DeclaredBatching(), 1, 100, rate, p99, p99, "-")

    trials = [trial(100, 0.01), trial(399, 0.02), trial(400, 0.04), trial(800, 0.06)]
    assert best(trials, 0.05) is trials[1]
    assert best(trials, 0.06) is trials[3]
    assert best(trials, 0.005) is None
