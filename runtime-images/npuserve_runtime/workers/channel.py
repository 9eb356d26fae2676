"""Messages and shared memory between the server and a worker, whose Python and NumPy may differ.

NumPy's own pickles do not load across its major versions, so arrays travel as type, shape and
bytes, and the bytes of a large one stay in shared memory.
"""

from __future__ import annotations

import functools
import io
import math
import mmap
import os
import pickle
import socket
import struct
import tempfile
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from npuserve_runtime.backends.base import Array, InferenceError
from npuserve_runtime.backends.datatypes import DTYPES

# Address space only: a page costs memory from its first use. What does not fit goes by socket.
_ARENA_BYTES = 4 << 30
# A smaller tensor is cheaper to send by socket.
_SMALLEST_SHARED_BYTES = 64 << 10

# The newest that Python 3.8 reads.
_PICKLE_PROTOCOL = 5
# A message's length and kind.
_HEAD = struct.Struct("<QB")
_READ_BYTES = 96 << 10
_PLAIN_TYPES = frozenset({str, int, float, bool, bytes, tuple, list, dict, type(None)})


# What a worker sends during a call: its outcome, a line of its log, or a call back to the server.
# The server answers the last two.
OUTCOME, LOG, CALLBACK = range(3)


def portable(error: BaseException) -> BaseException:
    """The other side cannot import a subclass that the user's code defines."""
    ours = next(c for c in type(error).__mro__ if c.__module__.startswith("npuserve_runtime"))
    copy: BaseException = ours(str(error))
    if isinstance(copy, InferenceError) and isinstance(error, InferenceError):
        copy.cause = error.cause
    return copy


def create_memory() -> int:
    """A descriptor of memory with no name, so that no crash leaves it behind.

    Unlike a file in /dev/shm, it is not bound by that folder's 64 MiB in a pod.
    """
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("npuserve-tensors")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _ARENA_BYTES)
    return descriptor


