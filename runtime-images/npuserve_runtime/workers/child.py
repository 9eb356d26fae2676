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

from npuserve_runtime.backends.base import Cancelled
from npuserve_runtime.backends.errors import HandlerFailure, for_caller
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.workers.channel import CALLBACK, LOG, Arena, Channel, portable

# Has `channel` while this thread answers a call, and may send on it.
_this_thread = threading.local()


def _ask_server(kind: int, content: Any) -> Any:
    channel, _this_thread.channel = _this_thread.channel, None
    try:
        channel.send(channel.encode(content, kind))
        result, error = channel.decode(channel.receive()[1], copy=True)
    finally:
        _this_thread.channel = channel
    if error is not None:
        raise error
    return result


class _LogHandler(logging.Handler):
    """What is logged during a call goes to the server, which knows whose request that is."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)
            if getattr(_this_thread, "channel", None):
                _ask_server(LOG, (record.name, record.levelno, record.message, record.exc_text))
            else:
                sys.stderr.write(f"{record.levelname} worker {os.getpid()}: {text}\n")
        except Exception:
            self.handleError(record)


class _Dispatcher:
    _target: Any = None

    def answer(self, channel: Channel) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                channel.send(self._reply(channel, channel.receive()[1]))

    def _reply(self, channel: Channel, request: bytes) -> bytes:
        method = None
        failure: BaseException
        try:
            method, arguments, has_callback = channel.decode(request, copy=False)
            if has_callback:
                arguments = (*arguments, lambda value: _ask_server(CALLBACK, [value]))
            # A load belongs to no request.
            _this_thread.channel = channel if method else None
            result = (getattr(self._target, method) if method else self._create)(*arguments)
            _this_thread.channel = None
            return channel.encode((result, None))
        except HandlerFailure as error:
            failure = HandlerFailure(error.message)
        except Failure as error:
            failure = Failure(error.reason, error.message)
        except Cancelled:
            failure = Cancelled()
        except (Exception, SystemExit) as error:
            _this_thread.channel = channel if method else None
            what = "the model" if method in (None, "run") else str(method)
            failure = portable(for_caller(error, what))
        finally:
            _this_thread.channel = None
        return channel.encode((None, failure))

    def _create(self, factory: str, arguments: tuple[Any, ...], path: list[str] | None) -> None:
        if path is not None:
            sys.path[:] = path
        module, _, name = factory.partition(":")
        self._target = getattr(importlib.import_module(module), name)(*arguments)


def serve(control_descriptor: int, server_memory: int, worker_memory: int) -> None:
    """The server sends a socket down `control` for each call that it wants in progress at once."""
    faulthandler.enable()
    logging.getLogger().addHandler(_LogHandler())
    # A process that the user's code forks must not write to our socket.
    os.register_at_fork(after_in_child=lambda: setattr(_this_thread, "channel", None))
    for descriptor in (control_descriptor, server_memory, worker_memory):
        os.set_inheritable(descriptor, False)
    control = socket.socket(fileno=control_descriptor)
    theirs, own = Arena(server_memory), Arena(worker_memory)
    dispatcher = _Dispatcher()

    def accept() -> Channel:
        (descriptor,) = recvfds(control, 1)
        os.set_inheritable(descriptor, False)
        return Channel(descriptor, own, theirs)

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
