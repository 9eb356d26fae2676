"""A model's way to the router and back. The world checks at every step that its Service works."""

import pytest

from npuserve.plan.network_policy import admitted, isolating
from npuserve.plan.routing import router as router_plan
from npuserve.render.router import LABELS
from npuserve.settings import RouterSettings
from tests.support.simulation.routers import RoutedWorld

ON = {"mode": "LeastLoaded"}
ROUTER_KINDS = ("Deployment", "Service", "ConfigMap", "NetworkPolicy", "PodDisruptionBudget")
WEB = {"podSelector": {"matchLabels": {"app": "web"}}}
BATCH = {"namespaceSelector": {"matchLabels": {"team": "batch"}}}


@pytest.fixture
def world():
    return RoutedWorld()


def routed(world, name="m", **spec):
    model = world.apply(name, "v1 works", **{"routing": ON} | spec)
    world.run(60)
    return model


def routed_message(model):
    return model.status.condition("Routed").message


def callers(world, labels, port):
    """Whom the cluster's policies let in. None is everybody."""
    limits = isolating(world.policy_specs().values(), labels, "Ingress")
    return admitted(limits, range(port, port + 1)) if limits else None


def pod_labels(model):
    return model.of_kind("Deployment")[0]["spec"]["template"]["metadata"]["labels"]


def test_turning_it_on_and_off_restarts_nothing_and_leaves_nothing(world):
    model = routed(world, routing=None, replicas=2)
    pods, children = world.cluster.serving("m"), set(model.children)
    assert model.status.condition("Routed") is None

    world.apply(routing=ON)
    world.run(60)
    assert model.reasons == ["AwaitingRouter", "Serving"]
    assert (model.holds("Routed"), world.router_port(model)) == (True, world.route(model).port)
    assert all(map(world.router_object, ROUTER_KINDS))

    world.apply(routing=None)
    world.run(60)
    assert (world.cluster.serving("m"), set(model.children)) == (pods, children)
    assert (model.status.routing, model.requeue_at, world.router_pods) == (None, None, [])
    assert not any(map(world.router_object, ROUTER_KINDS))


def test_a_new_model_is_not_ready_before_its_service_leads_to_the_router(world):
    model = world.apply("m", "v1 works", routing=ON)
    world.run(60, until=lambda: model.holds("Ready"))
    assert world.router_port(model)


def test_a_leaving_model_keeps_its_port_while_a_caller_is_connected(world):
    model, other = routed(world), routed(world, "other")
    port, world.connections["m"] = world.router_port(other), 1
    world.apply(routing=None)
    world.run(600)
    assert (world.router_port(model), world.route(model).is_leaving) == (None, True)
    assert (model.reason, model.status.condition("Routed").reason) == ("Serving", "LeavingRouter")

    world.connections.clear()
    world.run(10)
    assert (world.route(model), world.router_port(other)) == (None, port)
    assert [
        each["name"] for each in world.router_object("Deployment")["metadata"]["ownerReferences"]
    ] == ["other"]


def test_a_freed_port_does_not_go_to_the_next_model(world):
    routed(world, "first")
    port = world.router_port(routed(world, "second"))
    routed(world, "second", routing=None)
    assert world.router_port(routed(world, "third")) > port


def test_a_model_that_has_the_routers_name_is_reported(world):
    routed(world, "npuserve-router", routing=None)
    assert "Service named npuserve-router" in routed_message(routed(world))


def test_the_service_leads_to_the_pods_while_no_router_is_ready(world):
    model = routed(world)
    world.routers_can_start = False
    world.lose_routers()
    world.run(3)
    assert world.router_port(model) is None
    world.run(200)
    assert (model.holds("Stalled"), model.reason) == (True, "RouterUnavailable")
    assert model.holds("Available")

    world.routers_can_start = True
    world.run(30)
    assert (model.reason, bool(world.router_port(model))) == ("Serving", True)


def test_a_chart_without_the_routers_image_says_so():
    world = RoutedWorld(router=RouterSettings(image=""))
    model = routed(world)
    assert (model.reason, world.router_port(model)) == ("NoImage", None)
    assert "images.router" in model.message


def test_a_model_past_the_limit_stays_on_its_own_service(world, monkeypatch):
    monkeypatch.setattr(router_plan, "MODEL_PORTS", range(10000, 10003, 3))
    first, second = routed(world, "z"), routed(world, "a")
    assert (first.reason, second.reason, world.router_port(second)) == (
        "Serving",
        "RouterFull",
        None,
    )
    world.apply("z", routing=None)
    world.run(90)
    assert second.holds("Routed")


def test_a_name_on_the_shared_port_stays_with_the_model_that_had_it(world):
    first, second = (routed(world, name, modelName="resnet") for name in "za")
    assert [world.route(each).served_name for each in (first, second)] == ["resnet", None]
    assert "the model z has the name resnet there" in routed_message(second)


@pytest.mark.parametrize(
    ("spec", "limit"),
    [
        ({}, 128),
        ({"batching": {"maxBatchSize": 1}}, 4),
        ({"batching": {"buckets": [1, 8]}}, 16),
        ({"batching": {"buckets": [8]}, "accelerator": {"type": "simulated-npu", "count": 2}}, 32),
        ({"batching": {"maxBatchSize": 8}, "runtime": {"handler": "code:Model"}}, 128),
        ({"batching": {"maxBatchSize": 8}, "routing": ON | {"maxConcurrency": 3}}, 3),
    ],
)
def test_a_replica_gets_enough_requests_for_two_batches(world, spec, limit):
    assert [group.max_concurrency for group in world.route(routed(world, **spec)).groups] == [limit]


