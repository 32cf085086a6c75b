"""Ctrl-C during a long compiled call."""

import signal
import threading

import numpy as np
import pytest

import phifit
from phifit import interrupts
from phifit.losses import squared
from phifit.solvers.qp import simplex


def test_the_caller_is_interrupted_while_a_call_lasts_and_the_work_ends_at_its_next_sweep(monkeypatch):
    returned, workers, went_on = threading.Event(), [], []

    def solver(problem):
        workers.append(threading.current_thread())
        signal.raise_signal(signal.SIGINT)
        returned.wait(30)
        problem.rows.sweep(lambda block: 0)
        went_on.append(True)

    monkeypatch.setattr(squared, "solve_least_squares", solver)
    X = np.random.default_rng(0).normal(size=(600, interrupts.LONG_WIDTH))
    with pytest.raises(KeyboardInterrupt):
        phifit.fit(X, X[:, 0])
    (worker,) = workers
    assert worker is not threading.main_thread() and worker.is_alive()
    returned.set()
    worker.join()
    assert not went_on


def test_results_and_errors_come_back_from_the_other_thread():
    assert interrupts.interruptible(interrupts.LONG_WIDTH, lambda: 3) == 3
    with pytest.raises(ZeroDivisionError):
        interrupts.interruptible(interrupts.LONG_WIDTH, lambda: 1 / 0)


def test_the_simplex_may_pause_after_every_pivot(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(301, 8)), rng.normal(size=301)
    whole = phifit.fit(X, y, loss="l1", se=None)
    monkeypatch.setattr(simplex, "CALL_WORK", 1)
    assert phifit.fit(X, y, loss="l1", se=None).coef == pytest.approx(whole.coef, rel=1e-12)
