import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from npuserve.activator.messages import Routes
from npuserve.controller.activation.routes import RouteTable
from npuserve.controller.cache import Cache
from npuserve.kube_objects import kinds


def table_over(ports, spec=None):
    """The table of an operator that has just started, over models that have these ports."""
    cache = Cache(lambda entry: None)
    for namespace, port in ports.items():
        metadata = {"name": "m", "namespace": namespace, "uid": namespace, "resourceVersion": "1"}
        status = {"autoscaling": {"activatorPort": port}}
        cache.put(kinds.MODEL, {"metadata": metadata, "spec": spec or {}, "status": status})
    table = RouteTable(cache)
    table.start()
    return table


def test_ports_outlive_a_restart_and_no_two_models_share_one():
    table = table_over({"a": 12000, "restored-copy": 12000, "odd": 12001, "own-port": 8080})
    assert table.reserve_port(("a", "m")) == 12000
    others = {table.reserve_port((name, "m")) for name in ("restored-copy", "odd", "own-port")}
    assert len(others - {12000, 12001, 8080}) == 3


def test_a_deleted_models_port_is_not_the_next_to_be_given_out():
    table = table_over({})
    freed = table.reserve_port(("a", "m"))
    table.refresh(("a", "m"))
    assert table.owner_of(freed) is None
    assert freed not in {table.reserve_port((str(number), "m")) for number in range(1000)}


CORS = {"name": "NPUSERVE_CORS_ORIGINS", "value": "https://a.example/, https://b.example"}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, (True, False, [])),
        ({"fallbacks": [{"runtime": {"handler": "a:B"}}]}, (True, True, [])),
        ({"fallbacks": [{"runtime": {"name": "triton"}}]}, (False, False, [])),
        ({"pod": {"env": [CORS]}}, (True, False, ["https://a.example", "https://b.example"])),
        ({"pod": {"env": [CORS | {"value": "a.example"}]}}, (True, False, [])),
        ({"pod": {"env": [{"name": CORS["name"], "valueFrom": {}}]}}, (True, False, [])),
        ({"pod": {"env": [CORS]}, "runtime": {"name": "custom"}}, (False, False, [])),
    ],
)
async def test_a_route_says_what_the_activator_may_answer_itself(spec, expected):
    app = web.Application()
    app.router.add_get("/", table_over({"a": 12000}, spec).serve)
    async with TestClient(TestServer(app)) as client, client.get("/") as response:
        (route,) = Routes.model_validate_json(await response.content.readline()).routes
    assert (route.is_builtin, route.has_handler, route.cors_origins) == expected
