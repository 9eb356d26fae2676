"""The kinds of object that the operator watches. The chart's RBAC follows this list."""

from dataclasses import dataclass

from npuserve.api import API_VERSION, GROUP
from npuserve.api.base import Json
from npuserve.api.pool import POOL_PREFIX, own_name, resource_name
from npuserve.render import names
from npuserve.render.network import SLICE_MANAGER

# A namespace, empty for cluster-wide kinds, and a name.
Key = tuple[str, str]


# Each kind is one constant, and identity is much the quicker key for the cache.
@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    api_version: str
    plural: str
    is_namespaced: bool = True
    # Not every cluster serves it.
    is_optional: bool = False
    # The operator has no right to any object of another name.
    only_name: str | None = None

    @property
    def field_selector(self) -> str | None:
        return f"metadata.name={self.only_name}" if self.only_name else None

    @property
    def group_path(self) -> str:
        return "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        scope = f"namespaces/{namespace}" if namespace and self.is_namespaced else None
        name = name and own_name(name) if self is POOL else name
        return "/".join(filter(None, [self.group_path, scope, self.plural, name]))


MODEL = Kind("InferenceModel", API_VERSION, "inferencemodels")
POOL = Kind("ModelPool", API_VERSION, "modelpools")
# What has a plan. A pool's key has a prefix, so the two kinds share none.
RESOURCES = (MODEL, POOL)
CLASS = Kind("AcceleratorClass", API_VERSION, "acceleratorclasses", is_namespaced=False)
NODE = Kind("Node", "v1", "nodes", is_namespaced=False)
PRIORITY_CLASS = Kind(
    "PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", is_namespaced=False
)
POD = Kind("Pod", "v1", "pods")

CONTROLLER_REVISION = Kind("ControllerRevision", "apps/v1", "controllerrevisions")
DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments")
JOB = Kind("Job", "batch/v1", "jobs")
SERVICE = Kind("Service", "v1", "services")
ENDPOINT_SLICE = Kind("EndpointSlice", "discovery.k8s.io/v1", "endpointslices")
NETWORK_POLICY = Kind("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies")
ROUTER_TABLE = Kind("ConfigMap", "v1", "configmaps", only_name=names.ROUTER)
POOL_TABLE = Kind("ConfigMap", "v1", "configmaps", only_name=names.POOL_TABLE)
HTTP_ROUTE = Kind("HTTPRoute", "gateway.networking.k8s.io/v1", "httproutes", is_optional=True)

# What a plan may hold, by kind.
CHILDREN = {
    kind.name: kind
    for kind in (
        CONTROLLER_REVISION,
        DEPLOYMENT,
        JOB,
        SERVICE,
        ENDPOINT_SLICE,
        NETWORK_POLICY,
        HTTP_ROUTE,
        ROUTER_TABLE,
        Kind("Ingress", "networking.k8s.io/v1", "ingresses"),
        Kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets"),
        Kind(
            "ResourceClaimTemplate",
            "resource.k8s.io/v1",
            "resourceclaimtemplates",
            is_optional=True,
        ),
    )
}
WATCHED = (*RESOURCES, CLASS, NODE, PRIORITY_CLASS, POD, *CHILDREN.values(), POOL_TABLE)

EVENT = Kind("Event", "v1", "events")
LEASE = Kind("Lease", "coordination.k8s.io/v1", "leases")


def key_of(body: Json) -> Key:
    return body["metadata"].get("namespace", ""), resource_name(body)


def resource_kind(name: str) -> Kind:
    return POOL if name.startswith(POOL_PREFIX) else MODEL


def child_kind(body: Json) -> Kind:
    is_table = (body["kind"], body["metadata"]["name"]) == (POOL_TABLE.name, POOL_TABLE.only_name)
    return POOL_TABLE if is_table else CHILDREN[body["kind"]]


def label_selector(kind: Kind) -> str | None:
    """Keeps other people's objects out of our memory."""
    if kind is ENDPOINT_SLICE:
        # Kubernetes copies a Service's labels to the slices that it makes itself.
        return f"{SLICE_MANAGER}={GROUP}"
    is_ours_by_label = kind is POD or kind.name in CHILDREN
    return "app.kubernetes.io/managed-by=npuserve" if is_ours_by_label else None