def test_a_language_model_tells_the_router_its_limits_and_restarts_no_router(world):
    routed(world, "tensors")
    runtime = {"name": "custom", "api": "OpenAI", "image": "engine:1", "command": ["serve"]}
    model = routed(
        world,
        runtime=runtime,
        llm={"maxSequences": 6},
        rollout={"drainTimeout": "1h"},
        routing={"mode": "Prefix"},
    )

    route, pod = world.route(model), world.router_object("Deployment")["spec"]["template"]["spec"]
    assert (route.speaks_openai, route.keeps_conversations) == (True, True)
    assert [(group.max_concurrency, group.grpc_port) for group in route.groups] == [(6, None)]
    assert 3600 == route.drain_seconds < pod["terminationGracePeriodSeconds"]
    assert routed_message(model).startswith("A conversation stays on its replica")


def test_an_embedding_model_is_found_by_the_body_and_gets_two_batches(world):
    route = world.route(routed(world, runtime={"task": "Embedding"}, batching={"maxBatchSize": 16}))
    assert (route.speaks_openai, route.keeps_conversations, route.drain_seconds) == (True, False, 0)
    assert [group.max_concurrency for group in route.groups] == [32]


def test_each_runtime_is_checked_where_the_kubelet_checks_it(world):
    (group,) = world.route(routed(world, runtime={"name": "ray-serve"})).groups
    assert (group.probe_port, group.readiness_path, group.grpc_port) == (8002, "/ready", None)


def test_a_canary_is_set_apart_before_its_pod_serves_and_until_it_has_passed(world):
    model = routed(world, rollout={"canary": {"trafficPercent": 10, "duration": "20s"}})
    world.apply(content="v2 works")
    world.run(60, until=lambda: "v2 works" in world.contents(model))
    route = world.route(model)
    assert (route.canary_percent, [group.is_canary for group in route.groups]) == (
        10,
        [True, False],
    )
    world.run(120)
    assert [group.is_canary for group in world.route(model).groups] == [False]


def test_with_no_policy_nothing_is_shut_out(world):
    model = routed(world)
    ports = [8000, world.router_port(model), world.router_port(model) + 1]
    assert [callers(world, LABELS, port) for port in ports] == [None] * 3
    assert callers(world, pod_labels(model), 8000) is None


def test_the_router_admits_only_whom_the_models_own_policy_does(world):
    allow = [{"podLabels": {"app": "web"}}]
    model, other = routed(world, expose={"networkPolicy": {"allow": allow}}), routed(world, "other")
    port = world.router_port(model)
    assert [callers(world, LABELS, port + offset) for offset in range(3)] == [[WEB]] * 3
    assert callers(world, LABELS, world.router_port(other)) is None
    assert {"podSelector": {"matchLabels": {"npuserve.io/role": "router"}}} in callers(
        world, pod_labels(model), 8000
    )
    assert [world.route(each).served_name for each in (model, other)] == [None, "other"]
    assert "NetworkPolicy" in routed_message(model)


def test_a_model_is_guarded_before_it_has_a_pod(world):
    expose = {"networkPolicy": {"allow": [{"podLabels": {"app": "web"}}]}}
    model = routed(world, accelerator={"type": "misspelt"}, expose=expose)
    assert callers(world, LABELS, world.route(model).port) == [WEB]


def test_other_peoples_policies_are_followed_port_by_port(world):
    model = routed(world)
    rules = [
        {"from": [WEB], "ports": [{"port": "http"}]},
        {"from": [BATCH], "ports": [{"port": 8001}]},
    ]
    world.set_policies(
        deny={"podSelector": {}, "policyTypes": ["Ingress", "Egress"]},
        allow={"podSelector": {"matchLabels": {"npuserve.io/model": "m"}}, "ingress": rules},
    )
    world.run(30)
    port = world.router_port(model)
    assert [callers(world, LABELS, port + offset) for offset in range(3)] == [[WEB], [BATCH], []]
    assert callers(world, LABELS, 8000) == []
    assert world.router_object("NetworkPolicy")["spec"]["egress"]

    world.set_policies()
    world.run(30)
    assert callers(world, pod_labels(model), 8000) is None
    assert callers(world, LABELS, port) is None


def test_a_policy_for_the_whole_namespace_covers_the_shared_port(world):
    world.set_policies(team={"podSelector": {}, "ingress": [{"from": [BATCH]}]})
    model = routed(world)
    assert (callers(world, LABELS, 8000), world.route(model).served_name) == ([BATCH], "m")


def test_a_policy_that_opens_the_router_alone_keeps_the_model_off_it(world):
    model = routed(world, expose={"networkPolicy": {"allow": [{"podLabels": {"app": "web"}}]}})
    others = {"key": "npuserve.io/model", "operator": "NotIn", "values": ["m"]}
    world.set_policies(rest={"podSelector": {"matchExpressions": [others]}, "ingress": [{}]})
    world.run(30)
    assert (model.reason, world.router_port(model), world.table) == (
        "RouterBypassesPolicy",
        None,
        None,
    )
    assert "NetworkPolicy rest" in model.message
