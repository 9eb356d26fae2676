"""`runtime.compileCache` with Qualcomm's compiler, on a claim that every node can mount."""

import tempfile
from pathlib import Path

import pytest

from tests.support.affine_models import scale_served, upload_affine, wait_until_old_pods_are_gone
from tests.support.cluster import kubectl
from tests.support.hexagon import emulated
from tests.support.load import request_body
from tests.support.sdk_image import WITH_SDK_IMAGE, sdk_image

COMPILED, CACHED = "was compiled", "came from the cache"


@pytest.fixture
def claim(namespace):
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    size, metadata = {"storage": "1Gi"}, {"name": namespace.name}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o777)
        specs = {
            "PersistentVolume": {"capacity": size, "hostPath": {"path": folder}},
            "PersistentVolumeClaim": {
                "resources": {"requests": size},
                "volumeName": namespace.name,
            },
        }
        for kind, spec in specs.items():
            namespace.apply(
                {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": common | spec}
            )
        yield Path(folder)
        kubectl("delete", "persistentvolume", namespace.name, "--wait=false", check=False)


@WITH_SDK_IMAGE
@pytest.mark.timeout(1800)
def test_a_start_is_compiled_once_and_new_bytes_never_meet_an_old_entry(
    namespace, claim, card_pool
):
    def start():
        """What the one pod answers, and where its program came from."""
        url = namespace.wait_ready("m")
        wait_until_old_pods_are_gone(namespace, 1)
        [pod] = namespace.pods("m")
        log = namespace.kubectl("logs", pod["metadata"]["name"])
        return round(scale_served(url)), [how for how in (COMPILED, CACHED) if how in log]

    def entries():
        return len(list(claim.rglob("*.tar.gz")))

    def answering(scale):
        expect = {"outputs": [{"data": [scale + 1] * 4}]}
        return {"checks": [{"request": request_body(), "expect": expect, "tolerance": 0.1}]}

    cached = {"image": sdk_image(), "compileCache": {"claimName": namespace.name}}
    namespace.apply_model(
        "m",
        upload_affine(namespace, 2, "model"),
        accelerator={"type": card_pool({"npu-1": 2}).name},
        runtime=emulated() | cached,
        batching={"buckets": [1]},
        rollout=answering(5),
    )
    namespace.wait_condition("m", "Stalled", reason="ChecksFailed")
    assert entries() == 0

    namespace.patch_model("m", rollout=answering(2))
    assert (start(), entries()) == ((2, [COMPILED]), 1)

    namespace.patch_model("m", pod={"labels": {"again": "yes"}})
    assert (start(), entries()) == ((2, [CACHED]), 1)

    # The same URI, file name, size and arguments. The further field has it resolved again.
    uri = upload_affine(namespace, 5, "model")
    namespace.patch_model(
        "m", artifact={"uri": uri, "maxUnpackedSize": "1Gi"}, rollout={"checks": []}
    )
    assert (start(), entries()) == ((5, [COMPILED]), 2)
