"""Leader election on a Lease. A leader that cannot renew stops writing before another can start."""

import asyncio
import contextlib
import logging
import math
import time
from datetime import UTC, datetime
from http import HTTPStatus

from npuserve.api.base import Json
from npuserve.kube_client.client import TRANSIENT_ERRORS, Client
from npuserve.kube_client.protocol import ApiError
from npuserve.kube_objects import kinds

_log = logging.getLogger(__name__)

_NAME = "npuserve"
_DURATION_SECONDS = 15
# The gap to the duration leaves time for a write that is already on its way.
_WRITE_SECONDS = 11
_RETRY_SECONDS = 2
_STANDBY_SECONDS = 0.5


class Lease:
    def __init__(self, client: Client, namespace: str, identity: str) -> None:
        self._client, self._namespace, self._identity = client, namespace, identity
        self._path = kinds.LEASE.path(namespace, _NAME)
        self._renewed_at = -math.inf
        self._lease: Json = {}
        # Other machines' clocks are not trusted: a lease expires when we have seen it not change.
        self._unchanged_since = time.monotonic()
        self.has_reached_api = False

    def is_held(self) -> bool:
        return time.monotonic() - self._renewed_at < _WRITE_SECONDS

    async def acquire(self) -> None:
        while not await self._try_to_hold():
            await asyncio.sleep(_STANDBY_SECONDS)
        _log.info("Leading as %s", self._identity)

    async def renew_until_lost(self) -> None:
        while self.is_held():
            await asyncio.sleep(_RETRY_SECONDS)
            await self._try_to_hold()

    async def release(self) -> None:
        """Lets a standby take over at once."""
        if self.is_held():
            self._renewed_at = -math.inf
            with contextlib.suppress(*TRANSIENT_ERRORS):
                async with asyncio.timeout(_RETRY_SECONDS):
                    # A renewal that was cancelled on its way may still land.
                    while not await self._try_to_release():
                        await asyncio.sleep(0.05)

    async def _try_to_release(self) -> bool:
        """False if it is worth another try."""
        await self._read()
        try:
            if self._holder == self._identity:
                await self._client.request("PUT", self._path, self._lease | {"spec": {}})
        except ApiError as error:
            return error.status != HTTPStatus.CONFLICT
        return True

    @property
    def _holder(self) -> str | None:
        holder: str | None = self._lease.get("spec", {}).get("holderIdentity")
        return holder

    async def _read(self) -> None:
        lease = await self._client.get(self._path) or {}
        self.has_reached_api = True
        if lease != self._lease:
            self._lease, self._unchanged_since = lease, time.monotonic()

    async def _try_to_hold(self) -> bool:
        started = time.monotonic()
        try:
            async with asyncio.timeout(5):
                await self._read()
                has_expired = started - self._unchanged_since > _DURATION_SECONDS
                if self._holder not in (None, "", self._identity) and not has_expired:
                    self._renewed_at = -math.inf
                    return False
                await self._write()
        except TRANSIENT_ERRORS as error:
            if not (isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT):
                _log.warning("Cannot hold the Lease in %s: %r", self._namespace, error)
            return False
        self._renewed_at = started
        return True

    async def _write(self) -> None:
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": _DURATION_SECONDS,
            "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
        }
        if self._lease:
            await self._client.request("PUT", self._path, self._lease | {"spec": spec})
        else:
            body = {"metadata": {"name": _NAME}, "spec": spec}
            await self._client.request("POST", kinds.LEASE.path(self._namespace), body)
