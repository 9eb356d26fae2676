"""Runs work that may never return, such as a call into a vendor's driver."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


def in_daemon_thread(name: str, work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one does not keep the process from ending."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), name=name, daemon=True).start()
    return outcome


async def close_in_thread(close: Callable[[], object]) -> None:
    """Closing a worker may take seconds, in which a pool's other members must be answered."""
    await asyncio.wrap_future(in_daemon_thread("close", close))
