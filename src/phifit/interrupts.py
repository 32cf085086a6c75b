"""Hearing Ctrl-C while compiled code runs.

Python acts on a signal only between calls, and one factorisation of thousands of columns takes many
seconds. So such work goes to another thread, while the caller's waits and can be interrupted.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from threading import Thread, current_thread, main_thread
from typing import TypeVar

T = TypeVar("T")

#: Columns from which a single call into LAPACK can last a good part of a second.
LONG_WIDTH = 500
#: Seconds between looks for a signal; on Windows, a wait without a limit cannot be interrupted.
TICK = 0.2


def interruptible(width: int, work: Callable[[], T]) -> T:
    """The result of `work`, which has `width` columns. Interrupted, it ends with its present call."""
    if width < LONG_WIDTH or current_thread() is not main_thread():
        return work()
    result: Future[T] = Future()
    worker = Thread(target=copy_context().run, args=(_run, work, result), name="phifit-solve")
    try:
        worker.start()
        while not result.done():
            wait([result], TICK)
    except BaseException:
        if worker.ident is not None and not result.done():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(worker.ident), ctypes.py_object(SystemExit)
            )
        raise
    return result.result()


def _run(work: Callable[[], T], result: Future[T]) -> None:
    try:
        result.set_result(work())
    except BaseException as error:
        result.set_exception(error)
