"""`artifact.include` and `artifact.exclude`."""

import os

import pytest
from huggingface_hub.utils import filter_repo_objects

from npuserve_runtime.artifacts.names import PUSH_MARKER
from tests.support.artifacts import below, digest_of, npuserve, read_files, tar_of, write_files
from tests.support.node_cache import running_node_cache

NAMES = ("README.md", "config.json", "onnx/model.onnx", "onnx/Q8.onnx", "onnx/deep/x.json", ".git")
FILES = {name: name.encode() for name in NAMES}
CHOICE = {"include": ["onnx/model.onnx", "*.json"], "exclude": ["onnx/deep/"]}
CHOSEN = {name: FILES[name] for name in ("config.json", "onnx/model.onnx")}


@pytest.fixture
def uri(s3, versioned):
    s3.put(versioned, below("m", FILES))
    return f"s3://{versioned}/m/"


def downloaded(proxy, bucket):
    names = (seen.path.partition("?")[0] for seen in proxy.requests("GET", f"/{bucket}/m/"))
    return sorted(name.removeprefix(f"/{bucket}/m/") for name in names)


@pytest.mark.parametrize(
    ("include", "exclude"),
    [
        (["*.json"], []),
        (["onnx/"], ["*/q8.onnx", "*/deep/*"]),
        (["**/*.json", "onnx\\Q?.onnx"], []),
        ([], ["[.R]*", "onnx"]),
    ],
)
def test_fetch_reads_only_what_the_hubs_library_would(
    versioned, uri, proxy, tmp_path, include, exclude
):
    names = filter_repo_objects(NAMES, allow_patterns=include or None, ignore_patterns=exclude)
    expected = {name: FILES[name] for name in names}
    flags = [f"--include={each}" for each in include] + [f"--exclude={each}" for each in exclude]

    assert npuserve("fetch", uri, tmp_path / "out", *flags).digest == digest_of(expected)
    assert read_files(tmp_path / "out") == expected
    assert downloaded(proxy, versioned) == sorted(expected)


@pytest.mark.parametrize(
    ("key", "flags", "said"),
    [
        ("m/", ["--include=*.json", "--include=*.gguf"], "'*.gguf' matches no file; the folder"),
        ("m/", ["--include=onnx"], "write 'onnx/'); the folder holds '.git', 'README.md'"),
        (
            "m/",
            ["--include=*.onnx", "--exclude=*.md", "--exclude=onnx/"],
            "no file is left after exclude 'onnx/'; the folder holds 'onnx/Q8.onnx'",
        ),
        ("m/config.json", ["--include=*.json"], "config.json is one file; remove include"),
        ("m.tgz", ["--exclude=*.md"], "remove exclude, or unpack it and push the folder"),
    ],
)
def test_a_choice_that_cannot_be_meant_is_refused(s3, versioned, uri, tmp_path, key, flags, said):
    s3.put(versioned, {"m.tgz": tar_of(FILES)})
    assert said in npuserve("fetch", f"s3://{versioned}/{key}", tmp_path / "out", *flags).error
    assert not (tmp_path / "out").exists()


def test_polls_and_pins_follow_only_the_chosen_files(s3, versioned, uri, proxy, pod):
    resolved = pod(uri, **CHOICE).resolve()
    s3.put(versioned, {"m/README.md": b"edited", "m/notes": b"new"})
    proxy.seen.clear()
    assert pod(uri, previous=resolved, **CHOICE).resolve()["digest"] == digest_of(CHOSEN)
    assert downloaded(proxy, versioned) == []

    s3.put(versioned, {"m/added.json": b"1"})
    polled = pod(uri, previous=resolved, **CHOICE).resolve()
    assert polled["digest"] == digest_of(CHOSEN | {"added.json": b"1"})
    proxy.seen.clear()
    assert pod(uri, **CHOICE, **resolved).fetch() == CHOSEN
    assert downloaded(proxy, versioned) == sorted(CHOSEN)

    s3.client.delete_object(Bucket=versioned, Key="m/onnx/model.onnx")
    assert pod(uri, digest=resolved["digest"], **CHOICE).fetch() == CHOSEN


def test_no_pattern_hides_a_push_that_is_under_way(s3, bucket, pod):
    uri = f"s3://{bucket}/m/"
    s3.put(bucket, below("m", {"config.json": b"{}", PUSH_MARKER: b""}))
    for choice in CHOICE, {"exclude": [".*"]}:
        assert pod(uri, **choice).failure("resolve").reason == "ArtifactIncomplete"

    s3.client.delete_object(Bucket=bucket, Key=f"m/{PUSH_MARKER}")
    s3.put(bucket, {f"m/other/{PUSH_MARKER}": b""})
    assert pod(uri, include=["*.json"]).failure("resolve").reason == "ArtifactIncomplete"
    for choice in {"include": ["config.json"]}, {"exclude": ["other/"]}:
        assert pod(uri, **choice).resolve()["digest"] == digest_of({"config.json": b"{}"})


def test_what_is_left_out_of_a_claim_need_not_be_usable(pod, tmp_path):
    folder = write_files(tmp_path / "claim/m", FILES)
    (folder / "onnx/deep/outside").symlink_to(tmp_path, target_is_directory=True)
    (folder / "latest").symlink_to("gone")
    os.mkfifo(folder / "pipe")
    request = {"claimDir": str(tmp_path / "claim")}

    assert pod("pvc://c/m", digest=digest_of(CHOSEN), **request, **CHOICE).fetch() == CHOSEN
    failure = pod("pvc://c/m", include=["*.json"], **request).failure("resolve")
    assert failure.reason == "UnsafeArtifact"


def test_the_node_cache_serves_a_digest_only_for_its_own_choice(versioned, uri, proxy, pod):
    with running_node_cache("--size=3Mi") as cache:

        def replica(digest, **choice):
            return pod(uri, digest=digest_of(digest), cache=cache.publish("team"), **choice)

        replica(CHOSEN, **CHOICE).fetch()
        replica(FILES).fetch()
        for wrong in replica(CHOSEN), replica(CHOSEN, include=["*"]), replica(FILES, **CHOICE):
            assert wrong.failure().reason == "DigestMismatch"

        assert replica(CHOSEN, include=list(CHOSEN)).fetch() == CHOSEN
        cache.kill()
        cache.start("--size=3Mi")
        proxy.seen.clear()
        for choice in CHOICE, {"include": list(CHOSEN)}:
            assert replica(CHOSEN, **choice).fetch() == CHOSEN
        assert proxy.seen == []
