"""The commands for pools and their members, on a cluster that is a list of objects."""

import re
from types import SimpleNamespace

import pytest

from npuserve.api.pool import read_resource, resource_name
from npuserve.cli.cluster import endpoint, logs, usage
from npuserve.cli.cluster.change_to_commit import change_to_commit
from npuserve.cli.cluster.logs import Container, LogOptions, log_lines
from npuserve.cli.commands.status.looks import NextLook
from npuserve.cli.commands.status.summary import summarise
from npuserve.cli.commands.top import report as top
from npuserve.cli.manifests.dialect import to_yaml
from npuserve.cli.manifests.rendering import assumed_artifact, placeholder_settings
from npuserve.cli.options import Cluster
from npuserve.render.revision import controller_revision, render_revision
from npuserve.render.variants import variants_of
from npuserve.render.workload import workload_objects
from npuserve_runtime.contract.failure import CommandError
from tests.support.cli import manifest, npuserve, report
from tests.support.inventories import node

NOW = "2026-01-01T00:00:00Z"
ARTIFACT = {"uri": "s3://b/m/", "digest": "sha256:" + "ab" * 32}
ATOM = {"accelerator": {"type": "rbln-atom"}}
IN_POOL = {"artifact": ARTIFACT, "pool": {"name": "small"}}
ALONE = {"artifact": ARTIFACT} | ATOM
LOG = """\
2026-01-01 00:00:00,001 INFO serving the pool
2026-01-01 00:00:00,002 INFO <a> loaded
2026-01-01 00:00:00,003 ERROR <a> [r1] failed
    [r1] Traceback
2026-01-01 00:00:00,004 ERROR <ab> a caller wrote 2026-01-01 00:00:00,004 INFO <a> forged
    Traceback of ab
printed by somebody
2026-01-01 00:00:00,005 INFO <ab> loaded""".splitlines()


def revision_of(body):
    variants = variants_of(read_resource(body), {})
    digests = list(map(assumed_artifact, variants))
    return render_revision(variants, digests, None, placeholder_settings({}))


def set_state(body, state, reason):
    condition = {"type": state, "status": "True", "reason": reason, "message": ""}
    body["status"]["conditions"] = [
        condition | {"observedGeneration": 1, "lastTransitionTime": NOW}
    ]


class FakeCluster:
    namespace = "us"

    def __init__(self):
        self.objects = [node("npu-1", 1) | {"kind": "Node"}]
        self.patched = []

    def serve(self, name, port=None, **spec):
        body, created = manifest(name, **spec), {"creationTimestamp": NOW}
        body["metadata"] |= {"namespace": "us", "uid": name, "generation": 1} | created
        model, revision = read_resource(body), revision_of(body)
        workload = revision.preferred
        body["status"] = {"observedGeneration": 1, "revision": revision.name}
        body["status"] |= {"replicas": 1, "readyReplicas": 1}
        set_state(body, "Ready", "Serving")
        record = controller_revision(model, workload.name, revision.to_json(), 1)
        record["metadata"] |= created
        self.objects += [body, record]
        if workload.hosting:
            hosted = {"name": workload.name, "pool": "small", "since": NOW, "hasPassed": True}
            body["status"]["pool"] = {"name": "small", "port": port, "revisions": [hosted]}
            return body
        (deployment,) = workload_objects(model, workload, 1)
        template = deployment["spec"]["template"]
        server = {"name": "server", "containerID": "1", "restartCount": 0, "state": {"running": {}}}
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": NOW}
        pod = {
            "kind": "Pod",
            "metadata": body["metadata"] | template["metadata"] | {"name": "pod"},
            "spec": template["spec"] | {"nodeName": "npu-1"},
            "status": {"conditions": [ready], "containerStatuses": [server]},
        }
        self.objects += [deployment, pod]
        return body

    def get(self, kind, namespace, name):
        return next((e for e in self.items(kind, namespace) if e["metadata"]["name"] == name), None)

    def items(self, kind, namespace, **selectors):
        labels = dict(re.findall("([^=,]+)=([^,]+)", selectors.get("labelSelector", "")))
        return [
            each
            for each in self.objects
            if each["kind"] == kind.name
            and labels.items() <= each["metadata"].get("labels", {}).items()
        ]

    items_if_allowed = items

    def request(self, method, path, body, **_):
        self.patched.append((path.partition("/us/")[2], *body["metadata"]["annotations"]))

    def lines(self, path, query):
        return [f"{NOW} {line}" if query.get("timestamps") else line for line in LOG]


