"""Cards that a DRA driver publishes in ResourceSlices, and the claims that hold them."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from npuserve.api.base import Json
from npuserve.cli.reports.allocations import Holding, holding
from npuserve.kube_objects.kinds import Kind

_API_VERSION = "resource.k8s.io/v1"
SLICE = Kind("ResourceSlice", _API_VERSION, "resourceslices", is_namespaced=False)
DEVICE_CLASS = Kind("DeviceClass", _API_VERSION, "deviceclasses", is_namespaced=False)
CLAIM = Kind("ResourceClaim", _API_VERSION, "resourceclaims")

_DRIVER_TEST = re.compile(r"""device\.driver\s*==\s*["']([^"']+)["']""")


@dataclass(frozen=True)
class DraDevices:
    # By node, then by device class, or by driver where no class of ours selects it.
    totals: dict[str, Counter[str]]
    holdings: list[Holding]


def dra_devices(
    slices: list[Json], device_classes: list[Json], claims: list[Json], pods: list[Json]
) -> DraDevices:
    """A class is taken to hold all devices of the driver that it names: we run no CEL."""
    class_of_driver = {
        driver: device_class["metadata"]["name"]
        for device_class in reversed(device_classes)
        for selector in device_class["spec"].get("selectors", [])
        for driver in _DRIVER_TEST.findall(selector.get("cel", {}).get("expression", ""))
    }
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    node_of_pool = {}
    for spec in _current(slices):
        if node := spec.get("nodeName"):
            pool = class_of_driver.get(spec["driver"]) or spec["driver"]
            totals[node][pool] += len(spec.get("devices", []))
            node_of_pool[spec["driver"], spec["pool"]["name"]] = node

    pods_by_uid = {pod["metadata"]["uid"]: pod for pod in pods}
    holdings = []
    for claim in claims:
        status, metadata = claim.get("status", {}), claim["metadata"]
        results = status.get("allocation", {}).get("devices", {}).get("results", [])
        users = (pods_by_uid.get(user["uid"]) for user in status.get("reservedFor", []))
        user = next(filter(None, users), {"metadata": metadata})
        held = Counter((r["driver"], r["pool"]) for r in results if not r.get("adminAccess"))
        for (driver, pool), cards in held.items():
            if node := node_of_pool.get((driver, pool)):
                on_node = user | {"spec": {"nodeName": node}}
                holdings.append(holding(on_node, class_of_driver.get(driver, driver), cards))
    return DraDevices(totals, holdings)


def _current(slices: list[Json]) -> list[Json]:
    """While a driver republishes a pool, slices of its last generation are still there."""
    specs = sorted((each["spec"] for each in slices), key=lambda spec: spec["pool"]["generation"])
    newest = {(spec["driver"], spec["pool"]["name"]): spec["pool"]["generation"] for spec in specs}
    return [s for s in specs if newest[s["driver"], s["pool"]["name"]] == s["pool"]["generation"]]
