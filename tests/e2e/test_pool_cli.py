"""Every command, for one pool and its two members."""

import json
import os
import subprocess

from npuserve.cli.manifests.dialect import to_yaml
from tests.support import tiny_models
from tests.support.cli import NPUSERVE, manifest, npuserve, report
from tests.support.cluster import SECRET, merged

REQUEST = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 1, 1, 1]}]}


def test_the_commands_work_for_a_pool_and_its_members(namespace, tmp_path):
    here = f"--namespace={namespace.name}"
    double, triple = (
        namespace.upload(tiny_models.affine(tmp_path / "model.onnx", scale=scale), f"times-{scale}")
        for scale in (2, 3)
    )
    pool = manifest(
        "pool/small",
        accelerator={"type": "simulated-npu"},
        credentials={"secretRef": {"name": SECRET}},
    )
    pool["metadata"]["namespace"] = namespace.name
    a, b = (
        namespace.manifest(name, uri, pool={"name": "small"})
        for name, uri in (("a", double), ("b", triple))
    )

    def plan(*documents):
        return report("plan", "-f", "-", here, stdin=to_yaml(*documents))["models"]

    def watch(name):
        return npuserve("status", name, "--watch", "--timeout=2m", here).stdout

    def answer(name):
        found = report("infer", name, "-d", json.dumps(REQUEST), "--port-forward", here)
        return found["outputs"][0]["data"][0]

    def wait_answer(name, value):
        watch(name)
        namespace.wait_for(f"{name} to answer {value}", lambda: answer(name) == value, timeout=30)

    npuserve("validate", "--strict", "-f", "-", stdin=to_yaml(pool, a, b))
    rendered = npuserve("render", "-f", "-", stdin=to_yaml(pool, a, b)).stdout
    namespace.kubectl("create", "--dry-run=server", "-f", "-", stdin=rendered)
    assert [each["verdict"] for each in plan(pool, a, b)] == ["Fits"] * 3
    namespace.apply(pool, a, b)
    for name in "pool/small", "a", "b":
        watch(name)
    assert [each["action"] for each in plan(pool, a, b)] == ["None"] * 3
    status = report("status", "small", here)
    assert [(each["name"], each["state"]) for each in status["members"]] == [
        ("a", "Ready"),
        ("b", "Ready"),
    ]
    (pod,) = (each["name"] for each in status["pods"])

    assert (answer("a"), answer("b")) == (3, 4)
    assert "Call one of its members" in npuserve("infer", "small", "-d", "x", here, code=1).stderr
    own, every = (npuserve("logs", name, here).stdout for name in ("a", "pool/small"))
    assert f"[{pod}/fetch]" in own
    assert f"[{pod}/server]" in own
    assert ("<b>" in own, "<b>" in every) == (False, True)
    rows = report("top", here)["models"]
    assert [(e["name"], e["cards"], e["busy"], e["loaded"]) for e in rows] == [
        ("pool/small", {"simulated-npu": 1}, 0, 2),
        ("a", {}, 0, 1),
        ("b", {}, 0, 1),
    ]
    assert f"{namespace.name}/pool/small serves a and b." in npuserve("devices").stdout
    words = {"COMP_WORDS": f"npuserve status {here} po", "COMP_CWORD": "3"}
    completing = os.environ | words | {"_NPUSERVE_COMPLETE": "bash_complete"}
    assert subprocess.check_output([NPUSERVE], env=completing, text=True) == "plain,pool/small\n"

    updated = merged(a, {"spec": {"artifact": {"uri": triple}}})
    assert [(each["verdict"], each["restartsPods"]) for each in plan(updated)] == [("Surge", False)]
    namespace.apply(updated)
    wait_answer("a", 4)
    change = report("rollback", "a", "--timeout=1m", here)
    assert change["isComplete"]
    assert {each["field"]: each["after"] for each in change["changes"]}[
        "spec.artifact.uri"
    ] == double
    wait_answer("a", 3)
    assert [each["pool"] for each in report("history", "a", here)["revisions"]] == ["small"] * 2
    npuserve("restart", "b", here)
    watch("b")
    assert [each["name"] for each in report("status", "b", here)["pods"]] == [pod]

    smaller = merged(pool, {"spec": {"capacity": {"models": 1}}})
    assert plan(smaller)[0]["restartsPods"]
    namespace.apply(smaller)
    watch("pool/small")
    change = report("rollback", "pool/small", "--timeout=1m", here)
    assert (change["revision"], change["isComplete"]) == (status["revision"], True)
    assert [each["field"] for each in change["changes"]] == ["spec.capacity.models"]
    assert len(report("history", "small", here)["revisions"]) == 2

    sleepy = {"minReplicas": 0, "maxReplicas": 1, "idleAfter": "5s"}
    namespace.apply(merged(pool, {"spec": {"autoscaling": sleepy}}))
    namespace.wait_for("the pool to sleep", lambda: not namespace.pods("pool_small"))
    assert answer("b") == 4
