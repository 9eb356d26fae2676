"""A model that can be asked, here or over the network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.signature import Signature


@dataclass(frozen=True)
class Facts:
    name: str
    # Where it runs, for the report.
    place: str
    signature: Signature
    policy: BatchingPolicy
    notes: Mapping[str, str] = field(default_factory=dict)


class Target(Protocol):
    @property
    def facts(self) -> Facts: ...

    async def infer(self, inputs: Arrays) -> Arrays:
        """Raises `Failure` when the model gives no answer."""
