"""Settings for a process that does nothing but serve."""

import contextlib
import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_PR_SET_TIMERSLACK = 29


def tune_threads() -> None:
    """Settings for the threads that are started after this call."""
    libc = ctypes.CDLL(None)
    with contextlib.suppress(AttributeError):
        # Linux lets each timed wait run 50 µs late.
        libc.prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1))
        # glibc gives each thread a heap, whose freed memory no other thread can use.
        if "MALLOC_ARENA_MAX" not in os.environ:
            libc.mallopt(_M_ARENA_MAX, 1)


def tune_process() -> None:
    """Call it once the models are loaded."""
    # A device's thread waits this long for the interpreter while the device idles. Default: 5 ms.
    sys.setswitchinterval(0.0002)
    # Requests in flight alone exceed the default threshold, and are no garbage.
    gc.freeze()
    gc.set_threshold(5000)
    _keep_freed_memory()


def _keep_freed_memory() -> None:
    """By default glibc hands each large tensor's pages back, and faults them in for the next."""
    with contextlib.suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
