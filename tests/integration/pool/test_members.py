"""A member has its own ports, key and limits, and comes, changes and goes beside the others."""

import signal

import pytest
import requests

from npuserve_runtime.contract.failure import Reason
from tests.support.load import grpc_sender, load_on, request_body
from tests.support.pool import running_pool
from tests.support.server import wait_for

DOUBLES = {"request": request_body(), "expect": {"outputs": [{"name": "y", "data": [3] * 4}]}}


def traffic(pool, name):
    return load_on(pool.address(name), pool.address(name, 1), name, pause=0.002)


def test_each_member_answers_on_its_own_ports_and_nowhere_else(pool):
    pool.add("a", pool.new_artifact(scale=2))
    pool.add("b", pool.new_artifact(scale=5), modelName="a")

    assert pool.answer("a") == 3
    assert pool.post("b", "/v2/models/a/infer").json()["outputs"][0]["data"][0] == 6
    assert grpc_sender(pool.address("b", 1), "a")() == 6
    assert pool.post("a", "/v2/models/b/infer").status_code == 404
    assert requests.post(f"{pool.url}/v2/models/a/infer", timeout=30).status_code == 404
    own_page = requests.get(f"http://{pool.address('a', 2)}/metrics", timeout=30).text
    assert 'npuserve_requests_total{model="a",outcome="success",version="1"} 1.0' in own_page
    assert pool.metric("npuserve_requests_total", member="b", outcome="success") == 2
    assert "<b> loaded a version 1" in pool.log()


def test_an_update_fails_no_request_and_a_bad_one_gets_none(pool):
    pool.add("a")
    pool.add("bystander")
    with traffic(pool, "a") as tally, traffic(pool, "bystander") as others:
        wrong = pool.propose("a", pool.new_artifact(scale=7), rollout={"checks": [DOUBLES]})
        assert pool.verdict("a", wrong).reason == Reason.CHECKS_FAILED
        unreadable = pool.propose("a", pool.new_artifact({"model.ort": "not a model"}))
        assert pool.verdict("a", unreadable).reason == Reason.MODEL_LOAD_FAILED
        # Even a table that named it would not make it serve.
        pool.members["a"].serving = wrong
        good = pool.add("a", pool.new_artifact(scale=4))
        assert tally.scales == {2}

        pool.promote("a", good)
        wait_for(lambda: {("http", 5), ("grpc", 5)} <= tally.answers.keys())
        wait_for(lambda: pool.metric("npuserve_pool_unloads_total", cause="replaced") == 1)

    assert (tally.failures, others.failures, tally.scales) == ([], [], {2, 4})
    assert pool.answer("a") == 5


def test_a_member_that_leaves_serves_a_moment_longer_and_then_frees_its_ports(pool):
    pool.add("a")
    pool.add("b")
    url = f"http://{pool.address('a')}/v2/models/a/infer"
    pool.remove("a")
    assert requests.post(url, json=request_body(), timeout=30).ok

    wait_for(lambda: pool.metric("npuserve_pool_unloads_total", cause="removed") == 1)
    with pytest.raises(requests.ConnectionError):
        requests.post(url, json=request_body(), timeout=30)
    assert (pool.loaded(), pool.answer("b")) == ({"b"}, 3)


def test_a_key_and_a_limit_are_the_revisions_own(pool):
    (pool.folder / "keys/keys").mkdir()
    keyed = {"expose": {"apiKeySecretRef": {"name": "keys", "key": "a"}}}
    revision = pool.propose("a", rollout={"checks": [DOUBLES]}, **keyed)
    assert pool.verdict("a", revision).reason == Reason.SECRET_NOT_FOUND
    assert pool.post("a").status_code == 503
    (pool.folder / "keys/keys/a").write_text("sesame\n")
    wait_for(lambda: pool.report_of("a").serving)
    pool.add("b", runtime={"maxRequestBytes": 1024})

    assert pool.post("a").status_code == 401
    assert pool.post("a", headers={"x-api-key": "sesame"}).ok
    assert pool.post("b").ok
    assert pool.post("b", data=b" " * 2000).status_code == 413

    pool.promote("b", pool.add("b", **keyed))
    assert pool.post("b").status_code == 401
    assert pool.post("b", data=b" " * 2000, headers={"x-api-key": "sesame"}).status_code == 400


def test_a_lookup_tells_the_digest_or_why_there_is_none(pool):
    pool.add("a")
    artifact = pool.new_artifact(scale=9)
    claim = {"claimDir": str(artifact.parent)}
    pool.members["a"].lookups = {
        "found": {"uri": f"pvc://claim/{artifact.name}/"} | claim,
        "missing": {"uri": "pvc://claim/nothing/"} | claim,
    }
    pool.write_table()

    lookups = wait_for(lambda: len(found := pool.report_of("a").lookups) == 2 and found)
    assert lookups["missing"].fault.reason == Reason.ARTIFACT_NOT_FOUND
    revision = pool.propose("a", artifact, write=False)
    assert lookups["found"].digest == pool.members["a"].revisions[-1].artifact["digest"]
    # The lookup has brought the bytes, so the source is not needed again.
    (artifact / "model.onnx").unlink()
    pool.write_table()
    assert pool.verdict("a", revision) is None


def start_with_a_broken_member(pool, *, last_good):
    pool.last_good = last_good
    pool.propose("sound")
    pool.propose("broken", pool.new_artifact({"model.ort": "not a model"}))
    for member in pool.members.values():
        member.is_required = True
    pool.write_table()
    pool.start()


def test_a_replacement_pod_serves_its_other_members_when_one_fails():
    with running_pool(start=False) as pool:
        start_with_a_broken_member(pool, last_good="own")
        wait_for(lambda: pool.is_ready)

        assert pool.answer("sound") == 3
        refusal = pool.post("broken")
        assert (refusal.status_code, "ModelLoadFailed" in refusal.text) == (503, True)


def test_a_new_revision_of_the_pool_fails_if_a_member_does():
    with running_pool(start=False) as pool:
        start_with_a_broken_member(pool, last_good="the one before")

        assert pool.process.wait(120) == 1
        assert "The member broken fails" in (pool.folder / "termination").read_text()


def test_a_pod_is_not_ready_before_its_members_and_answers_them_as_it_stops():
    with running_pool(start=False) as pool:
        artifact = pool.new_artifact()
        revision = pool.propose(
            "a", artifact, write=False, runtime={"parameters": {"latency": "20ms"}}
        )
        pool.members["a"].is_required = True
        hidden = artifact.rename(artifact.with_name("hidden"))
        pool.write_table()
        pool.start()
        assert pool.verdict("a", revision).reason == Reason.ARTIFACT_NOT_FOUND
        assert not pool.is_ready
        hidden.rename(artifact)
        wait_for(lambda: pool.is_ready)

        with requests.Session() as session:
            url = f"http://{pool.address('a')}/v2/models/a/infer"
            assert session.post(url, json=request_body(), timeout=30).ok
            pool.process.send_signal(signal.SIGTERM)
            wait_for(lambda: "stopping" in pool.log())
            assert session.post(url, json=request_body(), timeout=30).ok
        assert pool.process.wait(60) == 0


def test_a_member_that_is_leaving_is_no_longer_reported_as_passed(pool):
    revision = pool.add("a")

    pool.remove("a")

    report = wait_for(lambda: (found := pool.report_of("a")).passed == [] and found)
    assert report.serving == revision
