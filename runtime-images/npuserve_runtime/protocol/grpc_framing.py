"""gRPC's messages and statuses on an HTTP/2 stream."""

import re
import struct
from urllib.parse import quote as percent_encode

from npuserve_runtime.contract import refusals
from npuserve_runtime.protocol.errors import InvalidRequest, ProtocolError, TooLarge, quote

# Whether the message is compressed, and its length.
PREFIX = struct.Struct(">?I")
# Clients drop a status that exceeds their limit on metadata, 8 KiB by default.
_MAX_STATUS_BYTES = 2000
OK_TRAILERS = [(b"grpc-status", b"0")]
_TIMEOUT = re.compile(rb"([0-9]{1,9})([HMSmun])")
_UNIT_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}


def frame(message: bytes) -> bytes:
    return PREFIX.pack(False, len(message)) + message


def unframe(body: bytes) -> tuple[bool, bytes]:
    """The one message of a unary call, and whether it is compressed."""
    if len(body) >= PREFIX.size:
        compressed, length = PREFIX.unpack_from(body)
        if len(body) == PREFIX.size + length:
            return compressed, body[PREFIX.size :]
    raise InvalidRequest("the call must hold exactly one whole message")


def parse_timeout(text: bytes | None) -> float | None:
    """The seconds that the caller will wait, from `grpc-timeout`."""
    if text is None:
        return None
    if not (match := _TIMEOUT.fullmatch(text)):
        raise InvalidRequest(f"grpc-timeout is {quote(text.decode('latin-1'))}, not a time")
    return int(match[1]) * _UNIT_SECONDS[match[2]]


def status_trailers(error: ProtocolError) -> list[tuple[bytes, bytes]]:
    text = str(error).encode(errors="replace")[:_MAX_STATUS_BYTES].decode(errors="ignore")
    return [
        (b"grpc-status", b"%d" % error.grpc_status),
        (b"grpc-message", percent_encode(text, safe="").encode()),
        *([refusals.RAW_MARK] if error.may_have_run else []),
    ]


class MessageReader:
    """Finds the messages in a stream's data, however that is cut up."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.unread = bytearray()

    def next_message(self) -> tuple[bool, bytes] | None:
        if len(self.unread) < PREFIX.size:
            return None
        compressed, length = PREFIX.unpack_from(self.unread)
        if length > self._limit:
            raise TooLarge(self._limit)
        end = PREFIX.size + length
        if len(self.unread) < end:
            return None
        message = bytes(memoryview(self.unread)[PREFIX.size : end])
        del self.unread[:end]
        return compressed, message
