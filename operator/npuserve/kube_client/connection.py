"""The command line's client: plain dictionaries, through the official sync client."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from urllib.parse import quote

import urllib3
from kubernetes.client import ApiClient, ApiException, Configuration

from npuserve.api.base import Json
from npuserve.kube_client.kubeconfig import load_kubeconfig
from npuserve.kube_client.protocol import ApiError, Query, next_page, query_params
from npuserve.kube_objects.kinds import Kind
from npuserve_runtime.contract.failure import Failure, Reason

FIELD_MANAGER = "npuserve-cli"
_CONNECT_SECONDS = 10
_READ_SECONDS = 60
_PAGE_SIZE = 500


class Connection:
    def __init__(
        self,
        kubeconfig: str | None = None,
        context: str | None = None,
        namespace: str | None = None,
    ) -> None:
        self.configuration = Configuration()
        context_namespace = load_kubeconfig(self.configuration, kubeconfig, context)
        self.configuration.retries = urllib3.Retry(3, connect=0, read=1, other=0, redirect=0)
        self.namespace = namespace or context_namespace
        self._api = ApiClient(self.configuration)
        self._api.user_agent = FIELD_MANAGER

    def get(self, kind: Kind, namespace: str | None, name: str) -> Json | None:
        try:
            return self.request("GET", object_path(kind, namespace, name))
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def items(self, kind: Kind, namespace: str | None, **selectors: str | None) -> list[Json]:
        """In every namespace, if none is given."""
        found: list[Json] = []
        query: Query | None = {**selectors, "limit": _PAGE_SIZE}
        while query:
            page = self.request("GET", object_path(kind, namespace), query=query)
            found += page["items"] or []
            query = next_page(query, page)
        return found

    def items_if_allowed(
        self, kind: Kind, namespace: str | None, **selectors: str | None
    ) -> list[Json] | None:
        """None if the caller may not list them. A kind that the cluster lacks has none."""
        try:
            return self.items(kind, namespace, **selectors)
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                return None
            if error.status == HTTPStatus.NOT_FOUND:
                return []
            raise

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
    ) -> Json:
        with self._network_errors():
            data = self._send(method, path, body, query, content_type, _READ_SECONDS).data
        try:
            answer: Json = json.loads(data)
        except ValueError:
            host = self.configuration.host
            raise Failure(Reason.NO_CLUSTER, f"{host} is not a Kubernetes API server") from None
        return answer

    def lines(self, path: str, query: Query) -> Iterator[str]:
        """A text stream such as a log, which may stay silent for any time."""
        with self._network_errors():
            response = self._send("GET", path, None, query, "application/json", None)
            try:
                for line in response:
                    yield line.decode(errors="replace").rstrip("\r\n")
            finally:
                response.close()

    def address(self, path: str, query: Query | None = None) -> tuple[str, dict[str, str]]:
        """The URL, and the headers that carry the caller's credentials."""
        _, url, headers, _, _ = self._api.param_serialize(
            "GET", path, query_params=query_params(query), auth_settings=["BearerToken"]
        )
        return url, headers

    def _send(
        self,
        method: str,
        path: str,
        body: object,
        query: Query | None,
        content_type: str,
        read_seconds: int | None,
    ) -> urllib3.HTTPResponse:
        url, headers = self.address(path, query)
        headers |= {"Accept": "application/json, */*", "Content-Type": content_type}
        response: urllib3.HTTPResponse = self._api.call_api(
            method, url, headers, body, _request_timeout=(_CONNECT_SECONDS, read_seconds)
        ).response
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise ApiError.from_response(response.status, response.data)
        return response

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            raise Failure(
                Reason.NO_CLUSTER,
                f"cannot reach the API server at {self.configuration.host}: {root_cause(error)}",
            ) from error


def object_path(kind: Kind, namespace: str | None, name: str | None = None) -> str:
    return kind.path(namespace and quote(namespace, safe=""), name and quote(name, safe=""))


def root_cause(error: BaseException) -> str:
    """`Connection refused`, without the layers that the libraries wrap it in."""
    while error.__cause__:
        error = error.__cause__
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
