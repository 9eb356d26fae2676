"""GetObject with botocore's signer and connection pool, but without its client.

The client spends more CPU on a call than a small file's whole transfer takes.
"""

from typing import Any
from urllib.parse import quote

import urllib3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from npuserve_runtime.artifacts.retry import stall_timeout
from npuserve_runtime.artifacts.sources.base import CONCURRENCY
from npuserve_runtime.artifacts.sources.s3_client import Bucket
from npuserve_runtime.artifacts.sources.streams import discard


class DirectReader:
    """Copies the address and region of the client's last listing, so redirects are settled."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._url: str | None = None
        self._region = bucket.client.meta.region_name
        self._http: URLLib3Session | None = None
        bucket.client.meta.events.register("request-created.s3.ListObjectsV2", self._learn)

    def _learn(self, request: AWSRequest, **_: Any) -> None:
        self._url = str(request.url).partition("?")[0].rstrip("/")
        self._region = request.context.get("signing", {}).get("region") or self._region
        self._http = self._http or URLLib3Session(
            verify=self._bucket.ca_bundle or True,  # type: ignore[arg-type]
            proxies=get_environ_proxies(self._url),
            timeout=stall_timeout(),  # type: ignore[arg-type]
            max_pool_connections=CONCURRENCY,
        )

    def get(self, key: str, headers: dict[str, str]) -> urllib3.BaseHTTPResponse | None:
        """None leaves the request to the client, which knows every special case and error."""
        if not (self._url and self._http):
            return None
        request = AWSRequest("GET", f"{self._url}/{quote(key)}", headers, stream_output=True)
        if credentials := self._bucket.credentials:
            S3SigV4Auth(credentials.get_frozen_credentials(), "s3", self._region).add_auth(request)
        response: urllib3.BaseHTTPResponse = self._http.send(request.prepare()).raw
        if response.status in (200, 206):
            return response
        discard(response)
        if response.status < 500:
            self._url = None
        return None
