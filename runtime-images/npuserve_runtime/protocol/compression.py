"""gzip and deflate, as both HTTP and gRPC name them."""

import re
import zlib
from functools import lru_cache

from npuserve_runtime.protocol.errors import InvalidRequest, TooLarge, Unsupported, quote

_WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_ACCEPTED = re.compile(rb"\s*([a-z*]+)\s*(?:;\s*q=([01](?:\.[0-9]*)?)\s*)?")
_LONGEST_HEADER = 256
# A reply is compressed if it has this size, and eight samples of it shrink by this ratio.
_SMALLEST_COMPRESSED, _SAMPLE_BYTES, _LEAST_RATIO = 64 << 10, 512, 4


def decompress(data: bytes, encoding: bytes, limit: int) -> bytes:
    """Stops at `limit`, however far the data would expand."""
    name = encoding.decode("latin-1")
    if encoding not in _WINDOW_BITS:
        raise Unsupported(f"the encoding {quote(name)} is not supported; use gzip or deflate")
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        plain = inflater.decompress(data, limit + 1)
    except zlib.error as error:
        raise InvalidRequest(f"the request is not valid {name}: {error}") from None
    if len(plain) > limit:
        raise TooLarge(limit)
    if not inflater.eof or inflater.unused_data:
        raise InvalidRequest(f"the request is not one whole {name} stream")
    return plain


def compress(data: bytes, encoding: bytes) -> bytes:
    # Tensors gain little from the higher levels.
    return zlib.compress(data, level=1, wbits=_WINDOW_BITS[encoding])


def reply_encoding(accept_encoding: bytes, body: bytes) -> bytes | None:
    """None unless compressing pays. Most clients accept gzip without having been told to."""
    weights = _weights(accept_encoding)
    best = max(weights.keys() & _WINDOW_BITS, key=lambda name: (weights[name], name), default=None)
    if best and weights[best] and (forbids_identity(accept_encoding) or _shrinks_well(body)):
        return best
    return None


@lru_cache(maxsize=32)
def forbids_identity(accept_encoding: bytes) -> bool:
    weights = _weights(accept_encoding)
    return weights.get(b"identity", weights.get(b"*")) == 0


def _weights(accept_encoding: bytes) -> dict[bytes, float]:
    matches = map(_ACCEPTED.fullmatch, accept_encoding[:_LONGEST_HEADER].lower().split(b","))
    return {match[1]: float(match[2] or 1) for match in matches if match}


def _shrinks_well(body: bytes) -> bool:
    """True of masks and sparse outputs, which zlib is also quickest on. Not of floats."""
    if len(body) < _SMALLEST_COMPRESSED:
        return False
    starts = range(len(body) // 16, len(body), len(body) // 8)
    sample = b"".join([body[start : start + _SAMPLE_BYTES] for start in starts])
    return len(zlib.compress(sample, level=1)) * _LEAST_RATIO <= len(sample)