class Arena:
    """Memory that two processes share, with one of them allocating arrays in it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._bytes = np.frombuffer(mmap.mmap(descriptor, _ARENA_BYTES), np.uint8)
        self._address: int = self._bytes.ctypes.data
        self._lock = threading.Lock()
        self._used = 0
        # Offsets by block size. The collector appends from any thread, so it must take no lock.
        self._free: dict[int, deque[int]] = defaultdict(deque)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Like `numpy.empty`. The block is reused once the array and its views are gone."""
        dtype = np.dtype(dtype)
        size = dtype.itemsize * int(math.prod(shape))
        if dtype.hasobject or size < _SMALLEST_SHARED_BYTES:
            return np.empty(shape, dtype)
        block_size = 1 << (size - 1).bit_length()
        with self._lock:
            free = self._free[block_size]
            if free:
                offset = free.pop()
            elif self._used + block_size <= _ARENA_BYTES:
                offset, self._used = self._used, self._used + block_size
            else:
                return np.empty(shape, dtype)
        # Through a memoryview, so that NumPy makes this array the base of every view of it.
        block = np.frombuffer(self._bytes.data[offset : offset + size], np.uint8)
        weakref.finalize(block, free.append, offset)
        return block.view(dtype).reshape(shape)

    def offset_of(self, array: Array) -> int | None:
        """None unless the array lies in this arena in one piece."""
        offset: int = array.__array_interface__["data"][0] - self._address
        return offset if 0 <= offset < _ARENA_BYTES and array.flags.c_contiguous else None

    def view(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.ndarray(shape, dtype, self._bytes, offset)


@functools.lru_cache(maxsize=None)
def server_arena() -> Arena:
    """Shared with every worker, so that a batch can be built before its instance is known."""
    return Arena(create_memory())


class Channel:
    """One end of a connection on which the two sides take turns to send."""

    def __init__(self, descriptor: int, own: Arena, theirs: Arena) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._received = bytearray()
        self._own = own
        self._theirs = theirs
        # The other side reads these until it sends its next message.
        self._in_use: list[Array] = []

    def encode(self, message: Any, kind: int = OUTCOME) -> bytes:
        buffer = io.BytesIO()
        pickler: Any = _Pickler(buffer, _PICKLE_PROTOCOL)
        pickler.describe_array = self._describe_array
        pickler.dump(message)
        return _HEAD.pack(buffer.tell(), kind) + buffer.getvalue()

    def send(self, encoded: bytes) -> None:
        self._socket.sendall(encoded)

    def take_shared(self) -> list[Array]:
        """The arrays of what was just sent, for a caller that keeps them past the next message."""
        shared, self._in_use = self._in_use, []
        return shared

    def set_timeout(self, seconds: float) -> None:
        """`receive` then raises `BlockingIOError` after so long a silence, and may be called again.

        The kernel keeps this time. Python's own time-out costs a second system call for each
        message, and after each one the thread has to take the GIL back from the event loop.
        """
        time_value = struct.pack("ll", int(seconds), int(seconds % 1 * 1e6))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, time_value)

    def receive(self) -> tuple[int, bytes]:
        received = self._received
        while (
            len(received) < _HEAD.size
            or len(received) < _HEAD.size + _HEAD.unpack_from(received)[0]
        ):
            if not (part := self._socket.recv(_READ_BYTES)):
                raise EOFError
            received += part
        self._received = bytearray()
        self._in_use.clear()
        return _HEAD.unpack_from(received)[1], bytes(memoryview(received)[_HEAD.size :])

    def decode(self, encoded: bytes, *, copy: bool) -> Any:
        """Without `copy`, a large array lasts only as long as the other side keeps it."""
        unpickler: Any = _Unpickler(_Frames(encoded))
        unpickler.rebuild_array = functools.partial(self._rebuild_array, copy)
        return unpickler.load()

    def close(self) -> None:
        self._socket.close()
        self._in_use.clear()

    def _describe_array(self, array: Array) -> tuple[Any, ...]:
        if array.dtype.hasobject:
            return "O", array.shape, array.ravel().tolist()
        dtype = "BF16" if array.dtype.kind == "V" and array.itemsize == 2 else array.dtype.str
        if array.nbytes >= _SMALLEST_SHARED_BYTES:
            if (offset := self._own.offset_of(array)) is None:
                original, array = array, self._own.empty(array.shape, array.dtype)
                array[...] = original
                offset = self._own.offset_of(array)
            if offset is not None:
                self._in_use.append(array)
                return dtype, array.shape, offset
        return dtype, array.shape, bytearray(array.tobytes())

    def _rebuild_array(self, copy: bool, name: str, shape: tuple[int, ...], content: Any) -> Array:
        dtype = DTYPES[name] if name == "BF16" else np.dtype(name)
        if isinstance(content, int):
            shared = self._theirs.view(content, shape, dtype)
            return shared.copy() if copy else shared
        if isinstance(content, list):
            items = np.empty(len(content), dtype=object)
            for index, item in enumerate(content):
                items[index] = item
            return items.reshape(shape)
        return np.ndarray(shape, dtype, content)


class _Frames(io.BytesIO):
    def read(self, size: int | None = -1, /) -> bytes:
        # In Python, so that other threads get their turns while a long list is unpickled.
        return super().read(size)


class _Pickler(pickle.Pickler):
    describe_array: Any

    def persistent_id(self, value: Any) -> Any:
        if type(value) in _PLAIN_TYPES or isinstance(value, type):
            return None
        # Also NumPy's scalars, and the tensors of frameworks that the other side lacks.
        if hasattr(type(value), "__array__"):
            return isinstance(value, np.generic), self.describe_array(np.asarray(value))
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict, (list(value.items()),)
        if isinstance(value, tuple):
            return tuple, (list(value),)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    rebuild_array: Any

    def persistent_load(self, description: Any) -> Any:
        is_scalar, fields = description
        array = self.rebuild_array(*fields)
        return array[()] if is_scalar else array
