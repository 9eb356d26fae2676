"""The EndpointSlice that routes a sleeping model's Service to the activators."""

from collections.abc import Sequence

from npuserve.api import GROUP
from npuserve.api.base import Json
from npuserve.api.model import InferenceModel
from npuserve.render import names
from npuserve.render.child import child
from npuserve.render.ports import server_ports

# Kubernetes leaves a slice alone that has another manager's name here.
SLICE_MANAGER = "endpointslice.kubernetes.io/managed-by"


def diversion(
    model: InferenceModel, addresses: Sequence[str], port: int, templates: list[Json]
) -> Json:
    # With no metrics port here, a scrape of the Service reaches nothing that it could wake.
    ports = {"http": port}
    if any("grpc" in server_ports(template) for template in templates):
        ports["grpc"] = port + 1
    body = {
        "addressType": "IPv6" if ":" in addresses[0] else "IPv4",
        "endpoints": [
            {"addresses": [address], "conditions": {"ready": True, "serving": True}}
            for address in sorted(addresses)
        ],
        "ports": [{"name": name, "port": n, "protocol": "TCP"} for name, n in ports.items()],
    }
    labels = {
        "kubernetes.io/service-name": names.service_name(model.metadata.name),
        SLICE_MANAGER: GROUP,
    }
    name = names.child_name(model.metadata.name, "activator", "asleep")
    return child(model, "discovery.k8s.io/v1", "EndpointSlice", name, body, labels=labels)
