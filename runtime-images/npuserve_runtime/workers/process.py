"""One worker process, from the server's side."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from multiprocessing.reduction import sendfds
from pathlib import Path
from typing import Any

from npuserve_runtime.backends.base import InferenceError, WorkerLost
from npuserve_runtime.backends.errors import short_message
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.contract.reasons import Reason
from npuserve_runtime.workers.arena import Arena, create_memory, server_arena
from npuserve_runtime.workers.channel import Channel

_BOOTSTRAP = Path(__file__).with_name("bootstrap.py")
# A child of the worker may hold its socket open, so silence does not prove that it lives.
_LIFE_CHECK_SECONDS = 0.1
# A process stuck in a driver outlives SIGKILL.
_EXIT_WAIT_SECONDS = 10


class Bystander(WorkerLost):
    """The process was ended because another call had hung in it."""


class Process:
    def __init__(self, python: str | None) -> None:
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

    def call(self, method: str | None, arguments: tuple[Any, ...], timeout: float) -> Any:
        """On `WorkerLost` the process has been ended."""
        channel = None
        try:
            channel = self._take_channel()
            channel.send(channel.encode((method, arguments)))
            reply = self._await_reply(channel, timeout)
        except (EOFError, OSError) as error:
            cause = self._end_after(error, timeout)
            if channel is not None:
                channel.close()
            innocent = self._hung and not isinstance(error, TimeoutError)
            raise (Bystander if innocent else WorkerLost)(f"the worker process {cause}") from None
        try:
            result, failure = channel.decode(reply)
        except Exception as error:
            raise InferenceError(
                f"the worker's reply cannot be read by the server: {short_message(error)}"
            ) from None
        finally:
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
                channel = Channel(ours.detach(), server_arena(), self._arena, copy_received=True)
        channel.give_up_after(_LIFE_CHECK_SECONDS)
        return channel

    def _await_reply(self, channel: Channel, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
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
        complaint = ""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        with contextlib.suppress(OSError):
            complaint = self._control.recv(4096, socket.MSG_DONTWAIT).decode(errors="replace")
        self.end()
        if complaint:
            return f"cannot start under {self._python}, which needs NumPy: {complaint}"
        code = self._process.returncode
        if code is None or code >= 0:
            return f"exited with the status {code}"
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
