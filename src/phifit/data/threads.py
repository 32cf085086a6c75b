"""Running a sweep's blocks on threads."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, reduce
from itertools import count as counter
from itertools import islice
from typing import Any, TypeVar

from phifit import progress
from phifit.interrupts import checkpoint

Item = TypeVar("Item")
T = TypeVar("T")


def available_threads() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def map_merge(
    function: Callable[[Item], T],
    items: Iterable[Item],
    merge: Callable[[T, T], T],
    threads: int | None,
    count: int | None = None,
) -> T:
    """Merge `function(item)` over the items, in their order whatever the number of threads.

    There must be an item. The calling thread works too, which saves an eighth of a sweep's time beside
    `Executor.map`, and keeps a nested call from waiting on a full pool. Of several errors, the one from
    the earliest item is raised. `count` is about how many items there are, for the progress bar.
    """
    remaining, numbers, taking, merging = iter(items), counter(), threading.Lock(), threading.Lock()
    merged, total, stopped = 0, list[T](), False
    waiting: dict[int, T] = {}
    errors: dict[int, Exception] = {}

    def work() -> None:
        nonlocal merged
        while not (stopped or errors):
            checkpoint()
            try:
                with taking:
                    number = next(numbers)
                    item = next(remaining)
                waiting[number] = function(item)
                with merging:
                    while merged in waiting:
                        total[:] = [reduce(merge, [*total, waiting.pop(merged)])]
                        merged += 1
                progress.report(number + 1, count)
            except StopIteration:
                return
            except Exception as error:
                errors[number] = error

    progress.report(0, count)
    with single_threaded_blas():
        helpers = [_started(_shared.pool, work) for _ in range((threads or available_threads()) - 1)]
        try:
            work()
        finally:
            stopped = True
            for started in helpers:
                if not started.cancel():
                    started.result()
    if errors:
        raise errors[min(errors)]
    return total[0]


def map_ahead(
    function: Callable[[Item], T], items: Iterable[Item], threads: int | None
) -> Generator[T, None, None]:
    """`map`, with threads working on the next few items meanwhile, once more than the first is wanted."""
    threads, items = threads or available_threads(), iter(items)
    yield from map(function, items if threads == 1 else islice(items, 1))
    pending: deque[Future[T]] = deque()
    # A pool of its own, since the threads of the shared one may all be waiting for these results.
    with ThreadPoolExecutor(threads, thread_name_prefix="phifit-read") as pool:
        try:
            for item in items:
                pending.append(_started(pool, function, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def _started(pool: ThreadPoolExecutor, function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Pools refuse work once the main thread has ended. A thread that outlives it does the work itself."""
    with suppress(RuntimeError):
        return pool.submit(function, *arguments)
    done: Future[T] = Future()
    done.set_result(function(*arguments))
    return done


class _Shared:
    """The process's pool and its hold on BLAS. A forked child has neither threads nor holders."""

    def __init__(self) -> None:
        self.limit: Any = None
        self.reset()

    def reset(self) -> None:
        self.pool = ThreadPoolExecutor(max(32, available_threads()), thread_name_prefix="phifit")
        self.lock = threading.Lock()
        self.holders = 0
        self.release()

    def release(self) -> None:
        if self.limit is not None:
            self.limit.restore_original_limits()
            self.limit = None


_shared = _Shared()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_shared.reset)


@cache
def _blas_libraries(scipy_loaded: bool) -> Any:
    """Finding the libraries takes milliseconds, so it is redone only once SciPy has brought its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS on one thread, since its idle threads spin on the cores that a sweep needs.

    Holders are counted: limits that overlap would otherwise restore each other's limit for good.
    """
    with _shared.lock:
        if _shared.holders == 0:
            _shared.limit = _blas_libraries("scipy.linalg" in sys.modules).limit(limits=1)
        _shared.holders += 1
    try:
        yield
    finally:
        with _shared.lock:
            _shared.holders = max(0, _shared.holders - 1)
            if _shared.holders == 0:
                _shared.release()
