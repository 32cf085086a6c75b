"""Hearing Ctrl-C while compiled code runs.

Python acts on a signal only between calls, and one factorisation of thousands of columns takes many
seconds. So such work goes to another thread, while the caller's waits and can be interrupted.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from threading import Event, current_thread, main_thread
from typing import TypeVar

T = TypeVar("T")

#: Columns from which a single call into LAPACK can last a good part of a second.
LONG_WIDTH = 500
#: Seconds between looks for a signal; on Windows, a wait without a limit cannot be interrupted.
TICK = 0.2

_abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)


def interruptible(width: int, work: Callable[[], T]) -> T:
    """The result of `work`, which has `width` columns. Interrupted, it ends at its next `checkpoint`."""
    if width < LONG_WIDTH or current_thread() is not main_thread():
        return work()
    context, abandoned, pool = copy_context(), Event(), ThreadPoolExecutor(1, "phifit-solve")
    context.run(_abandoned.set, abandoned)
    try:
        result = pool.submit(context.run, work)
        while not result.done():
            wait([result], TICK)
        return result.result()
    finally:
        abandoned.set()
        pool.shutdown(wait=False)


def checkpoint() -> None:
    """End work that nobody waits for any more. Every sweep calls it, and so must a long loop without one."""
    if (abandoned := _abandoned.get()) is not None and abandoned.is_set():
        raise KeyboardInterrupt
