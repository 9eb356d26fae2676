"""https://HOST/FILE: one file or archive."""

import os
from contextlib import AbstractContextManager

import urllib3

from npuserve_runtime.artifacts.errors import SourceChanged
from npuserve_runtime.artifacts.retry import with_retries
from npuserve_runtime.artifacts.sources.base import Listing, Read, RemoteFile, Source, range_header
from npuserve_runtime.artifacts.sources.streams import body_from, discard
from npuserve_runtime.artifacts.sources.web import WebClient
from npuserve_runtime.contract.artifact_request import Request
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason

_CREDENTIAL = "HTTP_AUTHORIZATION"


class HttpsSource(Source):
    def __init__(self, request: Request) -> None:
        self._uri = request.uri
        authorization = os.environ.get(_CREDENTIAL, "").strip()
        headers = {"Authorization": authorization} if authorization else {}
        self._web = WebClient(request.ca_bundle, headers, _CREDENTIAL)

    def current(self) -> Listing:
        # Not a HEAD: a presigned URL is signed for one method.
        url = self._uri.url if "?" in self._uri.url else self._uri.url.rstrip("/")
        response = with_retries(lambda: self._web.get(url, "bytes=0-0"))
        discard(response)
        has_ranges = response.status != 200
        if has_ranges:
            size = response.headers.get("Content-Range", "/0").rpartition("/")[2]
        else:
            size = response.headers.get("Content-Length", "")
        is_page = response.headers.get("Content-Type", "").startswith("text/html")
        if is_page and response.status != 416 and not self._uri.name.endswith((".html", ".htm")):
            raise Failure(
                Reason.INVALID_ARTIFACT,
                "this is a web page, such as a login or a folder's index; give the file's own URL",
            )
        known_size = int(size) if size.isdecimal() else None
        file = RemoteFile(self._uri.name, known_size, _tag(response), url, has_ranges=has_ranges)
        return Listing((file,), is_folder=False)

    def open(self, file: RemoteFile, start: int, end: int | None) -> AbstractContextManager[Read]:
        response = self._web.get(file.address, range_header(file, start, end))
        if _tag(response) != file.tag:
            discard(response)
            raise SourceChanged(file.path)
        return body_from(response, file, start)


def _tag(response: urllib3.BaseHTTPResponse) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified") or ""


connect = HttpsSource
