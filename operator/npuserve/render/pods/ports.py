"""A server's ports. Several uses may share one, which a container can give only one name."""

from collections.abc import Sequence

from npuserve.api.base import Json
from npuserve.render import names
from npuserve.render.runtimes.base import Server


def container_ports(server: Server) -> list[Json]:
    listed = sorted(_first_names(server).items())
    return [{"name": name, "containerPort": number} for number, name in listed]


def alias_annotations(server: Server) -> dict[str, str]:
    first_names = _first_names(server)
    return {
        names.PORT_ALIASES[name]: first_names[number]
        for name, number in _numbers(server).items()
        if first_names[number] != name
    }


def server_ports(template: Json) -> dict[str, int]:
    """The ports of a serving pod, by the names that the Service uses."""
    listed = _listed(template)
    return listed | {name: listed[alias] for name, alias in _aliases(template).items()}


def target_port(name: str, templates: Sequence[Json]) -> str:
    """What these pods call that port. Unless all agree, an alias would misdirect some calls."""
    called = {_aliases(each).get(name, name) for each in templates if name in server_ports(each)}
    return called.pop() if len(called) == 1 else name


def shared_numbers(name: str, templates: Sequence[Json]) -> list[int]:
    """Where the name finds no port, because that goes by another."""
    return sorted({server_ports(each)[name] for each in templates if name in _aliases(each)})


def _numbers(server: Server) -> dict[str, int]:
    ports = {"http": server.http_port, "grpc": server.grpc_port, "metrics": server.metrics_port}
    return {name: number for name, number in ports.items() if number}


def _first_names(server: Server) -> dict[int, str]:
    return {number: name for name, number in reversed(_numbers(server).items())}


def _listed(template: Json) -> dict[str, int]:
    ports = (port for each in template["spec"]["containers"] for port in each.get("ports", []))
    return {port["name"]: port["containerPort"] for port in ports if "name" in port}


def _aliases(template: Json) -> dict[str, str]:
    annotations, listed = template.get("metadata", {}).get("annotations", {}), _listed(template)
    return {
        name: annotations[key]
        for name, key in names.PORT_ALIASES.items()
        if name not in listed and annotations.get(key) in listed
    }
