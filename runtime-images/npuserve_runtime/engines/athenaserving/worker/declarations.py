"""Reads what a wrapper declares. aiges's own `__mappings__` would miss inherited fields."""

from __future__ import annotations

from typing import Any

from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.athenaserving.worker.contract import (
    KINDS,
    PARAMETERS_INPUT,
    Parameter,
    Service,
)


def read_service(wrapper: Any, sdk: Any) -> Service:
    for name in "serviceId", "version", "requestCls", "responseCls":
        if getattr(wrapper, name, None) is None:
            raise Failure(Reason.HANDLER_FAILED, f"the Wrapper class in wrapper.py sets no {name}")
    inputs = _kinds(wrapper.requestCls, "requestCls", sdk)
    if PARAMETERS_INPUT in inputs:
        raise Failure(
            Reason.HANDLER_FAILED,
            f"requestCls has a body field with the key {PARAMETERS_INPUT!r}, which is the input"
            " that carries params. Give the field another key",
        )
    default_route = f"/{wrapper.version}/private/{wrapper.serviceId}"
    return Service(
        service_id=str(wrapper.serviceId),
        route="/" + str(getattr(wrapper, "route", None) or default_route).lstrip("/"),
        inputs=inputs,
        outputs=_kinds(wrapper.responseCls, "responseCls", sdk),
        parameters=tuple(map(_parameter, _fields(wrapper.requestCls, sdk.ParamField))),
    )


def _fields(holder: Any, base: type) -> list[Any]:
    values: dict[str, Any] = {}
    for owner in (*reversed(type(holder).__mro__), holder):
        values.update(getattr(owner, "__dict__", {}))
    return [value for value in values.values() if isinstance(value, base)]


def _kinds(holder: Any, name: str, sdk: Any) -> dict[str, str]:
    kinds = {str(each.key): KINDS[each.data_type] for each in _fields(holder, sdk.PayloadField)}
    if not kinds:
        raise Failure(Reason.HANDLER_FAILED, f"{name} in wrapper.py declares no body field")
    return kinds


def _parameter(field: Any) -> Parameter:
    return Parameter(
        key=str(field.key),
        kind=str(field.data_type),
        required=bool(field.required),
        max_length=getattr(field, "max_length", None),
        choices=tuple(map(str, getattr(field, "enums", ()))),
    )
