"""A progress bar for work that lasts. Sweeps report to it; only the fronts decide whether it shows."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any

#: Seconds of work before the bar appears.
PATIENCE = 1.0


class _Meter:
    def __init__(self, forced: bool) -> None:
        self.forced, self.began = forced, monotonic()
        self.sweeps = 0
        self.bar: Any = None

    def show(self, done: int, total: int | None) -> None:
        self.sweeps += done == 0
        if self.bar is None:
            if monotonic() - self.began < PATIENCE:
                return
            from rich.console import Console
            from rich.progress import Progress, TimeElapsedColumn

            console = Console(stderr=True, force_terminal=True if self.forced else None)
            columns = *Progress.get_default_columns()[:3], TimeElapsedColumn()
            self.bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
            self.task = self.bar.add_task("", total=None)
            self.bar.start()
        # A finished task would stop Rich's clock, and the next sweep is still to come.
        shown = done if total is None else min(done, total * 0.999)
        self.bar.update(self.task, description=f"Sweep {self.sweeps}", completed=shown, total=total)


_meter: ContextVar[_Meter | None] = ContextVar("meter", default=None)


def report(done: int, total: int | None) -> None:
    """Say, on the thread that sweeps, how many parts of the sweep are done; 0 starts a sweep."""
    if (meter := _meter.get()) is not None:
        meter.show(done, total)


@contextmanager
def showing(wanted: bool | None) -> Iterator[None]:
    """Show the sweeps made inside on standard error: if `wanted`, or by default in a terminal or notebook."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if _meter.get() is not None or not (watched if wanted is None else wanted):
        yield
        return
    meter = _Meter(forced=not watched)
    token = _meter.set(meter)
    try:
        yield
    finally:
        _meter.reset(token)
        if meter.bar is not None:
            meter.bar.stop()
