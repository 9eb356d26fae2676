"""The body of a urllib3 response, which is what S3, the Hub and HTTPS all come down to."""

from collections.abc import Iterator
from contextlib import contextmanager

import urllib3

from npuserve_runtime.artifacts.errors import SourceChanged, Transient, root_cause
from npuserve_runtime.artifacts.sources.base import Read, RemoteFile

_SKIP_BYTES = 1 << 20


@contextmanager
def body_from(response: urllib3.BaseHTTPResponse, file: RemoteFile, start: int) -> Iterator[Read]:
    def read(size: int) -> bytes:
        try:
            # The stored bytes count, whatever Content-Encoding they were uploaded with.
            return response.read(size, decode_content=False)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Transient(f"the transfer of {file.path} broke: {root_cause(error)}") from error

    try:
        if response.status == 206:
            if not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                raise Transient(f"the server sent the wrong range of {file.path}")
        else:
            _skip(read, start, file)
        yield read
    finally:
        discard(response)


def discard(response: urllib3.BaseHTTPResponse) -> None:
    """A connection that was read to its end is back in the pool by now, and stays open."""
    response.close()
    response.release_conn()


def _skip(read: Read, size: int, file: RemoteFile) -> None:
    """For a server that ignores Range."""
    while size:
        if not (skipped := len(read(min(size, _SKIP_BYTES)))):
            raise SourceChanged(file.path)
        size -= skipped
