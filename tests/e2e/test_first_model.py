import shutil

from hack.common import host_network
from hack.resnet import resnet_artifact
from tests.support.manual import run_page


def test_the_pages_commands_work_as_printed(namespace, tmp_path):
    with host_network():
        shutil.copytree(resnet_artifact(), tmp_path / "resnet50")
    output = run_page("docs/first-model.md", namespace, tmp_path)
    assert "espresso" in output
    assert "1 pod restarts" in output
