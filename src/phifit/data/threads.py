"""Running a sweep's blocks on threads."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from typing import Any, Generic, TypeVar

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
    job = _Job(function, items, merge)
    progress.report(0, count)
    with single_threaded_blas():
        helpers = [_started(_shared.pool, job.work) for _ in range((threads or available_threads()) - 1)]
        try:
            job.work(lambda done: progress.report(done, count))
        finally:
            job.stopped = True
            for started in helpers:
                if not started.cancel():
                    started.result()
    if job.errors:
        raise job.errors[min(job.errors)]
    return job.total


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


class _Job(Generic[Item, T]):
    """Items that threads take in turn, and the merge of their results so far."""

    total: T

    def __init__(self, function: Callable[[Item], T], items: Iterable[Item], merge: Callable[[T, T], T]):
        self.function, self.items, self.merge = function, iter(items), merge
        self.taking, self.merging = threading.Lock(), threading.Lock()
        self.taken = self.merged = 0
        self.waiting: dict[int, T] = {}
        self.errors: dict[int, Exception] = {}
        self.stopped = False

    def work(self, report: Callable[[int], None] = lambda done: None) -> None:
        while not self.stopped:
            checkpoint()
            try:
                with self.taking:
                    number, self.taken = self.taken, self.taken + 1
                    item = next(self.items)
                self._deliver(number, self.function(item))
                report(number + 1)
            except StopIteration:
                return
            except Exception as error:
                self.errors[number], self.stopped = error, True

    def _deliver(self, number: int, result: T) -> None:
        with self.merging:
            self.waiting[number] = result
            while self.merged in self.waiting:
                part = self.waiting.pop(self.merged)
                self.total = self.merge(self.total, part) if self.merged else part
                self.merged += 1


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
