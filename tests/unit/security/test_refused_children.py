"""What the operator does when a child's name is taken, or the API server refuses the child."""

from types import SimpleNamespace

import pytest

from npuserve.controller import apply
from npuserve.controller.apply import stamped
from npuserve.controller.cache import Cache
from npuserve.kube_client.protocol import ApiError


def service(model="m", owner="uid-of-m"):
    metadata = {"name": "m", "namespace": "team", "annotations": {"npuserve.io/model": model}}
    metadata["ownerReferences"] = [{"uid": owner, "controller": True}] if owner else []
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {}}


class Api:
    def __init__(self, existing=None, refusal=None):
        stored = {"uid": "stored", "resourceVersion": "7"}
        self.existing = existing and existing | {"metadata": existing["metadata"] | stored}
        self.refusal = refusal
        self.tries = self.overwrites = 0

    async def get(self, path):
        return self.existing

    async def apply(self, path, body):
        self.tries += 1
        if self.refusal:
            raise ApiError(403, self.refusal)
        if body["metadata"].get("resourceVersion", "7") != "7":
            raise ApiError(409, "the object has been modified")
        self.overwrites += 1
        return self.existing


async def ensure(api, writes):
    await apply.Applier(api, Cache(lambda entry: None), lambda kind: True).ensure(
        [service()], writes
    )
    return writes


@pytest.mark.parametrize(
    "existing",
    [
        {"metadata": {"name": "m"}},
        service(owner=None),
        stamped(service(owner="someone-else")),
        stamped(service(model="other", owner=None)),
    ],
    ids=["plain", "with our annotation", "another owner's", "another model's orphan"],
)
async def test_a_foreign_object_is_reported_and_never_written(existing):
    api = Api(existing)
    writes = await ensure(api, apply.WriteLog())
    assert (writes.refusal.reason, api.overwrites) == ("NameConflict", 0)


async def test_an_orphan_of_a_model_of_the_same_name_is_adopted():
    api = Api(stamped(service(owner=None)))
    writes = await ensure(api, apply.WriteLog())
    assert (writes.refusal, api.overwrites) == (None, 1)


async def test_a_refusal_is_quoted_and_tried_again_every_10_seconds(monkeypatch):
    api, writes, tries = Api(refusal="exceeded quota"), apply.WriteLog(), []
    for now in (0, 5, 10, 15, 20):
        monkeypatch.setattr(apply, "time", SimpleNamespace(monotonic=lambda now=now: now))
        await ensure(api, writes)
        tries.append(api.tries)
    assert (tries, writes.retry_in) == ([1, 1, 2, 2, 3], 10)
    assert "exceeded quota" in writes.refusal.message
