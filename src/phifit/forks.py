"""Polars' threads do not survive a fork, and a child that asks them for work waits for ever.

Polars cannot be asked whether they have started, so they are known by their names. A test fails if those
change, and the dependency on Polars has an upper bound.
"""

import glob
import os
import sys
from contextlib import suppress

from phifit.errors import DataError

_POOL_THREADS = ("polars-0", "async-executor")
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


def _look_for_threads() -> None:
    names = []
    for path in glob.glob("/proc/self/task/*/comm") if "polars" in sys.modules else ():
        with suppress(OSError), open(path) as name:
            names.append(name.read())
    # Where threads cannot be listed, a loaded Polars is taken to be running.
    _state["running"] = (
        any(name.startswith(_POOL_THREADS) for name in names) if names else "polars" in sys.modules
    )


if sys.platform != "win32":
    os.register_at_fork(
        before=_look_for_threads, after_in_child=lambda: _state.update(lost=any(_state.values()))
    )
