"""One revision of a member in one pod: its files arrive, it loads, and it takes its checks."""

import asyncio
import itertools
import logging
from collections.abc import Callable

from npuserve_runtime.checks.check import load_checks, run_check
from npuserve_runtime.contract import pool as contract
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.contract.pool import Fault
from npuserve_runtime.fetcher.store import POLL_SECONDS
from npuserve_runtime.pool.host import Host
from npuserve_runtime.pool.loader import Loader
from npuserve_runtime.pool.residency import Unload
from npuserve_runtime.protocol.errors import Unavailable
from npuserve_runtime.server.core.api_key import ApiKey
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.http.app import HttpApp
from npuserve_runtime.server.uvicorn_ext.http1 import Http1Connection
from npuserve_runtime.server.uvicorn_ext.listeners import Listener
from npuserve_runtime.threads import in_daemon_thread

_log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 300
# A large request may have found its model, and still be decoded before it counts as in flight.
_LINGER_SECONDS = 1
# Waiting can mend these.
_PASSING = (Reason.SECRET_NOT_FOUND,)


class Revision:
    def __init__(
        self, host: Host, uid: str, entry: contract.Revision, on_change: Callable[[], None]
    ) -> None:
        self._host, self._uid, self._entry, self._on_change = host, uid, entry, on_change
        self.name = entry.name
        self.config = host.config.of_member(entry.config)
        self.folder = host.store.folder(uid, entry.artifact)
        key = f"{uid}/{entry.name}"
        self.loader = Loader(host, uid, key, self.folder, self.config, self.fail)
        self.api_key = ApiKey(None)
        self.has_passed = False
        self.fault: Fault | None = None
        self._has_failed = asyncio.Event()
        self._life = asyncio.create_task(self._live())
        if barred := entry.barred or host.crashes.verdict(key):
            self.bar(barred)

    def fail(self, failure: Failure) -> None:
        """It is unloaded, and tried again after a pause."""
        if self.loader.refusal is None:
            self._take_fault(Fault.of(failure, is_fatal=failure.reason not in _PASSING))
            self._has_failed.set()

    def bar(self, fault: Fault) -> None:
        if not (self.fault and self.fault.is_barred):
            self._life.cancel()
            self._take_fault(fault)
            self._life = asyncio.create_task(self.loader.unload(Unload.FAILED))

    async def retire(self, cause: Unload, *, has_served: bool) -> None:
        self._life.cancel()
        if has_served:
            await asyncio.sleep(_LINGER_SECONDS)
        while self.loader.in_flight:
            await asyncio.sleep(POLL_SECONDS)
        await self.loader.close(cause)

    def _take_fault(self, fault: Fault) -> None:
        if fault != self.fault:
            _log.error("revision %s does not serve: %s", self.name, fault.message)
        self.has_passed, self.fault = False, fault
        self.loader.failure = self.loader.refusal = Failure(Reason(fault.reason), fault.message)
        self._on_change()

    async def _live(self) -> None:
        await self._await_files()
        for failures in itertools.count():
            self._has_failed.clear()
            self.loader.refusal = None
            try:
                await self._prove()
            except Failure as failure:
                self.fail(failure)
            except Unavailable:
                pass  # The loader has said why.
            except Exception as error:
                _log.exception("the model failed to load")
                self.fail(Failure(Reason.MODEL_LOAD_FAILED, f"{type(error).__name__}: {error}"))
            if not self._has_failed.is_set():
                self.has_passed, self.fault, self.loader.failure = True, None, None
                self._on_change()
            await self._has_failed.wait()
            await self.loader.unload(Unload.FAILED)
            await asyncio.sleep(min(2 ** min(failures, 10), _LONGEST_PAUSE_SECONDS))

    async def _await_files(self) -> None:
        while not self.folder.is_dir():
            outcome = self._host.store.outcome(self._uid, self.folder.name)
            if outcome and outcome.fault and outcome.fault != self.fault:
                self._take_fault(outcome.fault)
            await asyncio.sleep(POLL_SECONDS * (10 if self.fault else 1))
        self.fault = None

    async def _prove(self) -> None:
        self.api_key = self._read_api_key()
        async with self._host.first_load():
            await self.loader.measure(self._entry.memory)
            await self.loader.loaded()
        if self.config.checks:
            await self._run_checks()

    def _read_api_key(self) -> ApiKey:
        if (name := self._entry.api_key_file) is None:
            return ApiKey(None)
        secret, _, key = name.partition("/")
        try:
            text = (self._host.keys / name).read_text(errors="surrogateescape")
        except FileNotFoundError:
            raise Failure(
                Reason.SECRET_NOT_FOUND,
                f"the pool's pod has no key {key} of the Secret {secret}. Check that the key"
                " exists, and that the pool lists the Secret in credentials.apiKeySecretRefs",
            ) from None
        return ApiKey(text, f"the key {key} of the Secret {secret}")

    async def _run_checks(self) -> None:
        """On a port that only this pod can reach, so the revision meets no caller yet."""
        service = InferenceService(self.config, beside=self._host.service)
        service.switch_to(self.loader.models)
        listener = Listener(HttpApp(service), Http1Connection, "127.0.0.1", 0)
        listening = asyncio.create_task(listener.run_until_stopped())

        def run_all() -> None:
            for check in load_checks(self.config, self.folder):
                run_check(check, f"http://{listener.address}")
                _log.info("check %s passed", check.name)

        try:
            await asyncio.shield(asyncio.wrap_future(in_daemon_thread("checks", run_all)))
        finally:
            listener.stop()
            await listening
            service.codec_threads.shutdown(wait=False)
