import pytest

from hack.common import HackError
from hack.images.recipe import Recipe, project_recipe, qualified
from hack.images.vendor import vendor_recipe
from hack.publish import publish
from hack.tools import LLAMA_CPP

DOCKERFILE = """
FROM base AS first
COPY --chown=1:1 one.txt \\
    code /app/
RUN --mount=type=bind,source=mounted.txt,target=/m true
FROM base
COPY --from=first unrelated.txt /
"""


@pytest.mark.parametrize(
    ("edited", "changes_the_tag"),
    [
        ("one.txt", True),
        ("mounted.txt", True),
        ("code/deep/new.py", True),
        ("code/deep/__pycache__/new.pyc", False),
        ("unrelated.txt", False),
    ],
)
def test_the_tag_follows_exactly_what_the_dockerfile_copies(tmp_path, edited, changes_the_tag):
    (tmp_path / "Dockerfile").write_text(DOCKERFILE)
    (tmp_path / "code/deep/__pycache__").mkdir(parents=True)
    for name in ("one.txt", "mounted.txt", "unrelated.txt"):
        (tmp_path / name).write_text("before")
    before = Recipe("x", tmp_path / "Dockerfile", tmp_path).reference

    (tmp_path / edited).write_text("after")

    assert (Recipe("x", tmp_path / "Dockerfile", tmp_path).reference != before) == changes_the_tag


def test_the_llama_cpp_image_has_the_tools_version_and_none_of_our_code():
    files = project_recipe("llama-cpp").files
    assert "'{} =={} {}'".format(*LLAMA_CPP.split("=")) in files["Dockerfile"][0].decode()
    assert [path for path in files if "npuserve" in path or path == "uv.lock"] == []


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("ubuntu:20.04", "docker.io/library/ubuntu:20.04"),
        ("graphcore/poprt:1", "docker.io/graphcore/poprt:1"),
        ("localhost/a", "localhost/a"),
        ("registry:5000/a", "registry:5000/a"),
        ("ghcr.io/a/b:1", "ghcr.io/a/b:1"),
    ],
)
def test_short_names_mean_what_they_mean_to_docker(reference, expected):
    assert qualified(reference) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ray", "rbln"), "RUNTIME is 'ray'.*ray-serve"),
        (("builtin", "../operator"), "VENDOR is"),
        (("builtin", "triton"), "VENDOR is"),
        (("llama-cpp", "qnn"), "vendor's own image.*classImages.CLASS.llama-cpp"),
        (("llama-cpp", "", "ubuntu:24.04"), "vendor's own image"),
        (("vllm",), "vendor's own image.*classImages.CLASS.vllm"),
        (("builtin", "gaudi"), "no recipe for gaudi.*BASE_IMAGE"),
    ],
)
def test_make_image_refuses_before_it_builds(arguments, message):
    with pytest.raises(HackError, match=message):
        vendor_recipe(None, *arguments)


@pytest.mark.parametrize("registry", ["", "team", "https://registry.invalid"])
def test_make_publish_needs_a_registry_by_its_host_name(registry, monkeypatch):
    monkeypatch.setattr("hack.publish.choose_builder", lambda: pytest.fail("it went on to build"))
    with pytest.raises(HackError, match="REGISTRY is"):
        publish(registry, [], plain_http=False)
