"""`spec.runtime`: what serves the artifact. No field has a schema default."""

from typing import Annotated, Literal

from pydantic import Field, StrictInt

from npuserve.api.base import AbsolutePath, ApiModel, Image, Port, Rule, ShortText, Text, TextMap

RuntimeName = Literal["builtin", "triton", "ray-serve", "bentoml", "custom"]
_PYTHON_NAME = r"[A-Za-z_][A-Za-z0-9_.]*"
PythonObject = Annotated[str, Field(max_length=253, pattern=f"^{_PYTHON_NAME}:{_PYTHON_NAME}$")]
MetricName = Annotated[str, Field(max_length=253, pattern=r"^[A-Za-z_:][A-Za-z0-9_:]*$")]


class Ports(ApiModel):
    """Where a custom server listens. The Service's ports stay 8000, 8001 and 8002."""

    http: Port | None = None
    """The HTTP port. Default 8000."""
    grpc: Port | None = None
    """The gRPC port, if it has one."""
    metrics: Port | None = None
    """The port that serves Prometheus metrics at /metrics, if it has one."""


class Runtime(ApiModel):
    """The server that runs the model."""

    name: RuntimeName | None = None
    """The runtime. Default builtin."""
    backend: ShortText | None = None
    """The backend that runs the model. Default: from the class and the artifact's files."""
    handler: PythonObject | None = None
    """A Handler class in the artifact, as module:Class."""
    application: Annotated[str, Field(min_length=1, max_length=253)] | None = None
    """Your own Ray Serve or BentoML application in the artifact, as module:name."""
    image: Image | None = None
    """The server's image. Default: from the class and the runtime."""
    command: Annotated[list[Text], Field(min_length=1, max_length=64)] | None = None
    """The command to run, for an image with its own entry point."""
    python: AbsolutePath | None = None
    """Run the backend in a worker process under this interpreter."""
    parameters: TextMap | None = None
    """Settings handed to the backend."""
    max_request_bytes: Annotated[StrictInt, Field(ge=1024, le=2**31 - 1)] | None = None
    """The largest request body, counted after decompression. Default 64 MiB."""
    ports: Ports | None = None
    """For the custom runtime: where the server listens."""
    readiness_path: AbsolutePath | None = None
    """For the custom runtime: an HTTP path that succeeds once the model answers."""

    rules = (Rule.not_both("handler", "application"),)
