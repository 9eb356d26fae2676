"""Makes one signature of the tensors that were declared and those that the model has."""

from dataclasses import replace

from npuserve_runtime.backends.base import Description, ModelTensor
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.models.declared import Declared
from npuserve_runtime.models.signature import Signature, TensorSpec


def resolve_signature(declared: Declared, model: Description) -> Signature:
    batched = _looks_batched(model) if declared.batched is None else declared.batched
    inputs = _labelled(declared.inputs, model.inputs)
    outputs = _labelled(declared.outputs, model.outputs)
    signature = Signature(
        inputs=inputs or tuple(_from_model(t, batched, True) for t in model.inputs),
        outputs=outputs or tuple(_from_model(t, batched, False) for t in model.outputs),
        batched=batched,
    )
    if not signature.inputs or not signature.outputs:
        raise Failure(
            Reason.INVALID_CONFIG,
            "the model does not describe its tensors. Declare them in spec.inputs and"
            " spec.outputs, in a config.pbtxt, or in a handler's inputs and outputs",
        )
    _cross_check(declared.inputs, model.inputs, "input", batched)
    _cross_check(declared.outputs, model.outputs, "output", batched)
    names = {tensor.name for tensor in signature.inputs}
    for tensor in model.inputs:
        if tensor.name not in names and not tensor.optional:
            raise Failure(
                Reason.INVALID_CONFIG, f"the model's input {tensor.name!r} is not declared"
            )
    return signature


def _labelled(
    declared: tuple[TensorSpec, ...], actual: tuple[ModelTensor, ...]
) -> tuple[TensorSpec, ...]:
    labels = {tensor.name: tensor.labels for tensor in actual}
    return tuple(replace(t, labels=t.labels or labels.get(t.name, ())) for t in declared)


def _looks_batched(model: Description) -> bool:
    shapes = [tensor.shape for tensor in model.inputs + model.outputs]
    leading = {shape[0] if shape else None for shape in shapes}
    if len(leading) != 1 or None in leading:
        return False
    # A fixed vector in and out is far more often one sample than a batch of scalars.
    return leading <= {-1, 1} or any(len(shape or ()) > 1 for shape in shapes)


def _from_model(tensor: ModelTensor, batched: bool, is_input: bool) -> TensorSpec:
    if batched and is_input and not tensor.shape:
        raise Failure(
            Reason.INVALID_CONFIG,
            f"batching is configured, but the model's input {tensor.name!r} has no batch dimension",
        )
    shape = tensor.shape or ()
    dims = shape[1:] if batched else shape
    return TensorSpec(
        tensor.name,
        tensor.datatype,
        dims,
        optional=tensor.optional,
        labels=tensor.labels,
        dims_enforced=is_input or tensor.declared,
    )


def _cross_check(
    declared: tuple[TensorSpec, ...], actual: tuple[ModelTensor, ...], role: str, batched: bool
) -> None:
    by_name = {tensor.name: tensor for tensor in actual}
    for tensor in declared if actual else ():
        own = by_name.get(tensor.name)
        if own is None:
            problem = f"is not in the model, whose {role}s are {', '.join(by_name)}"
        elif own.datatype != tensor.datatype:
            problem = f"is {tensor.datatype}, but {own.datatype} in the model"
        elif tensor.optional and not (own.optional or own.declared):
            problem = "is optional, but the model needs it"
        elif own.shape is not None and not _agrees(tensor.model_dims, own.shape[batched:]):
            rows = " after the batch dimension" if batched else ""
            problem = (
                f"has the shape {list(tensor.model_dims)}{rows},"
                f" but its whole shape in the model is {list(own.shape)}"
            )
        else:
            continue
        raise Failure(Reason.INVALID_CONFIG, f"the declared {role} {tensor.name!r} {problem}")


def _agrees(dims: tuple[int, ...], own: tuple[int, ...]) -> bool:
    return len(dims) == len(own) and all(
        a == b or -1 in (a, b) for a, b in zip(dims, own, strict=True)
    )
