"""What a resolve Job saw in an artifact that decides how an engine may serve it.

It follows from the bytes alone, so the operator holds each later spec against it with no new Job.
Stored revisions hold it, so keys are only ever added.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MAX_LISTED = 4

_Path = Annotated[str, Field(max_length=1024)]
_Limit = Annotated[int, Field(strict=True, ge=1, le=2**31 - 1)]


class CompiledLimits(BaseModel):
    """What a compiler has fixed. None is what its file does not say."""

    model_config = ConfigDict(frozen=True)

    # The name of that file, and the `sdk` of the classes that can run the artifact.
    file: str
    sdk: str
    cards: _Limit = 1
    product: Annotated[str, Field(max_length=63)] | None = None
    max_model_len: _Limit | None = None
    max_sequences: _Limit | None = None


class Contents(BaseModel):
    """Paths are relative to the artifact's top."""

    model_config = ConfigDict(frozen=True)

    # The folder that holds a Hub model's configuration, which is "." at the top.
    hub_folder: _Path | None = None
    # The first few GGUF models. One that is split goes by its first file.
    gguf_models: tuple[_Path, ...] = ()
    # The same for the files that let such a model see images.
    gguf_projectors: tuple[_Path, ...] = ()
    compiled: CompiledLimits | None = None
    # Why no engine can serve it. Other runtimes may not need what is at fault.
    problem: str | None = None
