"""A large ModelInferRequest, of which the tensors' contents stay in their wire format.

Parsed whole, a message takes up to 50 times its bytes, in one call that stops every other thread.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from npuserve_runtime.protocol.errors import InvalidRequest
from npuserve_runtime.protocol.tensors import MAX_OBJECTS, Buffer

# The limit of all that is not a tensor's contents.
SMALL_BYTES = 1 << 20
# A multiple of the size of either float.
_SLICE_BYTES = 1 << 16
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_MAX_VARINT_BYTES = 10


def _delimited_tag(message_type: Any, field: str) -> int:
    number: int = message_type.DESCRIPTOR.fields_by_name[field].number
    return number << 3 | _DELIMITED


_Request, _Contents = service_pb2.ModelInferRequest, service_pb2.InferTensorContents
_INPUTS = _delimited_tag(_Request, "inputs")
_RAW_CONTENTS = _delimited_tag(_Request, "raw_input_contents")
_CONTENTS = _delimited_tag(_Request.InferInputTensor, "contents")
_BYTES_CONTENTS = _delimited_tag(_Contents, "bytes_contents")
_FLOAT_CONTENTS = {_delimited_tag(_Contents, f"fp{bits}_contents") for bits in (32, 64)}
RAW_OUTPUT_CONTENTS = _delimited_tag(service_pb2.ModelInferResponse, "raw_output_contents")
RESPONSE_ID = _delimited_tag(service_pb2.ModelInferResponse, "id")
STREAMED_RESPONSE = _delimited_tag(service_pb2.ModelStreamInferResponse, "infer_response")


class MessageTooLarge(InvalidRequest):
    def __init__(self) -> None:
        super().__init__(
            f"besides its tensors' contents, the message is over the limit of {SMALL_BYTES} bytes"
        )


class LargeRequest:
    """Reads as a ModelInferRequest whose inputs have no `contents`."""

    def __init__(self, data: Buffer) -> None:
        self.raw_input_contents: list[memoryview] = []
        # For each input, in as many parts as it came in.
        self.contents: list[list[memoryview]] = []
        self._rest_bytes = 0
        rest = bytearray()
        for tag, value, whole in _fields(memoryview(data)):
            self._count(len(whole) - (len(value) if tag in (_INPUTS, _RAW_CONTENTS) else 0))
            if tag == _RAW_CONTENTS:
                self.raw_input_contents.append(value)
            elif tag == _INPUTS:
                tensor = self._without_contents(value)
                rest += field_head(tag, len(tensor)) + tensor
            else:
                rest += whole
        self._rest = _Request.FromString(bytes(rest))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rest, name)

    def _without_contents(self, tensor: memoryview) -> bytearray:
        rest, contents = bytearray(), []
        for tag, value, whole in _fields(tensor):
            self._count(len(whole) - (len(value) if tag == _CONTENTS else 0))
            if tag != _CONTENTS:
                rest += whole
            elif value:
                contents.append(value)
        self.contents.append(contents)
        return rest

    def _count(self, size: int) -> None:
        self._rest_bytes += size
        if self._rest_bytes > SMALL_BYTES:
            raise MessageTooLarge


def sliced_contents(parts: list[memoryview]) -> Iterator[Any]:
    """InferTensorContents messages of bounded size, which together hold the elements."""
    batch = bytearray()
    fields = (field for part in parts for field in _fields(part))
    for count, (tag, value, whole) in enumerate(fields):
        if count == MAX_OBJECTS:
            raise InvalidRequest(
                f"an input has more than the limit of {MAX_OBJECTS} elements that are not packed"
            )
        packed = tag & 7 == _DELIMITED and tag != _BYTES_CONTENTS
        for piece in _packed_slices(tag, value) if packed and value else (whole,):
            batch += piece
            if len(batch) >= _SLICE_BYTES:
                yield _Contents.FromString(memoryview(batch))
                batch = bytearray()
    yield _Contents.FromString(memoryview(batch))


@lru_cache(maxsize=256)
def field_head(tag: int, length: int) -> bytes:
    """What comes before the bytes of a length-delimited field."""
    head = bytearray()
    for number in (tag, length):
        while number > 0x7F:
            head.append(number & 0x7F | 0x80)
            number >>= 7
        head.append(number)
    return bytes(head)


def _packed_slices(tag: int, values: memoryview) -> Iterator[bytes]:
    while values:
        end = min(_SLICE_BYTES, len(values))
        if tag not in _FLOAT_CONTENTS:
            _, end = _varint(values, end - 1)
        yield field_head(tag, end) + values[:end]
        values = values[end:]


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each one's tag, its value's bytes, and all of its bytes."""
    end = 0
    while end < len(data):
        first = end
        tag, start = _varint(data, first)
        kind = tag & 7
        if kind == _DELIMITED:
            length, start = _varint(data, start)
            end = start + length
        elif kind == _VARINT:
            _, end = _varint(data, start)
        elif kind in (_FIXED32, _FIXED64):
            end = start + (4 if kind == _FIXED32 else 8)
        else:
            raise DecodeError
        if end > len(data):
            raise DecodeError
        yield tag, data[start:end], data[first:end]


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    number = 0
    for index, byte in enumerate(data[start : start + _MAX_VARINT_BYTES]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise DecodeError
