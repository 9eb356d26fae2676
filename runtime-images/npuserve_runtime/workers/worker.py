"""The server's side of a worker process, which is replaced when it crashes or hangs."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.reduction import sendfds
from pathlib import Path
from typing import Any

from npuserve_runtime import bundled, module_scope
from npuserve_runtime.backends.base import (
    Arrays,
    Backend,
    BackendOptions,
    Cancelled,
    Cards,
    Description,
    InferenceError,
    WorkerLost,
)
from npuserve_runtime.backends.errors import for_caller, short_message
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.workers.channel import (
    LOG,
    OUTCOME,
    Arena,
    Channel,
    create_memory,
    portable,
    server_arena,
)

_log = logging.getLogger(__name__)

# Loading may compile the model, which takes far longer than any batch.
_LOAD_TIMEOUT = 1800.0
# A replacement may hang on the same card as the last one, while the pod looks ready.
_RELOAD_FACTOR, _SHORTEST_RELOAD_TIMEOUT = 3, 30.0

_FACTORY = "npuserve_runtime.backends.registry:create_backend"
_BOOTSTRAP = Path(__file__).with_name("bootstrap.py")
# A child of the worker may hold its socket open, so silence does not mean that it is alive.
_LIVENESS_CHECK_SECONDS = 0.1
# A process stuck in a driver outlives SIGKILL.
_EXIT_WAIT_SECONDS = 10


_Callback = Callable[[Any], Any]
_Outcome = tuple[Any, BaseException | None]


def _call_back(callback: _Callback, argument: Any) -> _Outcome:
    try:
        return callback(argument), None
    except Cancelled as cancelled:
        return None, cancelled
    except Exception as error:
        return None, portable(for_caller(error, "a call from the worker process"))


def _log_for_worker(name: str, level: int, message: str, traceback: str | None) -> None:
    record = logging.LogRecord(name, level, "", 0, message, None, None)
    record.exc_text = traceback
    # Through our own logger, since a framework's process may have set up no other.
    _log.handle(record)


class _Interrupted(WorkerLost):
    """The process was ended because another call had hung in it."""


class _WorkerProcess:
    """One worker process, from its start to its end."""

    def __init__(self, python: str | None, environment: dict[str, str] | None) -> None:
        self._hung = False
        self._python = python or sys.executable
        self._control, theirs = socket.socketpair()
        self._lock = threading.Lock()
        self._idle: list[Channel] = []
        memory = create_memory()
        descriptors = (theirs.fileno(), server_arena().descriptor, memory)
        try:
            self._arena = Arena(memory)
            # In a session of its own, so that a signal to the server's group lets it drain.
            self._process = subprocess.Popen(
                [self._python, "-u", str(_BOOTSTRAP), *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                env=environment,
                pass_fds=descriptors,
                start_new_session=True,
            )
        except OSError as error:
            self._control.close()
            raise Failure(
                Reason.WORKER_FAILED,
                f"runtime.python is {self._python}, which cannot be run: {error.strerror}."
                " Name an interpreter that is in the image",
            ) from None
        finally:
            theirs.close()
            os.close(memory)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(
        self,
        method: str | None,
        arguments: tuple[Any, ...],
        timeout: float,
        callback: _Callback | None = None,
    ) -> Any:
        """On `WorkerLost` the process has been ended."""
        channel = None
        try:
            channel = self._take_channel()
            channel.send(channel.encode((method, arguments, callback is not None)))
            shared = channel.take_shared()
            result, failure = self._converse(channel, timeout, callback)
            del shared
        except (EOFError, OSError) as error:
            cause = self._end_after(error, timeout)
            if channel is not None:
                channel.close()
            by_other_call = self._hung and not isinstance(error, TimeoutError)
            raise (_Interrupted if by_other_call else WorkerLost)(
                f"the worker process {cause}"
            ) from None
        self._idle.append(channel)
        if failure is not None:
            raise failure
        return result

    def end(self) -> None:
        with self._lock:
            if self._control.fileno() == -1:
                return
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_WAIT_SECONDS)
            self._control.close()
            while self._idle:
                self._idle.pop().close()

    def _take_channel(self) -> Channel:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            ours, theirs = socket.socketpair()
            with ours, theirs:
                sendfds(self._control, [theirs.fileno()])
                channel = Channel(ours.detach(), server_arena(), self._arena)
        channel.set_timeout(_LIVENESS_CHECK_SECONDS)
        return channel

    def _converse(self, channel: Channel, timeout: float, callback: _Callback | None) -> _Outcome:
        deadline = time.monotonic() + timeout
        while True:
            kind, message = self._await_message(channel, deadline)
            answer: _Outcome = None, None
            try:
                content = channel.decode(message, copy=True)
            except Exception as error:
                said = f"the worker's reply cannot be read by the server: {short_message(error)}"
                content, answer = None, (None, InferenceError(said))
            if kind == OUTCOME:
                return content or answer
            if content and kind == LOG:
                _log_for_worker(*content)
            elif content and callback:
                answer = _call_back(callback, *content)
                # As in a thread, the limit is for each stretch of the user's own code.
                deadline = time.monotonic() + timeout
            channel.send(channel.encode(answer))

    def _await_message(self, channel: Channel, deadline: float) -> tuple[int, bytes]:
        while True:
            with contextlib.suppress(BlockingIOError):
                return channel.receive()
            if not self.alive:
                raise EOFError
            if time.monotonic() >= deadline:
                raise TimeoutError

    def _end_after(self, error: Exception, timeout: float) -> str:
        """Says what became of the process."""
        if isinstance(error, TimeoutError):
            self._hung = True
            self.end()
            return f"did not answer within {timeout:g}s"
        startup_error = ""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        with contextlib.suppress(OSError):
            startup_error = self._control.recv(4096, socket.MSG_DONTWAIT).decode(errors="replace")
        self.end()
        if startup_error:
            return f"cannot start under {self._python}, which needs NumPy: {startup_error}"
        code = self._process.returncode
        if code is None or code >= 0:
            return f"exited with the status {code}"
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"


class Worker:
    """An object that lives in a worker process. Calls from several threads run at once.

    `factory` is `module:callable`.
    """

    def __init__(
        self, factory: str, arguments: tuple[Any, ...], python: str | None, timeout: float
    ) -> None:
        # False from a failed replacement until one succeeds.
        self.healthy = True
        self._python = python
        scope = module_scope.CURRENT.get()
        self._environment = bundled.environment_for(scope.folder) if scope else None
        # Under our own interpreter the worker also sees the packages that the artifact brings.
        self._creation = (factory, arguments, None if python or scope else list(sys.path))
        self._timeout = timeout
        self._lock = threading.Lock()
        self._closed = False
        began = time.monotonic()
        self._start(_LOAD_TIMEOUT)
        by_first_load = _RELOAD_FACTOR * (time.monotonic() - began)
        self._reload_timeout = max(by_first_load, timeout, _SHORTEST_RELOAD_TIMEOUT)

    def call(self, method: str, *arguments: Any, callback: _Callback | None = None) -> Any:
        """Raises what the method raised, or `WorkerLost`.

        With `callback`, the method gets a last argument that calls it here, in this thread.
        """
        process = self._running_process()
        try:
            return process.call(method, arguments, self._timeout, callback)
        except _Interrupted:
            if callback:
                raise  # A route may have done what must not be done twice.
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
        self._process = _WorkerProcess(self._python, self._environment)
        try:
            self._process.call(None, self._creation, timeout)
        except InferenceError as error:
            self._process.end()
            raise Failure(Reason.WORKER_FAILED, f"loading failed: {error}") from None
        except BaseException:
            self._process.end()
            raise

    def _running_process(self) -> _WorkerProcess:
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
            self._running_process()


class WorkerBackend(Backend):
    """Any backend, in a worker process."""

    fresh_outputs = True

    def __init__(
        self, name: str, options: BackendOptions, python: str | None, hang_timeout: float
    ) -> None:
        super().__init__(options)
        self.name = name
        self.worker = Worker(_FACTORY, (name, options), python, hang_timeout)

    def describe(self) -> Description:
        description: Description = self.worker.call("describe")
        return description

    def cards(self) -> Cards:
        cards: Cards = self.worker.call("cards")
        return cards

    def run(self, inputs: Arrays) -> Any:
        return self.worker.call("run", inputs)

    @property
    def healthy(self) -> bool:
        return self.worker.healthy

    def close(self) -> None:
        self.worker.close(last_call="close")
