"""What `init` is told, and what it has worked out."""

from dataclasses import dataclass, field
from pathlib import Path

from npuserve.api.base import Json


@dataclass(frozen=True)
class InitOptions:
    """The command's flags. None leaves a matter to `init`."""

    name: str | None = None
    uri: str | None = None
    accelerator: str | None = None
    secret: str | None = None
    image: str | None = None
    emulate: bool = False
    replicas: str | None = None


@dataclass
class Draft:
    """The parts of the manifest that the artifact decides."""

    accelerator: str
    runtime: Json = field(default_factory=dict)
    batching: Json = field(default_factory=dict)
    llm: Json = field(default_factory=dict)
    # The patterns that choose its files.
    artifact: Json = field(default_factory=dict)
    cards: int = 1
    is_engine: bool = False
    # The names that a Triton repository gives its models, and the one whose folder has the handler.
    model_names: list[str] = field(default_factory=list)
    handlers_model: str | None = None
    # The packages to bundle with the artifact.
    requirements: Path | None = None
    # Why npuserve's own image will not do.
    needed_image: str | None = None
    has_sequences: bool = False
    remarks: list[str] = field(default_factory=list)

    def choose(self, candidates: list[str]) -> str:
        if others := candidates[1:]:
            self.remarks.append(f"In place of {candidates[0]} you could serve {', '.join(others)}.")
        return candidates[0]

    def set_parameter(self, key: str, value: str) -> None:
        self.runtime.setdefault("parameters", {})[key] = value