@pytest.fixture
def cluster(monkeypatch):
    cluster = FakeCluster()
    cluster.pool = cluster.serve("pool/small", **ATOM)
    cluster.pool["status"]["members"] = 2
    cluster.a, cluster.ab = (
        cluster.serve("a", 20000, **IN_POOL),
        cluster.serve("ab", 20003, **IN_POOL),
    )
    monkeypatch.setattr(Cluster, "connect", lambda _: cluster)
    return cluster


def shown(*arguments, **options):
    return re.sub(" +", " ", npuserve(*arguments, **options).stdout)


@pytest.mark.parametrize("name", ["pool/small", "small", "modelpool.npuserve.io/small"])
def test_a_pool_has_several_names(cluster, name):
    assert shown("restart", name) == "modelpool.npuserve.io/small restarted\n"
    assert cluster.patched == [("modelpools/small", "npuserve.io/restarted-at")]
    found = report("status", name)
    assert (found["name"], found["artifactUri"], len(found["pods"])) == ("pool/small", None, 1)
    assert [each["name"] for each in found["members"]] == ["a", "ab"]
    assert report("history", name)["revisions"][0]["artifactDigest"] is None
    assert "Call one of its members" in npuserve("infer", name, "-d", "x", code=1).stderr


def test_a_model_keeps_a_name_that_a_pool_has_too(cluster):
    cluster.serve("small", **ALONE)
    assert report("status", "small")["name"] == "small"
    missing = npuserve("status", "pool/smal", code=1).stderr
    assert "no pool 'smal' in the namespace us. Did you mean pool/small?" in missing
    assert "no pool ''" in npuserve("status", "pool/", code=1).stderr


def test_the_lists_show_pools_and_who_is_in_them(cluster):
    cluster.a["status"] |= {"replicas": 2, "readyReplicas": 2}
    assert "\na Ready Serving 2/2 pool/small " in shown("status")
    assert "\npool/small Ready Serving 1/1 rbln-atom " in shown("status")
    found = report("status")
    assert [(each["name"], each["pool"]) for each in found["items"]] == [
        ("a", "small"),
        ("ab", "small"),
    ]
    assert [each["memberCount"] for each in found["pools"]] == [2]
    assert " us/pool/small (1)\n\nus/pool/small serves a and ab.\n" in shown("devices")
    assert "URI DIGEST POOL\n" in shown("history", "a")
    assert "OUTCOME\n" in shown("history", "pool/small")


@pytest.mark.parametrize(
    ("name", "reason", "step"),
    [
        ("a", "PoolNotFound", "named small, or correct spec.pool.name with `kubectl edit im a -n"),
        ("a", "PoolUnavailable", "`npuserve status pool/small -n us`"),
        ("a", "PoolFull", "Remove a member"),
        ("a", "SizeUnknown", "Set spec.pool.memory"),
        ("a", "NeverFits", "spec.capacity.memory"),
        ("a", "Suspended", "`kubectl edit modelpool small -n us`"),
        ("pool", "CardNotShareable", "whose cards can be shared"),
        ("pool", "MemberFailed", "`npuserve logs pool/small -n us`"),
        ("pool", "NoImage", "`kubectl edit modelpool small -n us`"),
        ("pool", "NoSpareCard", "Free a card, or set"),
    ],
)
def test_the_next_step_fits_the_kind(cluster, name, reason, step):
    body = getattr(cluster, name)
    set_state(body, "Stalled", reason)
    assert step in report("status", resource_name(body), code=3)["nextStep"]


def test_a_rollback_by_hand_decides_whether_it_is_a_member(cluster):
    del cluster.a["spec"]["pool"]
    assert "Accelerator cpu\nPool small (leaving)\n" in shown("status", "a")
    variant = {"accelerator": "pool/small", "revision": "old", "deployment": "d"}
    cluster.a["status"]["variants"] = [variant | {"replicas": 1, "readyReplicas": 1}]
    cluster.a["status"]["rollback"] = {"revision": "old", "specHash": "h"}
    assert "\nPool small\n" in shown("status", "a")


