"""What the node cache spares a large model: a second download, and a second hash."""

import os
import random
import shutil
from types import SimpleNamespace

import pytest

from tests.support.artifacts import below, digest_of, tar_of
from tests.support.node_cache import running_node_cache

SHARD = 2 << 20
FILES = {"config.json": b"{}"} | {f"{n}.bin": random.Random(n).randbytes(SHARD) for n in range(2)}
SIZE = "--size=10Mi"


@pytest.fixture
def uri(s3, bucket):
    s3.put(bucket, below("m", FILES))
    return f"s3://{bucket}/m/"


@pytest.fixture
def cache():
    with running_node_cache(SIZE) as cache:
        yield cache


@pytest.fixture
def cost(bucket, cache, proxy):
    """Returns how many objects an action reads from the store, and how many shards it hashes."""

    def cost(action):
        proxy.seen.clear()
        before = cache.bytes_read
        action()
        return len(proxy.requests("GET", f"/{bucket}/m")), (cache.bytes_read - before) // SHARD

    return cost


@pytest.mark.parametrize("key", ["m/", "m.tgz"])
def test_one_download_and_one_hash_last_a_models_life(s3, bucket, uri, cache, pod, cost, key):
    s3.put(bucket, {"m.tgz": tar_of(FILES)})

    def new_pod(**request):
        return pod(f"s3://{bucket}/{key}", cache=cache.publish("team"), **request)

    job = new_pod()
    assert cost(job.resolve)[0] == (len(FILES) if key == "m/" else 1)
    resolved = job.message
    first, second, prefetch = (new_pod(**resolved) for _ in range(3))
    assert cost(first.fetch) == (0, 0)
    cache.unpublish(job.volume)
    assert cost(prefetch.resolve) == cost(second.fetch) == (0, 0)

    # A reboot: the daemon starts again, and so do the init containers.
    cache.kill()
    cache.start(SIZE)
    assert cost(first.fetch) == (0, 0)
    for each in first, second, prefetch:
        cache.unpublish(each.volume)
    restart, replica = new_pod(), new_pod(**resolved)
    assert cost(restart.resolve) == cost(replica.fetch) == (0, 0)
    assert restart.message == resolved
    assert replica.fetch() == FILES


def test_a_restart_finds_new_bytes_and_needs_its_own_access(s3, bucket, uri, cache, pod, cost):
    pod(uri, cache=cache.publish("team")).resolve()
    assert cost(pod(uri, cache=cache.publish("other")).resolve)[0] == len(FILES)
    cache.kill()
    cache.start("--size=20Mi")
    s3.put(bucket, {"m/config.json": b"[]"})
    resolved = pod(uri, cache=cache.publish("team")).resolve()
    assert resolved["digest"] == digest_of(FILES | {"config.json": b"[]"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "revoked")
        assert pod(uri, cache=cache.publish("team")).failure("resolve").reason == "AccessDenied"


def overwrite_unseen(file):
    before = file.stat()
    with file.open("r+b") as content:
        content.write(b"rot")
    # A clock's tick is coarse, and no one is as quick as this test.
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_altered_entry_is_a_miss(uri, cache, pod, cost):
    def start():
        replica = pod(uri, digest=digest_of(FILES), cache=cache.publish("team"))
        spent = cost(replica.fetch)
        assert replica.fetch() == FILES
        return replica, spent

    running, _ = start()
    (entry,) = cache.root.glob("entries/*/*")
    for alter in (
        lambda _: overwrite_unseen(entry / "model/0.bin"),
        # Removing the pod's links must not hide it.
        lambda user: (overwrite_unseen(user.model / "1.bin"), cache.unpublish(user.volume)),
        lambda _: os.truncate(entry / "model/0.bin", SHARD - 1),
        lambda _: (entry / "model/0.bin").unlink(),
        lambda _: (entry / "model/extra").write_bytes(b"x"),
        lambda _: (entry / "model/config.json").write_bytes(b"[]"),
    ):
        alter(running)
        running, (downloads, _) = start()
        assert downloads == len(FILES)

    # What is only in doubt is hashed, once. An entry of 0.1.0 has no record of its hashes.
    os.utime(entry / "model/0.bin")
    assert [start()[1], start()[1]] == [(0, 1), (0, 0)]
    (entry / "hashes.json").unlink()
    assert [start()[1], start()[1]] == [(0, 2), (0, 0)]


def test_what_cannot_be_stored_is_refused_before_it_is_downloaded(
    s3, bucket, uri, cache, proxy, pod, monkeypatch
):
    def refusal(container, **request):
        proxy.seen.clear()
        failure = pod(uri, cache=cache.publish("team"), **request).failure(container)
        assert proxy.requests("GET", f"/{bucket}/m/") == []
        return f"{failure.reason}: {failure.message}"

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3 * SHARD))
        assert "needs 4 MiB twice" in refusal("resolve")

    cache.kill()
    cache.start("--size=3Mi")
    assert "the node cache allows 3 MiB; raise the chart's" in refusal("resolve")

    cache.kill()
    cache.start("--size=5Mi")
    pod(f"{uri}0.bin", cache=cache.publish("team")).resolve()
    assert refusal("fetch", digest=digest_of(FILES)).startswith("NodeCacheFull")
