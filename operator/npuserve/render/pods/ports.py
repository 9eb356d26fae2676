"""A server's ports. Several uses may share one, which a container can give only one name."""

from collections.abc import Sequence

from npuserve.api.base import Json
from npuserve.render import names
from npuserve.render.runtimes.base import Server


def declare_ports(server: Server) -> tuple[list[Json], dict[str, str]]:
    """The container's ports, and the pod's annotations that say which name a shared one goes by."""
    numbers = {"http": server.http_port, "grpc": server.grpc_port, "metrics": server.metrics_port}
    first_names: dict[int, str] = {}
    aliases = {}
    for name, number in numbers.items():
        if number and first_names.setdefault(number, name) != name:
            aliases[names.PORT_ALIASES[name]] = first_names[number]
    return [{"name": name, "containerPort": n} for n, name in sorted(first_names.items())], aliases


def server_ports(template: Json) -> dict[str, int]:
    """The ports of a serving pod, by the names that the Service uses."""
    return {name: port["containerPort"] for name, port in named_ports(template).items()}


def target_port(name: str, templates: Sequence[Json]) -> str:
    """What these pods call that port. Unless all agree, an alias would misdirect some calls."""
    called = {ports[name]["name"] for ports in map(named_ports, templates) if name in ports}
    return called.pop() if len(called) == 1 else name


def shared_numbers(name: str, templates: Sequence[Json]) -> list[int]:
    """Where the name finds no port, because that goes by another."""
    found = (ports[name] for ports in map(named_ports, templates) if name in ports)
    return sorted({port["containerPort"] for port in found if port["name"] != name})


def named_ports(template: Json) -> dict[str, Json]:
    """Each container port under its own name, and under its aliases."""
    ports = (port for each in template["spec"]["containers"] for port in each.get("ports", []))
    listed = {port["name"]: port for port in ports if "name" in port}
    annotations = template.get("metadata", {}).get("annotations", {})
    return listed | {
        name: listed[annotations[key]]
        for name, key in names.PORT_ALIASES.items()
        if name not in listed and annotations.get(key) in listed
    }
