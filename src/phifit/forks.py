"""Polars' threads do not survive a fork, and a child that asks them for work waits for ever.

Polars cannot be asked whether they have started, so they are known by their names. A test fails if those
change, and the dependency on Polars has an upper bound.
"""

import glob
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from phifit.errors import DataError

_POOL_THREAD = re.compile(r"polars-\d|async-executor|tokio-r")
#: Seconds that a fork waits for new threads to name themselves.
_PATIENCE = 2.0
_state = {"running": False, "lost": False}


def polars_works() -> bool:
    """False in a process that was forked while Polars' threads were running."""
    return not _state["lost"]


def require_polars(what: str) -> None:
    if _state["lost"]:
        raise DataError(
            "forked_polars",
            f"{what} needs Polars, which cannot run in a process that was forked after using it. Start the "
            'processes with multiprocessing.get_context("spawn") or joblib, or pass a pandas frame.',
        )


def _threads() -> Iterator[tuple[str, bool]]:
    """Each thread's name, and whether it may yet take another.

    A new thread bears its maker's name until it has run. One that sleeps, or has used a tick of the clock,
    is past that point.
    """
    for path in glob.glob("/proc/self/task/*/stat"):
        with suppress(OSError), open(path, errors="replace") as file:
            head, _, tail = file.read().rpartition(")")
            (number, _, name), fields = head.partition(" ("), tail.split()
            new = fields[:1] == ["R"] and fields[11:13] == ["0", "0"]
            yield name, new and int(number) != threading.get_native_id()


def _polars_runs() -> bool:
    """Where threads cannot be listed, or one stays without its name, a loaded Polars is taken to run."""
    deadline = time.monotonic() + _PATIENCE
    while (threads := list(_threads())) and time.monotonic() < deadline:
        if any(_POOL_THREAD.match(name) for name, _ in threads):
            break
        if not any(new for _, new in threads):
            return False
        time.sleep(0.001)
    return True


if sys.platform != "win32":
    os.register_at_fork(
        before=lambda: _state.update(running="polars" in sys.modules and _polars_runs()),
        after_in_child=lambda: _state.update(lost=any(_state.values())),
    )
