"""The API that a pipeline is written to.

Worker processes import this under Python 3.8, and the operator's image has no NumPy.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npuserve_runtime.sdk.errors import BadRequest
from npuserve_runtime.sdk.handler import Handler, Request, Tensor
from npuserve_runtime.sdk.images import Upload, decode_image
from npuserve_runtime.sdk.uploads import from_text

if TYPE_CHECKING:
    from typing import ParamSpec, Protocol, TypeVar

    _P = ParamSpec("_P")
    _R_co = TypeVar("_R_co", covariant=True)
    _R = TypeVar("_R")

    class _HasForward(Protocol[_P, _R_co]):
        """Gives a call of a stage the signature of that stage's own `forward`."""

        def forward(self, *args: _P.args, **kwargs: _P.kwargs) -> _R_co: ...


# Below the default hang_timeout, which would restart the server first.
_MAX_DECODING_SECONDS = 40


class _Stage:
    # Set on the copy that a running pipeline holds.
    _dispatch: Callable[..., Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._dispatch is None:
            raise RuntimeError(
                f"this {type(self).__name__} is not a stage of the running pipeline. Make it an"
                " attribute of the pipeline, in its class or its __init__, and call it from the"
                " pipeline's forward"
            )
        return self._dispatch(*args, **kwargs)


class PythonStage(_Stage):
    """Python on the CPU. `forward` takes and returns any values, for one request at a time.

    Each instance is a copy of its own, so a stage need not be thread-safe. Keep `__init__` cheap,
    and open files and import SDKs in `load`.
    """

    # How many requests this stage works on at once.
    instances: int = 1
    # Whether each instance has a process of its own, under `runtime.python` if that is set.
    worker: bool = False

    # Set before `load`: the artifact's folder, and `runtime.parameters`.
    directory: Path
    parameters: Mapping[str, str]

    def load(self) -> None:
        """Runs once for each instance, before the pod is ready."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    if TYPE_CHECKING:

        def __call__(self: _HasForward[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R: ...


class CompiledStage(_Stage):
    """A model behind a batcher of its own.

    `path` is a file or a folder in the artifact. Of a folder's files, the one that suits the
    accelerator is run, so the ONNX source can lie beside the compiled binaries.

    Call it with the model's inputs, in order or by name, with any number of rows. It returns the
    model's one output, or a tuple of its outputs.
    """

    def __init__(
        self,
        path: str,
        *,
        buckets: Sequence[int] = (),
        max_batch_size: int | None = None,
        max_delay: str | None = None,
        batching: bool = True,
        backend: str | None = None,
        parameters: Mapping[str, str] | None = None,
        inputs: Sequence[Tensor] = (),
        outputs: Sequence[Tensor] = (),
    ) -> None:
        self.path = path
        self.buckets = buckets
        self.max_batch_size = max_batch_size
        self.max_delay = max_delay
        self.batching = batching
        self.backend = backend
        self.parameters = parameters or {}
        self.inputs = inputs
        self.outputs = outputs


class Pipeline(Handler):
    """A handler whose attributes are stages, or other pipelines.

    `forward` gets one request's inputs by name, each an array of its rows, and returns the outputs
    as `Handler.predict` does. It runs for many requests at once, in threads.
    """

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __call__(self: _HasForward[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R:
        return self.forward(*args, **kwargs)


def decode_texts(tensor: Any) -> list[str]:
    """The items of a BYTES tensor as text. Raises `BadRequest` for one that is not UTF-8."""
    return [Request(item).text() for item in tensor.flat]


def decode_images(
    tensor: Any, mode: str | None = "RGB", *, min_size: int | tuple[int, int] | None = None
) -> list[Any]:
    """The files or base64 texts in a BYTES tensor, each decoded as `Request.image` does."""
    images: list[Any] = []
    # A slice may go at once, while the request still holds its images.
    whole = tensor.base if isinstance(tensor.base, type(tensor)) else tensor
    deadline = time.monotonic() + _MAX_DECODING_SECONDS
    try:
        for index, item in enumerate(tensor.flat):
            if time.monotonic() > deadline:
                raise BadRequest(
                    f"the request's {tensor.size} images take more than the limit of"
                    f" {_MAX_DECODING_SECONDS} seconds to decode. Send fewer"
                )
            name = f"item {index} of the input"
            upload = Upload(from_text(item, name), name, whole)
            images.append(decode_image(upload, mode, min_size))
    except Exception:
        images.clear()  # The traceback would keep their memory from other requests.
        raise
    return images
