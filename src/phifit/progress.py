"""A progress bar for work that lasts. Sweeps report to it; only the fronts decide whether it shows.

It is one line of plain text, redrawn after a carriage return, which terminals and notebooks both follow.
"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from threading import Event, Thread
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

#: Seconds of work before the bar appears, and between its redrawings.
PATIENCE, TICK = 1.0, 0.1
_CELLS = 24


class _Meter:
    """A thread of its own draws it, so that the clock runs through a long part that reports nothing."""

    def __init__(self) -> None:
        self._began, self._sweeps, self._share, self._finished = monotonic(), 0, "", Event()
        self._ticker: Thread | None = None
        #: The name of a longer task, while the bar is that one's.
        self.task = self._label = ""

    def show(self, done: int, total: int | None) -> None:
        self._sweeps += done == 0
        self._label = self.task or f"Sweep {self._sweeps}"
        share = min(done / total, 1.0) if total else None
        self._share = "" if share is None else f" [{'=' * int(share * _CELLS):{_CELLS}}] {share:4.0%}"
        if self._ticker is None:
            self._ticker = Thread(target=self._draw, daemon=True)
            self._ticker.start()

    def close(self) -> None:
        if self._ticker is not None:
            self._finished.set()
            self._ticker.join()

    def _draw(self) -> None:
        drawn, finished = 0, False
        while not finished:
            if (seconds := monotonic() - self._began) >= PATIENCE:
                line = f"{self._label}{self._share}  {seconds:,.0f} s"
                drawn = max(drawn, len(line))
                print(f"\r{line:{drawn}}", end="", file=sys.stderr, flush=True)
            finished = self._finished.wait(TICK)
        if drawn:
            print(f"\r{'':{drawn}}\r", end="", file=sys.stderr, flush=True)


_meter: ContextVar[_Meter | None] = ContextVar("meter", default=None)
_unwanted = ContextVar("unwanted", default=False)
_announced: set[str] = set()


def report(done: int, total: int | None) -> None:
    """Say, on the thread that sweeps, how many parts of the sweep are done; 0 starts a sweep."""
    if (meter := _meter.get()) is not None and not meter.task:
        meter.show(done, total)


def tracked(parts: Iterable[T], total: int | None, task: str) -> Iterator[T]:
    """The parts of a task, which the bar follows in the place of any sweeps within them."""
    if (meter := _meter.get()) is None:
        yield from parts
        return
    meter.task = task
    try:
        meter.show(0, total)
        for done, part in enumerate(parts, 1):
            yield part
            meter.show(done, total)
    finally:
        meter.task = ""


def announce(message: str) -> None:
    """Explain a wait, once and only in a terminal, unless progress is unwanted. The line covers any bar."""
    if message not in _announced and not _unwanted.get() and sys.stderr is not None and sys.stderr.isatty():
        _announced.add(message)
        print(f"\r{message}", file=sys.stderr, flush=True)


@contextmanager
def showing(wanted: bool | None) -> Iterator[None]:
    """Show the sweeps made inside on standard error: if `wanted`, or by default in a terminal or notebook."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if _meter.get() is not None or not (watched if wanted is None else wanted):
        with _setting(_unwanted, wanted is False or _unwanted.get()):
            yield
        return
    with closing(_Meter()) as meter, _setting(_meter, meter):
        yield


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
