"""The commands against a real cluster, as an administrator and as a tenant."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
import yaml

from npuserve.cli.manifests.dialect import to_yaml
from tests.support import tiny_models
from tests.support.cli import NPUSERVE, npuserve, report
from tests.support.cluster import kubectl, merged
from tests.support.load import request_body

CRASHING_HANDLER = b"""
import os, sys
print("[bold red]loading[/] \\x1b[2Jthe weights", flush=True)
print("    the device is on fire", flush=True)
os._exit(7)
"""


@pytest.fixture
def uri(namespace, tmp_path):
    return namespace.upload(tiny_models.affine(tmp_path / "model.onnx"))


def tenant_kubeconfig(namespace, role, folder):
    """Credentials that have this role in the one namespace, and no right beyond it."""
    namespace.kubectl("create", "serviceaccount", role)
    account = f"--serviceaccount={namespace.name}:{role}"
    namespace.kubectl("create", "rolebinding", role, f"--clusterrole={role}", account)
    config = json.loads(kubectl("config", "view", "--flatten", "--minify", "--output=json"))
    config["users"][0]["user"] = {"token": namespace.kubectl("create", "token", role).strip()}
    config["contexts"][0]["context"]["namespace"] = namespace.name
    (folder / role).write_text(json.dumps(config))
    return f"--kubeconfig={folder / role}"


def plan(manifest, *flags, code=0, **changes):
    changed = to_yaml(merged(manifest, {"spec": changes}))
    return report("plan", "-f", "-", *flags, stdin=changed, code=code)["models"][0]


def test_from_init_to_an_answer_with_a_tenants_rights(namespace, tmp_path):
    editor, viewer = (tenant_kubeconfig(namespace, role, tmp_path) for role in ("edit", "view"))
    (tmp_path / "affine").mkdir()
    tiny_models.affine(tmp_path / "affine" / "model.onnx")
    uri = f"s3://{namespace.name}/affine/"
    manifest = npuserve("init", tmp_path / "affine", "--uri", uri).stdout
    npuserve(*re.search("#   npuserve (push .*)", manifest)[1].split())

    planned = npuserve("plan", "-f", "-", viewer, stdin=manifest)
    assert f"{namespace.name}/affine would be created" in planned.stdout
    assert "you may not list nodes" in planned.stderr
    namespace.kubectl("apply", "-f", "-", stdin=manifest)
    watched = npuserve("status", "affine", "--watch", "--timeout=4m", viewer).stdout
    status = namespace.model("affine")["status"]
    assert re.search(r"^Reconciling \(.*^Ready \(Serving\)", watched, re.M | re.S)
    assert status["artifactDigest"] in watched
    assert plan(yaml.safe_load(manifest), viewer)["action"] == "None"

    namespace.wait_ready("affine")
    rows = np.arange(32 * 4, dtype=np.float64).reshape(32, 4)
    np.save(tmp_path / "x.npy", rows)
    for flags in ([editor, "--port-forward"], [viewer]):
        answer = report("infer", "affine", tmp_path / "x.npy", *flags)
        assert answer["outputs"][0]["data"] == (2 * rows + 1).ravel().tolist()
    # Large enough to cross the tunnel in many pieces.
    padded = {"parameters": {"padding": "x" * 3_000_000}}
    padded["inputs"] = [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]
    answer = report("infer", "affine", "-", editor, "--port-forward", stdin=json.dumps(padded))
    assert answer["outputs"][0]["data"] == [3, 5, 7, 9]
    refused = npuserve("infer", "affine", tmp_path / "x.npy", viewer, "--port-forward", code=1)
    assert "pods/portforward" in refused.stderr

    logs = npuserve("logs", "im/affine", viewer).stdout
    assert re.search(r"/fetch\] .*/server\] [^\n]*serving HTTP", logs, re.S)
    assert "you may not list nodes" in npuserve("devices", viewer, code=1).stderr
    assert "cannot patch" in npuserve("restart", "affine", viewer, code=1).stderr
    assert "Did you mean affine?" in npuserve("status", "afine", viewer, code=1).stderr
    assert "Did you mean -n " in npuserve("status", "affine", "-n", "kube-public", code=1).stderr

    follow = [NPUSERVE, "logs", "affine", "--follow", viewer]
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as follower:
        try:
            npuserve("restart", "affine", editor)
            npuserve("status", "affine", "--watch", "--timeout=4m", viewer)
            assert namespace.model("affine")["status"]["revision"] != status["revision"]
            (new_pod,) = namespace.pods("affine")
            prefix = f"[{new_pod['metadata']['name']}/server]"
            assert any(line.startswith(prefix) for line in follower.stdout)
        finally:
            follower.kill()

    words = {"COMP_WORDS": f"npuserve status -n {namespace.name} aff", "COMP_CWORD": "4"}
    completing = os.environ | words | {"_NPUSERVE_COMPLETE": "bash_complete"}
    assert subprocess.check_output([NPUSERVE], env=completing, text=True) == "plain,affine\n"


def test_status_and_devices_say_who_holds_the_cards(namespace, new_namespace, card_pool, uri):
    pool, neighbour = card_pool(per_node={"npu-1": 2}), new_namespace()
    neighbour.apply_model("bert", uri, accelerator={"type": pool.name})
    neighbour.wait_condition("bert", "Ready")
    large = namespace.manifest("large", uri, accelerator={"type": pool.name, "count": 2})
    sentence = (
        f"needs 2 {pool.name}; the best node, npu-1, has 1 free;"
        f" the other is held by {neighbour.name}/bert"
    )
    assert sentence in plan(large, code=3)["room"]

    namespace.apply(large)
    status = npuserve("status", "large", "-n", namespace.name, "-w", "--timeout=4m", code=3).stdout
    assert "is Stalled (InsufficientCapacity)" in status
    assert sentence in status
    assert "npuserve devices" in status
    assert re.search(
        rf"{namespace.name} +large +Stalled +InsufficientCapacity +0/1",
        npuserve("status", "-A").stdout,
    )
    row = rf"npu-1 +{pool.name} +\S+ +[0-9.]+ +2 +1 +{neighbour.name}/bert \(1\)"
    assert re.search(row, npuserve("devices").stdout)

    kubectl("delete", "acceleratorclass", pool.name)
    assert pool.resource in report("devices")["unmatchedResources"]


def test_plan_predicts_what_the_operator_then_does(namespace, card_pool, uri):
    pool = card_pool(per_node={"npu-2": 1})
    manifest = namespace.manifest("m", uri, accelerator={"type": pool.name})
    namespace.apply(manifest)
    namespace.wait_condition("m", "Ready")
    slower = {"batching": {"maxDelay": "5ms"}}

    same = plan(manifest, artifact={"uri": uri.rstrip("/")}, rollout={"deadline": "5m"})
    assert [change["field"] for change in same["changes"]] == ["spec.rollout.deadline"]
    assert not same["restartsPods"]
    assert plan(manifest, accelerator={"type": "cpu"})["verdict"] == "Surge"
    assert plan(manifest, replicas=2, code=3)["pods"] == "No pod restarts. 1 pod starts."
    no_image = plan(manifest, accelerator={"type": "rbln-atom"}, code=3)
    assert "would stall with NoImage" in no_image["room"]

    blocked = plan(manifest, **slower, code=3)
    assert (blocked["verdict"], blocked["restartsPods"]) == ("Blocked", True)
    namespace.apply(merged(manifest, {"spec": slower}))
    namespace.wait_condition("m", "Stalled", reason="NoSpareCard")
    stalled = report("status", "m", "-n", namespace.name, code=3)
    assert stalled["rollout"]["toRevision"] == blocked["revision"]
    assert stalled["cards"][0].endswith(f"its card is held by {namespace.name}/m")

    slower["rollout"] = {"allowDowntime": True}
    assert plan(manifest, **slower, code=3)["verdict"] == "Downtime"
    namespace.apply(merged(manifest, {"spec": slower}))
    namespace.wait_condition("m", "Ready")
    assert namespace.model("m")["status"]["revision"] == blocked["revision"]


def test_status_shows_a_crashs_last_lines_as_plain_text(namespace):
    uri = namespace.upload({"handler.py": CRASHING_HANDLER})
    namespace.apply_model("m", uri, runtime={"handler": "handler:Model"})
    namespace.wait_condition("m", "Stalled", reason="Crashed")

    def with_log():
        shown = npuserve("status", "m", "-n", namespace.name, code=3).stdout
        return "Last lines of" in shown and shown

    status = namespace.wait_for("the log, between two runs", with_log)
    assert "  [bold red]loading[/] the weights\n      the device is on fire\n" in status
    assert "exit code 7" in status
    assert f"npuserve logs m -n {namespace.name}" in status
    # It sees the operator look for corrected bytes, long before it would give up on that.
    watched = npuserve("status", "m", "-n", namespace.name, "-w", "--timeout=2m", code=3).stdout
    before, _, final = watched.partition("m is Stalled (Crashed)")
    assert "the next look" in before
    assert "the next look" not in final
    assert (
        "is ready (Crashed)"
        in npuserve("infer", "m", "-n", namespace.name, "-d", "x", code=1).stderr
    )


def test_infer_wakes_a_sleeping_model_from_outside(namespace, uri):
    autoscaling = {"minReplicas": 0, "maxReplicas": 1, "idleAfter": "5s"}
    namespace.apply_model("m", uri, autoscaling=autoscaling)
    namespace.wait_condition("m", "Ready", reason="Asleep")
    namespace.wait_for("its pod to stop", lambda: not namespace.pods("m"))

    request = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [0] * 4}]}
    flags = ["-n", namespace.name, "--port-forward", "--timeout=4m"]
    assert report("infer", "m", json.dumps(request), *flags)["outputs"][0]["data"] == [1] * 4


def test_infer_scores_lines_through_a_port_forward_while_the_pod_is_replaced(namespace, uri):
    namespace.apply_model("m", uri)
    namespace.wait_ready("m")
    (first_pod,) = namespace.pods("m")
    command = [NPUSERVE, "infer", "m", "--lines", "-", "-n", namespace.name, "--port-forward"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    with subprocess.Popen([*command, "--timeout=4m"], **pipes) as scoring:

        def score(values):
            for value in values:
                print(json.dumps(request_body(value)), file=scoring.stdin, flush=True)
            results = [json.loads(scoring.stdout.readline()) for _ in values]
            assert [each["error"] for each in results] == [None] * len(values)
            return [each["output"]["outputs"][0]["data"][0] for each in results]

        assert score(range(50)) == list(range(1, 100, 2))
        namespace.kubectl("delete", "pod", first_pod["metadata"]["name"])
        assert score(range(50, 100)) == list(range(101, 200, 2))
    assert scoring.returncode == 0