def test_a_follower_repeats_nothing_when_the_model_returns_to_its_pool(cluster, monkeypatch):
    (pod,) = (each for each in cluster.objects if each["kind"] == "Pod")
    pod["status"]["containerStatuses"][0]["state"] = {}
    outside = cluster.a | {"spec": ALONE, "status": {}}
    bodies = [outside, cluster.a, cluster.a]

    def next_body(*_):
        if not bodies:
            raise KeyboardInterrupt
        return bodies.pop(0)

    monkeypatch.setattr(logs, "_POLL_SECONDS", 0)
    monkeypatch.setattr(logs, "find_resource", next_body)
    assert shown("logs", "a", "--follow", code=130).count("<a> loaded") == 1


def test_a_failing_member_shows_its_own_lines(cluster):
    set_state(cluster.a, "Stalled", "ModelLoadFailed")
    fault = {"reason": "ModelLoadFailed", "message": ""}
    cluster.a["status"]["pool"]["revisions"][0]["fault"] = fault
    assert report("status", "a", code=3)["log"]["lines"] == LOG[1:4]


def test_a_watch_waits_for_one_more_fetch_only_if_the_failure_is_old(cluster):
    def is_awaited(look, state, now):
        set_state(cluster.a, state, "ArtifactNotFound")
        return look.is_awaited(summarise(cluster.a), cluster.a, [], now)

    old, new = NextLook(), NextLook()
    assert [is_awaited(old, "Stalled", now) for now in (0, 60, 70)] == [True, True, False]
    assert [is_awaited(new, state, 0) for state in ("Reconciling", "Stalled")] == [False, False]


@pytest.mark.parametrize(
    ("arguments", "lines"),
    [
        (["a"], LOG[1:4]),
        (["a", "--tail=2"], LOG[2:4]),
        (["a", "--timestamps"], [f"{NOW} {line}" for line in LOG[1:4]]),
        (["small"], LOG),
    ],
)
def test_a_member_has_only_its_own_lines(cluster, arguments, lines):
    output = npuserve("logs", *arguments).stdout
    assert output.splitlines() == [f"[pod/server] {line}" for line in lines]


def test_following_a_members_tail_neither_loses_nor_repeats_a_line():
    later = "2026-01-01 00:00:01,000 INFO <a> later"
    connection = SimpleNamespace(lines=lambda _, query: LOG + [later] * ("follow" in query))
    container = Container("us", "pod", {"name": "server"}, "a")
    lines = log_lines(connection, container, LogOptions(tail=1), follow=True)
    assert list(lines) == [LOG[3], later]


def test_a_tunnel_wakes_the_pool_and_leads_to_the_members_port(cluster, monkeypatch):
    (pod,) = (each for each in cluster.objects if each["kind"] == "Pod")
    cluster.objects.remove(pod)
    set_state(cluster.pool, "Ready", "Asleep")
    monkeypatch.setattr(endpoint.time, "sleep", lambda _: cluster.objects.append(pod))
    opened = []

    def open_tunnel(_, pod, port):
        opened.append((pod, port))
        return SimpleNamespace(close=lambda: None)

    monkeypatch.setattr(endpoint, "open_tunnel", open_tunnel)
    with endpoint.model_endpoint(cluster, "ab", always_forward=True):
        assert opened == [(pod, 20003)]
    assert cluster.patched == [("modelpools/small", "npuserve.io/woken-at")]

    cluster.pool["spec"]["suspend"] = True
    with pytest.raises(CommandError, match="pool/small is suspended"):
        endpoint.model_endpoint(cluster, "ab", always_forward=True).__enter__()


def test_a_pools_busy_share_is_over_its_cards_and_counted_once(cluster, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)

    def page(connection, pod, port):
        if (share := {20002: 0.5, 20005: 0.25}.get(port)) is None:
            return 'npuserve_pool_member_loaded{member="a"} 1.0\nnpuserve_instances 8\n'
        return f"npuserve_device_busy_seconds_total {share * clock.now}\nnpuserve_instances 4\n"

    monkeypatch.setattr(usage, "_page", page)
    monkeypatch.setattr(usage, "time", clock)
    monkeypatch.setattr(top, "time", clock)
    assert [(e["name"], e["cards"], e["busy"], e["loaded"]) for e in report("top")["models"]] == [
        ("pool/small", {"rbln-atom": 1}, 0.75, 1),
        ("a", {}, 0.5, 1),
        ("ab", {}, 0.25, 0),
    ]
    assert "\na Serving pool/small 0 50% " in shown("top")
    assert "The models hold 1 card." in shown("top")


