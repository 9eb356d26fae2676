"""https://HOST/FILE: one file or archive. The Hub's files are read with the same client."""

import os
import ssl
import urllib.request
from collections.abc import Mapping
from contextlib import AbstractContextManager
from urllib.parse import unquote, urljoin, urlsplit

import urllib3

from npuserve_runtime.artifacts.errors import (
    AccessDenied,
    ArtifactNotFound,
    SourceChanged,
    SourceRefused,
    Transient,
    root_cause,
    stall_timeout,
    with_retries,
)
from npuserve_runtime.artifacts.sources.base import (
    CONCURRENCY,
    Listing,
    Read,
    RemoteFile,
    Source,
    range_header,
)
from npuserve_runtime.artifacts.sources.streams import body_from, discard
from npuserve_runtime.contract.artifact_request import Request
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason

_MAX_REDIRECTS = 10
_CREDENTIAL = "HTTP_AUTHORIZATION"


def tls_context(ca_bundle: str | None) -> ssl.SSLContext:
    """The bundle adds to the system's CAs, as a private server may redirect to a public one."""
    context = ssl.create_default_context()
    if ca_bundle:
        context.load_verify_locations(ca_bundle)
    return context


def untrusted(host: str, error: BaseException) -> Failure:
    return Failure(
        Reason.UNTRUSTED_CERTIFICATE,
        f"the certificate of {host} is not trusted ({root_cause(error)}); give its CA in "
        "artifact.caBundleRef, or in SSL_CERT_FILE on the command line",
    )


def refusal(status: int, credential: str) -> Failure:
    if status in (401, 403):
        state = "check" if os.environ.get(credential) else "set"
        return AccessDenied(
            f"access denied (HTTP {status}); check the URI, and {state} {credential}, for a "
            "model in the Secret that artifact.secretRef names"
        )
    if status in (404, 410):
        return ArtifactNotFound(f"not found (HTTP {status}); check the URI")
    if status >= 500 or status in (408, 429):
        return Transient(f"the server is failing (HTTP {status})")
    return SourceRefused(f"the server answered HTTP {status}")


class WebClient:
    def __init__(self, ca_bundle: str | None, headers: Mapping[str, str], credential: str) -> None:
        """`credential` is the variable that a message about denied access points to."""
        self._headers = {**headers, "Accept-Encoding": "identity"}
        self._credential = credential
        context = tls_context(ca_bundle)
        self._direct = urllib3.PoolManager(maxsize=CONCURRENCY, ssl_context=context)
        self._proxied = None
        if proxy := urllib.request.getproxies().get("https"):
            proxy = proxy if "://" in proxy else f"http://{proxy}"
            login = urllib3.util.parse_url(proxy).auth
            self._proxied = urllib3.ProxyManager(
                proxy,
                proxy_headers=urllib3.make_headers(proxy_basic_auth=login and unquote(login)),
                maxsize=CONCURRENCY,
                ssl_context=context,
            )

    def get(self, url: str, byte_range: str | None) -> urllib3.BaseHTTPResponse:
        """Returns a 200, a 206 or, for a range of an empty file, a 416."""
        headers = self._headers | ({"Range": byte_range} if byte_range else {})
        for _ in range(_MAX_REDIRECTS):
            response = self._send(url, headers)
            if response.status in (200, 206) or (response.status, byte_range) == (416, "bytes=0-0"):
                return response
            discard(response)
            if not (location := response.get_redirect_location()):
                raise refusal(response.status, self._credential)
            before, url = urlsplit(url), urljoin(url, location)
            after = urlsplit(url)
            if before.scheme == "https" and after.scheme != "https":
                raise SourceRefused("the server redirects to a URL without TLS")
            if after.netloc != before.netloc:
                headers = {k: v for k, v in headers.items() if k.lower() != "authorization"}
        raise SourceRefused("the server redirects without end")

    def _send(self, url: str, headers: Mapping[str, str]) -> urllib3.BaseHTTPResponse:
        host = urlsplit(url).netloc
        use_proxy = self._proxied and not urllib.request.proxy_bypass(host)
        pool = self._proxied if self._proxied and use_proxy else self._direct
        try:
            return pool.request(
                "GET",
                url,
                headers=headers,
                timeout=stall_timeout(),
                retries=False,
                redirect=False,
                preload_content=False,
            )
        except urllib3.exceptions.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise untrusted(host, error) from error
            raise Transient(f"cannot reach {host}: {root_cause(error)}") from error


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
