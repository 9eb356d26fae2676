"""Every Dockerfile that we ship. docs/security.md states the exceptions."""

import re
import tomllib

import pytest

from hack.common import ROOT

RECIPES = {
    path.parent.name if path.name == "Dockerfile" else path.stem: path
    for folder in ("operator", "runtime-images")
    for path in (ROOT / folder).rglob("*Dockerfile")
}
# No pod runs one of these: a runtime's image is built on top.
UNLOCKED_LAYERS = {"aiges", "interpreter", "openvino", "poprt", "qaic", "qnn", "rbln"}
# For the router. Debian withdraws a version when it patches it, so a pin would break the build.
FROM_DEBIAN = ["apt-get", "install", "--yes", "--no-install-recommends", "haproxy"]
# It holds no Python package, and conda-forge's solver chooses its libraries.
FROM_CONDA_FORGE = {"llama-cpp"}
IMAGES = sorted(RECIPES.keys() - UNLOCKED_LAYERS)


def lines_of(path):
    lines = path.read_text().replace("\\\n", " ").splitlines()
    return [line.strip() for line in lines if line.strip() and not line.strip().startswith("#")]


def installs_in(path):
    installers = r"\b(pip3?|apt|apt-get|conda|micromamba) .*\binstall\b|\b(curl|wget|ADD)\b"
    commands = (command for line in lines_of(path) for command in re.split(r"&&|;|\|", line))
    return [command for command in commands if re.search(installers, command)]


def is_locked(command):
    return {"--no-deps", "--require-hashes"} <= set(command.split())


def test_the_page_names_every_unlocked_layer():
    page = (ROOT / "docs/security.md").read_text()
    assert RECIPES.keys() > (unlocked := UNLOCKED_LAYERS | FROM_CONDA_FORGE)
    assert [name for name in unlocked if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_ends_as_a_user_that_the_kubelet_can_tell_from_root(name):
    *_, last = (line for line in lines_of(RECIPES[name]) if line.startswith(("FROM ", "USER ")))
    assert last == "USER 65532:65532"


@pytest.mark.parametrize("name", sorted(set(IMAGES) - FROM_CONDA_FORGE))
def test_an_image_installs_only_by_hash(name):
    assert "install.sh dependencies" in RECIPES[name].read_text()
    unlocked = [command.split() for command in installs_in(RECIPES[name]) if not is_locked(command)]
    assert unlocked == ([FROM_DEBIAN] if name == "operator" else [])


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_builds_without_buildkit(name):
    assert [line for line in lines_of(RECIPES[name]) if line.startswith("RUN --")] == []


def test_the_shared_steps_install_only_uv_without_a_hash():
    uv, *others = installs_in(ROOT / "runtime-images/install.sh")
    assert re.search(r"^\$tools/bin/pip .* uv==[\d.]+$", uv)
    assert [is_locked(command) for command in others] == [True, True]


def test_every_lock_has_a_version_and_a_hash_for_each_package():
    locks = [RECIPES[name].with_name("requirements.txt") for name in IMAGES]
    lines = [line for lock in locks if lock.exists() for line in lines_of(lock)]
    assert lines
    assert [line for line in lines if not re.match(r"\S+==.* --hash=sha256:", line)] == []

    for package in tomllib.loads((ROOT / "uv.lock").read_text())["package"]:
        files = package.get("wheels") or [package.get("sdist", {})]
        assert package["name"] == "npuserve" or all("hash" in file for file in files)
