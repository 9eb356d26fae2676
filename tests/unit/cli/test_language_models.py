"""The commands for language models, on a cluster that is a list of objects."""

import pytest

from npuserve.cli.cluster import endpoint
from npuserve.cli.cluster.change_to_commit import change_to_commit
from npuserve.cli.manifests.dialect import to_yaml
from npuserve.cli.options import Cluster
from npuserve_runtime.contract.failure import CommandError
from tests.support.cli import manifest, npuserve, report
from tests.unit.cli.test_pools import ARTIFACT, FakeCluster, revision_of, set_state

CHAT = {"artifact": ARTIFACT, "runtime": {"name": "llama-cpp"}, "llm": {"startupTime": "1h"}}


@pytest.fixture
def cluster(monkeypatch):
    cluster = FakeCluster()
    cluster.chat = cluster.serve("chat", **CHAT)
    monkeypatch.setattr(Cluster, "connect", lambda _: cluster)
    return cluster


def test_status_says_how_to_ask_and_how_long_to_wait(cluster):
    assert "npuserve infer chat -n us 'What is" in npuserve("status", "chat").stdout
    set_state(cluster.chat, "Reconciling", "Starting")
    assert "may take 1h to start" in report("status", "chat", code=3)["nextStep"]
    cluster.serve("tensors", artifact=ARTIFACT)
    assert report("status", "tensors")["sampleCall"] is None


def test_infer_waits_for_the_start_and_then_reaches_the_sidecar(cluster, monkeypatch):
    (pod,) = (each for each in cluster.objects if each["kind"] == "Pod")
    cluster.objects.remove(pod)
    set_state(cluster.chat, "Ready", "Asleep")

    class Clock:
        """Ten minutes pass between looks."""

        now = 0

        def monotonic(self):
            return self.now

        def sleep(self, _):
            self.now += 600
            if self.now == 3600:
                cluster.objects.append(pod)

    def open_tunnel(_, pod, port):
        raise CommandError(f"a tunnel to port {port}")

    monkeypatch.setattr(endpoint, "time", Clock())
    monkeypatch.setattr(endpoint, "open_tunnel", open_tunnel)
    said = npuserve("infer", "chat", "Where?", "--port-forward", code=1).stderr
    assert "may take up to 1h" in said
    assert "a tunnel to port 8000" in said


def test_what_a_model_cannot_take_is_refused_before_it_is_woken(cluster, tmp_path):
    for body in cluster.chat, cluster.serve("tensors", artifact=ARTIFACT):
        set_state(body, "Ready", "Asleep")
    assert "use --data" in npuserve("infer", "tensors", "Where?", code=1).stderr
    assert "no tensors" in npuserve("infer", "chat", '{"inputs": []}', code=1).stderr
    refusal = npuserve("verify", "--deployed=chat", "--reference", tmp_path, code=2).stderr
    assert "chat is a language model" in refusal
    assert cluster.patched == []


@pytest.mark.parametrize(
    ("edit", "restarts"),
    [
        ({"llm": {"startupTime": "2h"}}, False),
        ({"llm": {"startupTime": "1h", "maxSequences": 2}}, True),
        ({"rollout": {"drainTimeout": "9m"}}, True),
    ],
)
def test_plan_knows_which_fields_replace_the_pods(cluster, edit, restarts):
    edited = to_yaml(manifest("chat", **CHAT | edit))
    (found,) = report("plan", "-f", "-", stdin=edited, code=None)["models"]
    assert (found["action"], found["restartsPods"]) == ("Update", restarts)
    assert ("answers end, for up to 5m. A new pod may take 1h" in found["pods"]) == restarts


@pytest.mark.parametrize(
    ("then", "changed"),
    [
        (CHAT | {"llm": {"maxSequences": 2}}, {"spec.llm.maxSequences"}),
        ({"artifact": ARTIFACT}, {"spec.llm", "spec.runtime.name", "spec.routing.mode"}),
    ],
)
def test_a_rollback_changes_only_what_the_revision_needs(then, changed):
    llm = {"startupTime": "1h", "maxSequences": 8}
    now = manifest("chat", **CHAT | {"llm": llm, "routing": {"mode": "Prefix"}})
    change = change_to_commit(now, revision_of(manifest("chat", **then)))
    assert change.is_complete
    assert {each.field for each in change.changes} == changed
