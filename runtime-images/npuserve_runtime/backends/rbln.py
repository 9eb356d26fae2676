"""Rebellions cards, through `rebel`. One runtime holds every bucket and picks by the shape."""

from __future__ import annotations

import logging
from typing import Any

from npuserve_runtime.backends.base import (
    Arrays,
    Backend,
    BackendOptions,
    Cards,
    Description,
    Footprint,
    ModelTensor,
)
from npuserve_runtime.backends.datatypes import datatype_of, plain_buffer
from npuserve_runtime.backends.errors import import_sdk, loading
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.parameters import whole_number

_log = logging.getLogger(__name__)


class RblnBackend(Backend):
    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        rebel = _import_rebel()
        summary = _inspect(rebel, options.path)
        cards_per_copy, copies = _spread(summary, options)
        devices = _devices(rebel, options, options.instance % copies, cards_per_copy)
        self._cards = Cards(tuple(devices))
        declared, bucketed = options.declared, bool(options.declared.buckets)
        self._description = Description(
            inputs=_tensors(summary.get("inputs"), declared.inputs, "input", bucketed),
            outputs=_tensors(summary.get("outputs"), declared.outputs, "output", bucketed),
            copies=copies,
        )
        self._input_names = [t.name for t in self._description.inputs or declared.inputs]

        chips = ", ".join(str(rebel.get_npu_name(device)) for device in devices)
        with loading(f"{options.file.name} does not load on {chips}; check accelerator.product"):
            self._runtime = rebel.Runtime(
                options.path, device=devices if len(devices) > 1 else devices[0], tensor_type="np"
            )

    @classmethod
    def footprint(cls, options: BackendOptions) -> Footprint | None:
        summary = _inspect(_import_rebel(), options.path)
        sizes = summary.get("alloc_per_node")
        if not (sizes and all(type(size) is int for size in sizes)):
            return None
        return Footprint(sum(sizes), _spread(summary, options)[1])

    def describe(self) -> Description:
        return self._description

    def cards(self) -> Cards:
        return self._cards

    def run(self, inputs: Arrays) -> Any:
        result = self._runtime.run(*(plain_buffer(inputs[name]) for name in self._input_names))
        arrays = tuple(result) if isinstance(result, (list, tuple)) else (result,)
        names = [tensor.name for tensor in self._description.outputs]
        return dict(zip(names, arrays)) if len(names) == len(arrays) else arrays

    def close(self) -> None:
        self._runtime = None  # The SDK has no call for it.


def _import_rebel() -> Any:
    return import_sdk("rebel", "The Rebellions SDK, rebel-compiler", "rbln")


def _spread(summary: dict[str, Any], options: BackendOptions) -> tuple[int, int]:
    """How many cards one copy takes, and how many copies the pod's cards hold."""
    compiled_for = len(summary.get("alloc_per_node") or ()) or options.device_count or 1
    cards_per_copy = whole_number(options.parameters, "cards_per_copy", compiled_for)
    return cards_per_copy, max(1, options.device_count // cards_per_copy)


def _devices(rebel: Any, options: BackendOptions, copy: int, cards_per_copy: int) -> list[int]:
    """An index counts the cards in the container, whatever their names under /dev."""
    first = copy * cards_per_copy
    visible = rebel.device_count()
    if visible < first + cards_per_copy:
        raise Failure(
            Reason.DEVICE_MISSING,
            f"{options.file.name} needs {first + cards_per_copy} Rebellions NPU(s), but rebel finds"
            f" {visible}. Check accelerator.type and accelerator.count, and that the node has the"
            " vendor's driver and container toolkit",
        )
    return list(range(first, first + cards_per_copy))


def _inspect(rebel: Any, path: str) -> dict[str, Any]:
    """Older SDKs lack `inspect`, and the declared tensors then have to do."""
    try:
        return dict(rebel.RBLNCompiledModel.inspect(path))
    except Exception as error:
        _log.info("%s cannot be inspected: %s", path, error)
        return {}


def _tensors(
    entries: Any, declared: tuple[ModelTensor, ...], role: str, bucketed: bool
) -> tuple[ModelTensor, ...]:
    """The vendor does not document these entries, so any that look different count as absent.

    Nor does it say which bucket they show. Warm-up verifies each declared one instead.
    """
    try:
        found = tuple(
            ModelTensor(
                entry.get("name") or f"{role}{index}",
                datatype_of(entry["dtype"]),
                (-1 if bucketed else int(entry["shape"][0]), *map(int, entry["shape"][1:])),
            )
            for index, entry in enumerate(entries)
        )
    except (AttributeError, LookupError, TypeError, ValueError):
        return ()
    names = {tensor.name for tensor in found}
    # The runtime goes by position, so a user may give the tensors names of their own.
    renamed = any(tensor.name not in names for tensor in declared)
    return () if renamed or len(names) < len(found) else found
