import json
import subprocess
from contextlib import suppress

import pytest
import requests
import yaml

from hack.common import ROOT, free_port, run, wait_until
from hack.tools import tool

MANIFESTS = (
    "application/vnd.docker.distribution.manifest.v2+json,"
    "application/vnd.oci.image.manifest.v1+json"
)


@pytest.fixture
def registry(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    config = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "http": {"addr": address},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))

    def answers():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{address}/v2/", timeout=60).ok

    with subprocess.Popen([tool("registry"), "serve", tmp_path / "config.yaml"]) as process:
        try:
            wait_until("the registry", answers)
            yield address
        finally:
            process.kill()


@pytest.mark.timeout(1800)
def test_the_published_chart_names_the_published_images(registry):
    make = ("make", "--silent", "--no-print-directory", "publish")
    options = (f"REGISTRY={registry}/ml", "PLAIN_HTTP=1", "RUNTIMES=builtin")
    advice = run(*make, *options, cwd=ROOT).split()

    assert advice[:2] == ["helm", "install"]
    rendered = run(tool("helm"), "template", *advice[2:])
    objects = yaml.safe_load_all(rendered[rendered.index("---") :])
    [data] = [each["data"] for each in objects if each and "settings.yaml" in each.get("data", {})]
    settings = yaml.safe_load(data["settings.yaml"])
    router = settings["utilityImage"].replace("/operator:", "/router:")
    for image in (settings["utilityImage"], settings["images"]["builtin"], router):
        name, tag = image.removeprefix(f"{registry}/").split(":")
        url = f"http://{registry}/v2/{name}/manifests/{tag}"
        assert requests.get(url, headers={"Accept": MANIFESTS}, timeout=60).json()["layers"]
