"""Timing phifit beside its peers on the same data, with the answers checked equal.

A suite is a module in `suites/` with a function `cases()` that yields `Case`s. Yielding lazily means
that only one case's data is in memory at a time.
"""

import gc
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

#: Seconds of repeats after which the best time so far stands.
BUDGET = 0.3
#: Idle BLAS threads spin for about this long after a call, on the cores that the next contender needs.
SETTLE = 0.12
#: The name, among a case's peers, of a pass that only reads the data: the floor under any method.
READ = "one read"


@dataclass(frozen=True)
class Timed:
    """An answer whose time was taken elsewhere: inside R, say, without its start-up."""

    answer: Any
    seconds: float


@dataclass(frozen=True)
class Case:
    """One job. Each contender returns an answer to compare (coefficients, an objective), or a `Timed` one.

    `make` builds the data and returns (ours, peers by name). Answers agree if they are within
    `tolerance` of ours, relative to our largest value; with `minimised`, ours may also be lower.
    """

    name: str
    make: Callable[[], tuple[Callable[[], Any], Mapping[str, Callable[[], Any]]]]
    target: float = 2.0
    tolerance: float = 1e-7
    minimised: bool = False
    #: Turns any contender's answer into the numbers to compare, outside the timing.
    score: Callable[[Any], Any] = np.asarray


@dataclass
class Result:
    name: str
    target: float
    seconds: float
    megabytes: float
    read: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    #: Peers that gave no answer or another one, and so have no time.
    excluded: dict[str, str] = field(default_factory=dict)


def best_time(work: Callable[[], Any]) -> tuple[Any, float]:
    """The answer and the least of several times. The first run is a warm-up unless it takes seconds."""
    gc.collect()
    time.sleep(SETTLE)
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < BUDGET:
        start = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - start)
        if isinstance(answer, Timed):
            return answer.answer, answer.seconds
        if min(times) > 10 * BUDGET:
            break
    return answer, min(times)


def peak_megabytes(work: Callable[[], Any]) -> float:
    """The most memory that Python and NumPy held during `work`, beyond what they held before."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def run(case: Case) -> Result:
    ours, peers = case.make()
    megabytes = (ours(), peak_megabytes(ours))[1]
    answer, seconds = best_time(ours)
    result, expected = (
        Result(case.name, case.target, seconds, megabytes),
        np.asarray(case.score(answer), float),
    )
    for name, peer in peers.items():
        try:
            answer, seconds = best_time(peer)
        except Exception as error:
            result.excluded[name] = f"failed ({type(error).__name__})"
            continue
        if name == READ:
            result.read = seconds
            continue
        difference = (np.asarray(case.score(answer), float) - expected) / (np.abs(expected).max() or 1.0)
        if np.abs(difference).max() <= case.tolerance:
            result.peers[name] = seconds
        elif case.minimised and difference.min() > 0:
            result.excluded[name] = f"stopped {difference.max():.0e} above the optimum, in {seconds:.3g} s"
        else:
            result.excluded[name] = f"DIFFERS by {np.abs(difference).max():.0e}, in {seconds:.3g} s"
    return result


def r_peer(library: str, call: str, X: np.ndarray, y: np.ndarray, limit: float = 60) -> Callable[[], Timed]:
    """A peer that evaluates `call` in R, with `X`, `X1` (X after a column of ones) and `y` defined.

    `call` gives a numeric vector. It is timed inside R, as `best_time` would.
    """

    def work() -> Timed:
        if shutil.which("Rscript") is None:
            raise FileNotFoundError("Rscript")
        with tempfile.TemporaryDirectory() as folder:
            np.column_stack([y, X]).T.astype(float).tofile(Path(folder, "in"))
            script = f"""
                suppressMessages(library({library})); n <- {len(y)}
                M <- matrix(readBin("in", "double", file.size("in") / 8), n)
                y <- M[, 1]; X <- M[, -1, drop = FALSE]; X1 <- cbind(1, X); times <- c()
                while (length(times) < 2 || sum(times) < {BUDGET}) {{
                  start <- Sys.time(); answer <- suppressWarnings({call})
                  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
                  if (min(times) > {5 * BUDGET}) break
                }}
                writeBin(c(min(times), as.double(answer)), "out")"""
            subprocess.run(
                ["Rscript", "-e", script], cwd=folder, check=True, capture_output=True, timeout=limit
            )
            out = np.fromfile(Path(folder, "out"))
        return Timed(out[1:], float(out[0]))

    return work


def linear_data(n: int, p: int, seed: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian inputs, a linear signal and Gaussian noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, 1 + X @ rng.standard_normal(p) + rng.standard_normal(n)


def shape(n: int, p: int) -> str:
    """1M×20."""
    rows = f"{n // 10**6}M" if n >= 10**6 else f"{n // 1000}k" if n >= 10_000 else f"{n:,}"
    return f"{rows}×{p}"
