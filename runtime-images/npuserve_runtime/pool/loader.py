"""Loads and unloads one revision's engines, as often as requests and the pool's capacity ask."""

import asyncio
import contextlib
import contextvars
import gc
import logging
import time
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from npuserve_runtime import module_scope
from npuserve_runtime.batching import turns
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.base import Engine, failing_to_load, warm_up
from npuserve_runtime.engines.loader import artifact_memory, load_artifact
from npuserve_runtime.models import findings
from npuserve_runtime.pool.engine import OnDemandEngine
from npuserve_runtime.pool.host import Host
from npuserve_runtime.pool.residency import Unload
from npuserve_runtime.protocol.errors import Unavailable
from npuserve_runtime.server.core.service import ServedModel
from npuserve_runtime.threads import in_daemon_thread

_log = logging.getLogger(__name__)

_T = TypeVar("_T")
_POLL_SECONDS = 0.002
# A batch that has waited for another member's start looks hung. It gets this long to finish.
_CATCHING_UP_SECONDS = 30


class Loader:
    def __init__(
        self,
        host: Host,
        uid: str,
        key: str,
        folder: Path,
        config: ServingConfig,
        on_failure: Callable[[Failure], None],
    ) -> None:
        self.uid, self.key = uid, key
        self._host, self._folder, self._config = host, folder, config
        self._on_failure = on_failure
        self._marks = host.crashes.marks_for(key, folder)
        self._sharer = turns.Sharer(host.lines, self._marks.for_thread)
        self._scope: module_scope.ModuleScope | None = None
        self._findings: dict[Hashable, object] = {}
        self.timeout = 600.0
        # Empty until the first load.
        self.models: list[ServedModel] = []
        self._engines: list[OnDemandEngine] = []
        self.size = self.loads = self._calls = 0
        self.loaded_at: float | None = None
        self.load_seconds = 0.0
        self.runs_own_code = False
        self.failure: Failure | None = None
        # Set while it must not even be tried.
        self.refusal: Failure | None = None
        self._loading: asyncio.Task[None] | None = None
        self._unloading: asyncio.Task[None] | None = None
        self._context = contextvars.copy_context()

    @property
    def in_flight(self) -> int:
        return sum(model.requests.in_flight for model in self.models)

    @property
    def used_at(self) -> float:
        return max(model.requests.answered_at for model in self.models)

    def engine_fault(self) -> Failure | None:
        since = self._scope and self._scope.entered_at
        if since and time.monotonic() - since > self.timeout:
            message = f"its code did not start within its rollout.deadline of {self.timeout:g} s"
            return Failure(Reason.HANDLER_FAILED, message)
        held_up_at = self._scope and self._scope.held_up_at
        if held_up_at and time.monotonic() - held_up_at < _CATCHING_UP_SECONDS:
            return None
        return next(filter(None, (engine.own_fault() for engine in self._engines)), None)

    async def measure(self, declared: int | None) -> None:
        told = await self._in_thread(lambda: artifact_memory(self._folder, self._config))
        self.size = self._host.residency.checked_size(told, declared)

    async def loaded(self) -> None:
        if self.refusal is None and self.loaded_at is None:
            self._loading = self._loading or self._start(self._load())
            # The other requests wait for it too.
            await asyncio.shield(self._loading)
        if self.refusal:
            raise Unavailable(f"the model does not serve ({self.refusal.reason}); see its status")

    def count_call(self, change: int) -> None:
        self._calls += change
        if self.runs_own_code:
            self._marks.set_in_own_code(self._calls > 0)

    async def unload(self, cause: Unload) -> None:
        """The requests that it has begun are finished first, and new ones are held."""
        if self.loaded_at is not None:
            self.loaded_at = None
            for engine in self._engines:
                engine.engine = None
            self._unloading = self._start(self._unload(cause))
        if self._unloading:
            await asyncio.shield(self._unloading)

    async def close(self, cause: Unload) -> None:
        self.refusal = self.refusal or Failure(Reason.MODEL_LOAD_FAILED, "it has left the pool")
        if self._loading:
            await asyncio.shield(self._loading)
        await self.unload(cause)
        # So that the server goes on watching code that keeps all others from starting.
        while self._scope and self._scope.entered_at:
            await asyncio.sleep(1)
        self._marks.remove()

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """Whoever asks for it, it is logged as this member's."""
        return asyncio.create_task(work, context=self._context.copy())

    async def _load(self) -> None:
        residency = self._host.residency
        try:
            if self._unloading:
                await self._unloading
            await residency.admit(self)
            began = time.monotonic()
            engines = await self._in_thread(self._open, if_late=_close_all)
        except Failure as failure:
            residency.residents.discard(self)
            self._on_failure(failure)
            return
        finally:
            self._loading = None
        self.loaded_at = time.monotonic()
        self.loads, self.load_seconds = self.loads + 1, self.loaded_at - began
        self.runs_own_code = bool(self._scope and self._scope.has_modules)
        for known, engine in zip(self._engines, engines, strict=bool(self._engines)):
            known.attach(engine)
        if not self._engines:
            self._engines = [OnDemandEngine(engine, self) for engine in engines]
            self.models = list(map(ServedModel, self._engines))

    async def _unload(self, cause: Unload) -> None:
        try:
            while self._calls:
                await asyncio.sleep(_POLL_SECONDS)
            for engine in self._engines:
                await engine.release()
        except Exception:
            _log.exception("unloading failed")
        finally:
            if self.runs_own_code and self._scope:
                self._scope.forget_own_modules()
                # Its objects may refer to each other, and hold the card's memory.
                gc.collect()
            self._host.residency.residents.discard(self)
            self._host.residency.unloads[cause] += 1
            self._unloading = None
        _log.info("unloaded: %s", cause)

    def _open(self) -> list[Engine]:
        engines = load_artifact(self._folder, self._config)
        try:
            # After a reload, the request that waits for it is the first batch.
            for engine in () if self._engines else engines:
                warm_up(engine)
        except BaseException:
            _close_all(engines)
            raise
        return engines

    async def _in_thread(
        self, work: Callable[[], _T], if_late: Callable[[_T], None] = lambda _: None
    ) -> _T:
        def as_member() -> _T:
            self._scope = self._scope or module_scope.ModuleScope(self._folder)
            module_scope.CURRENT.set(self._scope)
            turns.CURRENT.set(self._sharer)
            if self.failure:
                # A faulty card may have misled them.
                self._findings = {}
            findings.CURRENT.set(self._findings)
            with self._marks.loading(is_first=not self._engines), failing_to_load():
                return work()

        def clean_up(late: Future[_T]) -> None:
            with contextlib.suppress(Failure):
                if_late(late.result())

        running = in_daemon_thread("load", as_member)
        outcome = asyncio.wrap_future(running)
        # Nobody may be left to read its error.
        outcome.add_done_callback(lambda done: done.exception())
        if not (await asyncio.wait([outcome], timeout=self.timeout))[0]:
            running.add_done_callback(
                lambda late: in_daemon_thread("close", lambda: clean_up(late))
            )
            raise Failure(
                Reason.DEADLINE_EXCEEDED,
                f"the model did not load within its rollout.deadline of {self.timeout:g} s",
            )
        return outcome.result()


def _close_all(engines: list[Engine]) -> None:
    """In a thread, for engines that never served."""
    for engine in engines:
        asyncio.run(engine.close())
