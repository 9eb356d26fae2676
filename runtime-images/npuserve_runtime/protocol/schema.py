"""Checks a request against a model's signature, whichever protocol carried it."""

from collections.abc import Iterable
from dataclasses import dataclass

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.models.policy import row_count_refusal
from npuserve_runtime.models.signature import Signature, TensorSpec, shape_fits
from npuserve_runtime.protocol.errors import InvalidRequest, quote

_MAX_SHOWN_RANK = 16
_LARGE_REPLY_ELEMENTS = 1 << 18
# A class or a text takes as long as so many numbers, and so many bytes of text as one number.
_OBJECT_COST = 16


@dataclass(frozen=True, slots=True)
class RequestedOutput:
    spec: TensorSpec
    binary: bool = False
    # How many of the best classes to give in place of the values. 0: the values.
    classes: int = 0


@dataclass(slots=True)
class InferRequest:
    inputs: Arrays
    outputs: tuple[RequestedOutput, ...]
    id: str = ""
    # In seconds.
    timeout: float | None = None


class Schema:
    def __init__(self, name: str, version: str, signature: Signature, max_rows: int) -> None:
        self.name = name
        self.version = version
        self.signature = signature
        self._max_rows = max_rows
        self._inputs = {spec.name: spec for spec in signature.inputs}
        self._outputs = {spec.name: spec for spec in signature.outputs}
        self._required = {spec.name for spec in signature.inputs if not spec.optional}
        # Most requests have the shapes of the one before them.
        self._last_accepted: dict[str, tuple[tuple[int, ...], TensorSpec]] = {}
        # By whether they are requested as binary data.
        self.all_outputs = {
            binary: tuple(RequestedOutput(spec, binary) for spec in signature.outputs)
            for binary in (False, True)
        }

    def check_input(
        self, name: str, datatype: object, shape: tuple[int, ...], earlier: Arrays
    ) -> TensorSpec:
        usual = self._last_accepted.get(name)
        if not usual or usual[0] != shape or usual[1].datatype != datatype:
            usual = self._last_accepted[name] = shape, self._check_alone(name, datatype, shape)
        if earlier:
            self._check_agreement(name, shape, earlier)
        return usual[1]

    def input(self, name: str) -> TensorSpec:
        spec = self._inputs.get(name)
        if spec is None:
            raise InvalidRequest(
                f"unexpected inference input {quote(name)} for model '{self.name}'; "
                f"its inputs are {', '.join(self._inputs)}"
            )
        return spec

    def _check_alone(self, name: str, datatype: object, shape: tuple[int, ...]) -> TensorSpec:
        spec = self.input(name)
        if datatype != spec.datatype:
            raise InvalidRequest(
                f"input '{name}' has datatype {quote(datatype)}, "
                f"but model '{self.name}' expects {spec.datatype}"
            )
        batched = self.signature.batched
        dims = shape[1:] if batched else shape
        if (batched and not shape) or not shape_fits(dims, spec.dims) or (dims and min(dims) < 0):
            raise InvalidRequest(
                f"unexpected shape for input '{name}' of model '{self.name}': expected "
                f"{list(self.signature.shape(spec))}, got {list(shape[:_MAX_SHOWN_RANK])}"
            )
        if batched and not 0 < shape[0] <= self._max_rows:
            refusal = row_count_refusal(shape[0], self._max_rows)
            raise InvalidRequest(f"input '{name}' has {shape[0]} rows, but {refusal}")
        return spec

    def _check_agreement(self, name: str, shape: tuple[int, ...], earlier: Arrays) -> None:
        if name in earlier:
            raise InvalidRequest(f"input '{name}' is given twice")
        first_name, first = next(iter(earlier.items()))
        if self.signature.batched and len(first) != shape[0]:
            raise InvalidRequest(
                f"input '{name}' has {shape[0]} rows, but input '{first_name}' has {len(first)}"
            )

    def check_complete(self, inputs: Arrays) -> None:
        if inputs and (len(inputs) == len(self._inputs) or self._required <= inputs.keys()):
            return
        missing = sorted(self._required - inputs.keys()) or list(self._inputs)
        if missing:
            names = ", ".join(f"'{name}'" for name in missing)
            raise InvalidRequest(f"missing input {names} for model '{self.name}'")

    def check_output(self, name: str, binary: bool, classes: object) -> RequestedOutput:
        spec = self._outputs.get(name)
        if spec is None:
            raise InvalidRequest(
                f"unexpected inference output {quote(name)} for model '{self.name}'; "
                f"its outputs are {', '.join(self._outputs)}"
            )
        if type(classes) is not int or classes < 0:
            raise InvalidRequest(
                f"output '{name}': classification must be a count, not {quote(classes)}"
            )
        if classes and spec.datatype in ("BOOL", "BYTES"):
            raise InvalidRequest(f"output '{name}' is {spec.datatype}, which has no classes")
        return RequestedOutput(spec, binary, classes)


def without_repeats(outputs: Iterable[RequestedOutput]) -> tuple[RequestedOutput, ...]:
    """Refuses a repeat, with which a small request could ask for a reply of any size."""
    seen = {}
    for output in outputs:
        if output.spec.name in seen:
            raise InvalidRequest(f"output '{output.spec.name}' is asked for twice")
        seen[output.spec.name] = output
    return tuple(seen.values())


def is_large_reply(request: InferRequest, outputs: Arrays) -> bool:
    """Whether encoding could take too long for the event loop."""
    cost = 0
    for requested in request.outputs:
        array = outputs[requested.spec.name]
        if requested.classes:
            cost += array.size * _OBJECT_COST
        elif requested.spec.datatype != "BYTES":
            cost += array.size
        elif (cost := cost + array.size * _OBJECT_COST) <= _LARGE_REPLY_ELEMENTS:
            cost += sum(map(len, array.flat)) // _OBJECT_COST
    return cost > _LARGE_REPLY_ELEMENTS


def timeout_in_seconds(microseconds: object) -> float | None:
    if type(microseconds) is not int or not 0 <= microseconds < 1 << 64:
        raise InvalidRequest(
            f"the parameter timeout must be a whole number of microseconds, "
            f"not {quote(microseconds)}"
        )
    return microseconds / 1e6 or None


def shared_memory_error(name: str) -> InvalidRequest:
    return InvalidRequest(f"tensor {quote(name)} is in shared memory, which is not supported")
