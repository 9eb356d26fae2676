"""The commands that steer a release, on models without the router."""

import contextlib

import requests

from tests.support.affine_models import (
    FAILS_UNDER_TRAFFIC,
    pod_names,
    scale_served,
    upload_affine,
    wait_until_old_pods_are_gone,
)
from tests.support.cli import npuserve, report
from tests.support.load import steady_load


def wait_for_scale(namespace, url, scale):
    def is_served():
        with contextlib.suppress(requests.RequestException):
            return scale_served(url) == scale

    wait_until_old_pods_are_gone(namespace, 1)
    namespace.wait_for(f"answers of scale {scale}", is_served)


def test_a_manual_canary_is_promoted_aborted_or_fails_by_itself(namespace):
    m = ("m", f"--namespace={namespace.name}")
    canary = {"duration": "5s", "promotion": "Manual", "minRequests": 5}
    namespace.apply_model("m", upload_affine(namespace, 2), rollout={"canary": canary})
    url = namespace.wait_ready("m")
    assert "no canary to promote" in npuserve("promote", *m, code=1).output

    with steady_load(namespace, "m") as load:
        namespace.patch_model("m", artifact={"uri": upload_affine(namespace, 3)})
        namespace.wait_condition("m", "Reconciling", reason="AwaitingPromotion")
        counts = namespace.model("m")["status"]["canary"]
        assert counts["requests"] >= 5
        assert "errors" not in counts
        npuserve("promote", *m, f"--revision={counts['revision']}")
        namespace.wait_condition("m", "Ready", reason="Serving")
        wait_for_scale(namespace, url, 3)

        namespace.patch_model("m", artifact={"uri": upload_affine(namespace, 4)})
        namespace.wait_condition("m", "Reconciling", reason="AwaitingPromotion")
        npuserve("abort", *m)
        namespace.wait_condition("m", "Stalled", reason="Aborted")
        wait_for_scale(namespace, url, 3)
        assert load.failures == []

        bad = namespace.upload({"handler.py": FAILS_UNDER_TRAFFIC}, "bad")
        namespace.patch_model("m", artifact={"uri": bad}, runtime={"handler": "handler:Model"})
        stalled = namespace.wait_condition("m", "Stalled", reason="CanaryFailed")
    assert "out of handles" in stalled["message"].partition("last lines:")[2]
    assert "\x1b" not in stalled["message"]
    outcomes = [each["outcome"] for each in report("history", *m)["revisions"]]
    assert outcomes == ["Superseded", "Serving", "Aborted", "RolledBack"]


def test_a_rollback_brings_back_overwritten_bytes_and_suspending_frees_the_cards(
    namespace, card_pool
):
    m = ("m", f"--namespace={namespace.name}")
    versioning = {"Status": "Enabled"}
    namespace.s3.put_bucket_versioning(Bucket=namespace.name, VersioningConfiguration=versioning)
    uri = upload_affine(namespace, 2, "model")
    manifest = namespace.manifest("m", uri, accelerator={"type": card_pool({"npu-1": 2}).name})
    namespace.apply(manifest)
    url = namespace.wait_ready("m")
    good = namespace.model("m")["status"]["artifactDigest"]

    upload_affine(namespace, 5, "model")
    npuserve("restart", *m)
    npuserve("status", *m, "--watch", "--timeout=4m")
    wait_for_scale(namespace, url, 5)

    change = report("rollback", *m)
    assert change["changes"] == [{"field": "spec.artifact.digest", "before": None, "after": good}]
    # As a GitOps tool does.
    namespace.kubectl("annotate", "im", "m", "npuserve.io/request-", "npuserve.io/restarted-at-")
    namespace.apply(manifest)
    namespace.wait_condition("m", "Ready", reason="RolledBackByHand")
    wait_for_scale(namespace, url, 2)

    pods = pod_names(namespace)
    namespace.patch_model("m", artifact={"digest": good})
    namespace.wait_condition("m", "Ready", reason="Serving")
    assert pod_names(namespace) == pods

    namespace.patch_model("m", suspend=True)
    namespace.wait_condition("m", "Ready", reason="Suspended")
    namespace.wait_condition("m", "Available", "False", reason="Suspended")
    wait_until_old_pods_are_gone(namespace, 0)
    assert "is suspended" in npuserve("infer", *m, "--data=x", code=1).output
    namespace.patch_model("m", suspend=None)
    namespace.wait_condition("m", "Ready", reason="Serving")
    wait_for_scale(namespace, url, 2)
