"""The API server's errors and paging, for the async client and the sync one alike."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Self

from npuserve.api.base import Json
from npuserve_runtime.contract.failure import CommandError

Query = Mapping[str, str | int | None]


class ApiError(CommandError):
    """The API server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def __repr__(self) -> str:
        return f"ApiError({f'{self.status}: {self.message}'!r})"

    @classmethod
    def from_response(cls, status: int, data: bytes) -> Self:
        if status == HTTPStatus.UNAUTHORIZED:
            return cls(status, "the API server does not accept your credentials. Log in again.")
        try:
            return cls(status, str(json.loads(data)["message"]))
        except (ValueError, KeyError, TypeError):
            text = data[:300].decode(errors="replace").strip()
            return cls(status, f"the API server answers {status}: {text}")


def query_params(query: Query | None) -> list[tuple[str, str | int]]:
    return [(key, value) for key, value in (query or {}).items() if value is not None]


def next_page(query: Query, page: Json) -> Query | None:
    """The query for the page that follows this one, if any does."""
    token = page["metadata"].get("continue")
    return {**query, "continue": token} if token else None
