"""An object that lives in a worker process, which is replaced when it crashes or hangs."""

import contextlib
import logging
import sys
import threading
import time
from typing import Any

from npuserve_runtime.backends.base import InferenceError, WorkerLost
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.workers.process import Bystander, Process

_log = logging.getLogger(__name__)

# Loading may compile the model, which takes far longer than any batch.
_LOAD_TIMEOUT = 1800.0
# A replacement may hang on the very card that wedged the last one, while the pod looks ready.
_RELOAD_FACTOR, _SHORTEST_RELOAD_TIMEOUT = 3, 30.0


class Worker:
    """`factory` is `module:callable`. Calls from several threads run at once."""

    def __init__(
        self, factory: str, arguments: tuple[Any, ...], python: str | None, timeout: float
    ) -> None:
        # False from a failed replacement until one succeeds.
        self.healthy = True
        self._python = python
        # Under our own interpreter the worker also sees the packages that the artifact brings.
        self._creation = (factory, arguments, None if python else list(sys.path))
        self._timeout = timeout
        self._lock = threading.Lock()
        self._closed = False
        began = time.monotonic()
        self._start(_LOAD_TIMEOUT)
        generous = _RELOAD_FACTOR * (time.monotonic() - began)
        self._reload_timeout = max(generous, timeout, _SHORTEST_RELOAD_TIMEOUT)

    def call(self, method: str, *arguments: Any) -> Any:
        """Raises what the method raised, or `WorkerLost`."""
        process = self._living_process()
        try:
            return process.call(method, arguments, self._timeout)
        except Bystander:
            return self.call(method, *arguments)
        except WorkerLost as lost:
            _log.error("%s; replacing it", lost)
            threading.Thread(target=self._replace, name="replace-worker", daemon=True).start()
            raise

    def close(self, last_call: str | None = None) -> None:
        self._closed = True
        if last_call and self.healthy and not self._lock.locked():
            with contextlib.suppress(InferenceError, Failure):
                self._process.call(last_call, (), min(self._timeout, 5.0))
        self._process.end()

    def _start(self, timeout: float) -> None:
        self._process = Process(self._python)
        try:
            self._process.call(None, self._creation, timeout)
        except InferenceError as error:
            self._process.end()
            raise Failure(Reason.WORKER_FAILED, f"loading failed: {error}") from None
        except BaseException:
            self._process.end()
            raise

    def _living_process(self) -> Process:
        with self._lock:
            if self._closed:
                raise WorkerLost("the worker process has been stopped")
            if not self._process.alive:
                self._process.end()
                try:
                    self._start(self._reload_timeout)
                except Failure as failure:
                    self.healthy = False
                    _log.error("the worker process cannot be replaced: %s", failure)
                    raise WorkerLost("the worker process cannot be replaced") from None
                self.healthy = True
            return self._process

    def _replace(self) -> None:
        """At once, so that the model loads before the next batch rather than during it."""
        with contextlib.suppress(WorkerLost):
            self._living_process()
