"""`spec.runtime`: what serves the artifact. No field has a schema default."""

from typing import Annotated, Literal

from pydantic import Field, StrictInt

from npuserve.api.base import (
    AbsolutePath,
    ApiModel,
    Image,
    ObjectName,
    Port,
    Rule,
    ShortText,
    Text,
    TextMap,
)

RuntimeName = Literal["builtin", "triton", "ray-serve", "bentoml", "custom", "vllm", "llama-cpp"]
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


class CompileCache(ApiModel):
    """Where to keep what a replica compiles as it starts, for the next replica."""

    claim_name: ObjectName
    """A PersistentVolumeClaim that the pods can write to."""


class Runtime(ApiModel):
    """The server that runs the model."""

    name: RuntimeName | None = None
    """The runtime. Default builtin."""
    api: Literal["OpenAI"] | None = None
    """For the custom runtime: the server is a language model's engine that speaks this API."""
    api_path: AbsolutePath | None = None
    """With api: what the server has in place of /v1 in its paths, such as /v3."""
    task: Literal["Embedding", "Rerank"] | None = None
    """Serve a text encoder at /v1/embeddings or /v1/rerank, with the artifact's tokenizer."""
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
    args: Annotated[list[Text], Field(min_length=1, max_length=128)] | None = None
    """Added to the command line of a language model's engine."""
    compile_cache: CompileCache | None = None
    """Where to keep what a replica compiles as it starts, for the next replica."""
    python: AbsolutePath | None = None
    """Run the backend in a worker process under this interpreter."""
    parameters: TextMap | None = None
    """Settings handed to the backend."""
    max_request_bytes: Annotated[StrictInt, Field(ge=1024, le=2**31 - 1)] | None = None
    """The largest request body, counted after decompression. Default 64 MiB, or 16 MiB for a
    language model."""
    ports: Ports | None = None
    """For the custom runtime: where the server listens."""
    readiness_path: AbsolutePath | None = None
    """For the custom runtime: an HTTP path that succeeds once the model answers. With api, the
    default is /v1/models."""

    rules = (Rule.not_both("handler", "application"), Rule.not_both("handler", "task"))

    @property
    def is_engine(self) -> bool:
        """Whether it is a language model's own server, which runs behind our sidecar."""
        return self.name in ("vllm", "llama-cpp") or self.api is not None
