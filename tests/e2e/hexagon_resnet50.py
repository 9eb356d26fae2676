"""`make test-hexagon`: the example at its full size, which keeps the emulator busy for minutes."""

import pytest

from hack.cluster.lifecycle import load
from hack.cluster.provider import choose_provider
from hack.common import host_network
from hack.images.vendor import vendor_recipe
from hack.resnet import resnet_artifact
from tests.e2e.test_hexagon import run_the_example


@pytest.mark.timeout(1800)
def test_resnet_50_labels_a_photograph_with_hexagon_binaries(namespace, tmp_path):
    image = load(vendor_recipe(choose_provider().builder, "builtin", "qnn"))
    with host_network():
        (tmp_path / "resnet50").symlink_to(resnet_artifact())

    answer = run_the_example(namespace, tmp_path, image)

    assert (answer["label"], answer["score"] > 0.9) == ("espresso", True)
