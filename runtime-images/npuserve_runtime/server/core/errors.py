"""Turns any exception from a request into the error that its caller gets."""

import logging

from npuserve_runtime.backends.base import InferenceError
from npuserve_runtime.batching.request import QueueFull, QueueTimeout
from npuserve_runtime.protocol.errors import InvalidRequest, ProtocolError, Unavailable
from npuserve_runtime.sdk.handler import BadRequest

_log = logging.getLogger(__name__)


def as_protocol_error(error: Exception) -> ProtocolError:
    """What the caller is told. Anything unforeseen goes to the log instead."""
    refusal = _translate(error)
    # Its frames refer back to it, and would hold the request's body until the collector runs.
    error.__traceback__ = error.__context__ = None
    return refusal


def _translate(error: Exception) -> ProtocolError:
    if isinstance(error, ProtocolError):
        return error
    if isinstance(error, BadRequest):
        return InvalidRequest(str(error))
    if isinstance(error, QueueFull | QueueTimeout):
        return Unavailable(str(error))
    if isinstance(error, InferenceError):
        return ProtocolError(str(error))
    _log.error("a request failed", exc_info=error)
    return ProtocolError(f"internal error ({type(error).__name__}); see the server's log")
