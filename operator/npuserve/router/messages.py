"""What the operator and the routers tell each other. In an upgrade their releases differ."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

# The operator serves a namespace's Table here, with the namespace as a further segment.
TABLE_PATH = "/-/tables"
REPORT_PATH = "/-/report"

# Serves models by the name in the path, or in the body of a request of OpenAI's API.
SHARED_PORT = 8000
# Probes, metrics and the Report.
ADMIN_PORT = 8080
MAX_MODELS = 128
# Each model has three ports in a row: for HTTP, gRPC and metrics.
MODEL_PORTS = range(10000, 10000 + 3 * MAX_MODELS, 3)


class Group(BaseModel):
    """The pods of one Deployment."""

    # Its headless Service. DNS gives the ready pods under this name.
    host: str
    http_port: int
    grpc_port: int | None = None
    probe_port: int
    # None: a pod is well if its probe port accepts connections.
    readiness_path: str | None = None
    # Requests that one pod gets at a time.
    max_concurrency: int
    # Its pods get only the route's `canary_percent`, while the other groups have a pod.
    is_canary: bool = False


class Route(BaseModel):
    # Of the InferenceModel. A port may later serve a model with another uid.
    name: str
    uid: str
    # One of MODEL_PORTS.
    port: int = 0
    # What the shared port serves it by. None keeps it off that port.
    served_name: str | None = None
    # A Service that leads to the ready pods, or to the activators, on ports 8000 to 8002.
    service_ip: str = ""
    groups: list[Group] = []
    canary_percent: int = 0
    max_queue_size: int
    # The model's Service leads to its pods again, so callers should reconnect.
    is_leaving: bool = False
    # The shared port lists it, and also finds it by the `model` of a request's body.
    speaks_openai: bool = False
    # routing.mode Prefix.
    keeps_conversations: bool = False
    # Set for a language model: how long a router that stops lets its requests run.
    drain_seconds: float = 0


class Table(BaseModel):
    """A ConfigMap holds it without the pods, for a router that starts while no operator runs."""

    format: Literal[1] = 1
    # When the routes last changed. Of two tables, the later one counts.
    changed_at: datetime
    routes: list[Route] = []
    # The last one that was given to a model.
    last_port: int = 0
    # The addresses of the pods that are ready and not being deleted, by their group's host.
    pods: dict[str, list[str]] = {}


class RouteReport(BaseModel):
    uid: str
    # Pods that are in rotation.
    replicas: int = 0
    # Requests that wait for one of them.
    queued: int = 0
    # Callers' open connections to the model's ports.
    connections: int = 0


class Report(BaseModel):
    format: Literal[1] = 1
    # By the port of each route that the proxy serves.
    routes: dict[int, RouteReport] = {}
