"""Reads request bodies, within a limit for each and a limit for all that are held at once."""

import asyncio
import io
from functools import partial

from npuserve_runtime.batching.request import QUEUE_FULL
from npuserve_runtime.protocol.errors import CallerGone, TooLarge, Unavailable
from npuserve_runtime.protocol.grpc_framing import PREFIX
from npuserve_runtime.server.core.asgi import Receive
from npuserve_runtime.server.core.watchdog import Watchdog

# Of a request that is not for a model. It takes none of their room, since some need no API key.
SMALL_BODY_BYTES = 16 << 10
# Such a body arrives at once, unless its caller holds it back.
_MAX_SMALL_UPLOADS = 256


class BodyReader:
    def __init__(self, max_request_bytes: int, max_held_bytes: int, timeout: float) -> None:
        self.max_request_bytes = max_request_bytes
        self.max_held_bytes = max_held_bytes
        self._free_bytes = max_held_bytes
        self.uploads = Watchdog(timeout)
        self._small_uploads = Watchdog(timeout, _MAX_SMALL_UPLOADS)

    def set_limits(self, max_request_bytes: int, max_held_bytes: int) -> None:
        self._free_bytes += max_held_bytes - self.max_held_bytes
        self.max_request_bytes, self.max_held_bytes = max_request_bytes, max_held_bytes

    def check_size(self, size: int, small: bool = False) -> None:
        if small and size > SMALL_BODY_BYTES:
            raise TooLarge(SMALL_BODY_BYTES, "for a request that is not an inference")
        if size > self.max_request_bytes:
            raise TooLarge(self.max_request_bytes)

    def hold(self, size: int) -> None:
        if size > self._free_bytes:
            raise Unavailable(
                f"{QUEUE_FULL}: the bodies of the unanswered requests would exceed "
                f"{self.max_held_bytes} bytes"
            )
        self._free_bytes -= size

    def release(self, size: int) -> None:
        self._free_bytes += size

    async def read(self, receive: Receive, *, small: bool = False, grpc: bool = False) -> bytes:
        """Unless it is `small`, the body is held, and whoever is given it must `release` it.

        The prefix of a gRPC message announces its size, and does not count toward the limit.
        """
        # Not a list of chunks, which for a body sent in tiny packets is many times its size.
        body = io.BytesIO()
        size = held = 0
        uploads = self._small_uploads if small else self.uploads
        try:
            async with asyncio.timeout(None) as stall:
                uploads.watch(stall, lambda: size, partial(stall.reschedule, 0))
                while (event := await receive())["type"] == "http.request":
                    chunk = event.get("body", b"")
                    if grpc and not size and len(chunk) >= PREFIX.size:
                        self.check_size(PREFIX.unpack_from(chunk)[1], small)
                    size += len(chunk)
                    self.check_size(size - grpc * PREFIX.size, small)
                    if not small:
                        self.hold(len(chunk))
                        held = size
                    body.write(chunk)
                    if not event.get("more_body"):
                        return body.getvalue()
            raise CallerGone
        except BaseException as error:
            self.release(held)
            if isinstance(error, TimeoutError):
                raise uploads.upload_error() from None
            raise
        finally:
            uploads.forget(stall)
