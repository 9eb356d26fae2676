"""What the server and the wrapper's process tell each other."""

from __future__ import annotations

from dataclasses import dataclass, field

from npuserve_runtime.backends.base import Description, ModelTensor

# Indexed by aiges's type numbers.
KINDS = ("text", "audio", "image", "video")
# The status of a one-shot call's data, which aiges calls Once.
ONE_SHOT = 3
# The optional input that carries the wrapper's `params`, as a JSON object.
PARAMETERS_INPUT = "parameters"

# athenaServing's own error codes.
BAD_JSON = 10000
BAD_PAYLOAD = 10001
CALL_FAILED = 10002
NO_OUTPUT = 10003
UNDECODABLE_OUTPUT = 10004
UNDECLARED_OUTPUT = 10106


@dataclass(frozen=True)
class Parameter:
    key: str
    # string, integer, number or boolean.
    kind: str
    required: bool
    max_length: int | None
    choices: tuple[str, ...]


@dataclass(frozen=True)
class Service:
    """What a wrapper declares. `inputs` and `outputs` give the kind of each key."""

    service_id: str
    route: str
    inputs: dict[str, str]
    outputs: dict[str, str]
    parameters: tuple[Parameter, ...]

    def describe(self) -> Description:
        # A wrapper with several inputs may be content with some of them.
        several = len(self.inputs) > 1
        inputs = [ModelTensor(key, "BYTES", (-1, 1), optional=several) for key in self.inputs]
        inputs.append(ModelTensor(PARAMETERS_INPUT, "BYTES", (-1, 1), optional=True))
        outputs = [ModelTensor(key, "BYTES", (-1, 1)) for key in self.outputs]
        return Description(tuple(inputs), tuple(outputs))


@dataclass(frozen=True)
class Outcome:
    """Of one `wrapperOnceExec`. A `code` of 0 is success."""

    outputs: dict[str, bytes] = field(default_factory=dict)
    code: int = 0
    message: str = ""
    # Whether the wrapper gave up by itself, with an exception or an error code of its own.
    gave_up: bool = False
