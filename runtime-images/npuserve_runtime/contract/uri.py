"""Artifact URIs, split into what a source needs."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote, urlsplit

from npuserve_runtime.contract.failure import Failure, Reason

SCHEMES = ("s3", "pvc", "hf", "https")
S3_CONSOLE = r"^https://([^/]*[.])?console[.]aws[.]amazon[.]com/"


@dataclass(frozen=True)
class Uri:
    scheme: str
    # The bucket, the claim, the Hub owner or the server.
    host: str
    # What follows the host's slash, as written: in an S3 key, `%`, `?` and `#` are plain text.
    rest: str

    @property
    def path(self) -> str:
        return self.rest.rstrip("/")

    @property
    def prefix(self) -> str:
        """What its files' paths start with, if the URI turns out to name a folder."""
        return f"{self.path}/" if self.path else ""

    @property
    def name(self) -> str:
        """The file's name, if the URI turns out to name one file."""
        if self.scheme == "https":
            return unquote(urlsplit(self.url).path.rstrip("/").rpartition("/")[2])
        return self.path.rpartition("/")[2]

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.host}/{self.rest}"

    def __str__(self) -> str:
        """Fit for messages: a URL's query may be a signature."""
        return self.url.partition("?")[0] if self.scheme == "https" else self.url


def parse_uri(text: str) -> Uri:
    scheme, separator, remainder = text.partition("://")
    host, _, rest = remainder.partition("/")
    uri = Uri(scheme.lower(), host, rest)
    if "@" in host:
        raise Failure(
            Reason.INVALID_URI, "the URI holds a user name or password; put it in a Secret"
        )
    if not separator or uri.scheme not in SCHEMES or not host:
        raise Failure(
            Reason.INVALID_URI,
            f"{text.partition('?')[0]} is not an artifact URI; write s3://BUCKET/KEY, "
            "pvc://CLAIM/PATH, hf://OWNER/REPOSITORY@REVISION or https://HOST/FILE",
        )
    if re.match(S3_CONSOLE, uri.url):
        raise Failure(
            Reason.INVALID_URI,
            f"{uri} is a page of the S3 console; write {_console_target(uri.url)}",
        )
    if uri.scheme == "https" and not uri.name:
        raise Failure(Reason.INVALID_URI, f"{uri} names no file; write https://HOST/FILE")
    return uri


def _console_target(url: str) -> str:
    parts = urlsplit(url)
    if not (bucket := re.match(r"/s3/(?:buckets|object)/([^/]+)", parts.path)):
        return "s3://BUCKET/KEY"
    return f"s3://{bucket[1]}/{parse_qs(parts.query).get('prefix', [''])[0]}"
