"""The inside of a worker process: builds one object and answers calls of its methods."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import logging
import os
import socket
import sys
import threading
from multiprocessing.reduction import recvfds
from typing import Any

from npuserve_runtime.backends.base import InferenceError
from npuserve_runtime.backends.errors import HandlerFailure, for_caller
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.workers.channel import Arena, Channel


class _Dispatcher:
    _target: Any = None

    def answer(self, channel: Channel) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                channel.send(self._reply(channel, channel.receive()))

    def _reply(self, channel: Channel, request: bytes) -> bytes:
        method = None
        try:
            method, arguments = channel.decode(request)
            call = self._create if method is None else getattr(self._target, method)
            return channel.encode((call(*arguments), None))
        except HandlerFailure as failure:
            return channel.encode((None, failure))
        except Failure as failure:
            return channel.encode((None, Failure(failure.reason, failure.message)))
        except (Exception, SystemExit) as error:
            known = for_caller(error, "the model" if method in (None, "run") else str(method))
            # The server cannot import a subclass that the user's code defines.
            ours = next(
                c for c in type(known).__mro__ if c.__module__.startswith("npuserve_runtime")
            )
            portable = ours(str(known))
            if isinstance(known, InferenceError):
                portable.cause = known.cause
            return channel.encode((None, portable))

    def _create(self, factory: str, arguments: tuple[Any, ...], path: list[str] | None) -> None:
        if path is not None:
            sys.path[:] = path
        module, _, name = factory.partition(":")
        self._target = getattr(importlib.import_module(module), name)(*arguments)


def serve(control_descriptor: int, server_memory: int, worker_memory: int) -> None:
    """The server sends a socket down `control` for each call that it wants in progress at once."""
    faulthandler.enable()
    logging.basicConfig(format=f"%(levelname)s worker {os.getpid()}: %(message)s")
    for descriptor in (control_descriptor, server_memory, worker_memory):
        os.set_inheritable(descriptor, False)
    control = socket.socket(fileno=control_descriptor)
    theirs, own = Arena(server_memory), Arena(worker_memory)
    dispatcher = _Dispatcher()

    def accept() -> Channel:
        (descriptor,) = recvfds(control, 1)
        os.set_inheritable(descriptor, False)
        return Channel(descriptor, own, theirs, copy_received=False)

    def accept_more() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                threading.Thread(target=dispatcher.answer, args=(accept(),), daemon=True).start()
        # The server is gone. A hung call must not keep the card from the next one.
        os._exit(0)

    first = accept()
    acceptor = threading.Thread(target=accept_more, daemon=True)
    acceptor.start()
    # On the main thread, since some SDKs install signal handlers as they load.
    dispatcher.answer(first)
    acceptor.join()