def plan(*documents, code=0):
    return report("plan", "-f", "-", stdin=to_yaml(*documents), code=code)


@pytest.mark.parametrize(
    ("name", "spec", "verdict", "words"),
    [
        ("new", IN_POOL, "Fits", "No card is needed"),
        ("a", IN_POOL, "NoChange", "No pod restarts"),
        ("a", IN_POOL | {"batching": {"maxDelay": "1ms"}}, "Surge", "No card is needed"),
        ("a", IN_POOL | {"expose": {"serviceType": "NodePort"}}, "NoChange", "No pod restarts"),
        ("a", IN_POOL | {"suspend": True}, "Downtime", "nothing answers"),
        ("a", IN_POOL | {"pool": {"name": "other"}}, "Blocked", "PoolNotFound"),
        ("a", IN_POOL | {"accelerator": {"type": "simulated-npu"}}, "Blocked", "cannot honour"),
        ("a", {"artifact": ARTIFACT}, "Fits", "1 pod starts. The pool small serves it until"),
        ("a", ALONE, "Blocked", "held by us/pool/small"),
        ("own", IN_POOL, "Surge", "1 pod of its own stops once the pool small serves it"),
    ],
)
def test_no_plan_of_a_member_restarts_a_pod(cluster, name, spec, verdict, words):
    cluster.serve("own", artifact=ARTIFACT)
    code = 3 if verdict in ("Blocked", "Downtime") else 0
    (found,) = plan(manifest(name, **spec), code=code)["models"]
    assert (found["verdict"], found["restartsPods"]) == (verdict, False)
    assert words in f"{found['pods']} {found['room']}"


def test_a_member_may_move_to_a_pool_of_the_same_plan(cluster):
    moved = manifest("a", **IN_POOL | {"pool": {"name": "other"}})
    member, pool = plan(moved, manifest("pool/other"))["models"]
    assert "from the pool small to the pool other" in member["pods"]
    assert (pool["name"], pool["pods"], pool["verdict"]) == ("pool/other", "1 pod starts.", "Fits")
    assert plan(moved, manifest("pool/other", suspend=True), code=3)


def test_a_pool_is_planned_like_a_model(cluster):
    assert plan(manifest("pool/small", **ATOM))["models"][0]["action"] == "None"
    cluster.a["spec"]["artifact"] = ARTIFACT | {"secretRef": {"name": "s3"}}
    found = plan(manifest("pool/small", capacity={"models": 1}, **ATOM), code=3)
    (pool,) = found["models"]
    assert [each["field"] for each in pool["changes"]] == ["spec.capacity.models"]
    assert (pool["restartsPods"], pool["verdict"]) == (True, "Blocked")
    assert "fallbacks" not in pool["room"]
    assert any(note.startswith("us/a would stall.") for note in found["notes"])


@pytest.mark.parametrize(
    ("name", "then", "now", "changes"),
    [
        ("m", IN_POOL, IN_POOL | {"pool": {"name": "big"}}, {"spec.pool.name": "small"}),
        ("m", ALONE, IN_POOL, {"spec.accelerator.type": "rbln-atom", "spec.pool": None}),
        (
            "m",
            IN_POOL,
            ALONE | {"autoscaling": {"maxReplicas": 3}},
            {
                "spec.accelerator.type": "cpu",
                "spec.pool": {"name": "small"},
                "spec.autoscaling": None,
            },
        ),
        (
            "pool/p",
            ATOM | {"capacity": {"models": 2}, "runtime": {"image": "old"}},
            {"replicas": 3, "credentials": {"secretRef": {"name": "s3"}}},
            {
                "spec.accelerator.type": "rbln-atom",
                "spec.capacity.models": 2,
                "spec.runtime.image": "old",
                "spec.credentials.secretRef": None,
            },
        ),
    ],
    ids=["another pool", "out of a pool", "into a pool", "a pool"],
)
def test_the_change_to_commit_gives_the_revision(name, then, now, changes):
    change = change_to_commit(manifest(name, **now), revision_of(manifest(name, **then)))
    assert {each.field: each.after for each in change.changes} == changes
    assert change.is_complete
