"""What the operator and the activators tell each other. In an upgrade their releases differ."""

from typing import Literal

from pydantic import BaseModel

ROUTES_PATH = "/-/routes"
REPORT_PATH = "/-/report"


class Route(BaseModel):
    namespace: str
    name: str
    # For HTTP. The next one is for gRPC.
    port: int
    wake_timeout: float
    needs_api_key: bool = False
    # The model's pod has been turned away, or held back, for want of a card.
    lacks_card: bool = False
    probe_paths: list[str] = []
    # Whether every pod runs the built-in server, whose routes are known but for a handler's own.
    is_builtin: bool = False
    has_handler: bool = False
    # Set if it speaks OpenAI's API: the name that it is listed by.
    openai_name: str | None = None
    cors_origins: list[str] = []
    # The model's ready pods, as HOST:PORT.
    http_backends: list[str] = []
    grpc_backends: list[str] = []


class Routes(BaseModel):
    format: Literal[1] = 1
    routes: list[Route] = []


class Demand(BaseModel):
    held: int = 0
    # Since the port opened, and without probes.
    requests: int = 0


class Report(BaseModel):
    format: Literal[1] = 1
    is_leaving: bool = False
    # By the port of each route that is open.
    ports: dict[int, Demand] = {}
