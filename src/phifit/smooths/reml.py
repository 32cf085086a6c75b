"""The strengths of penalties by restricted maximum likelihood (REML), from one Gram matrix.

A penalty Σ dⱼ·(Rⱼ·b)² is a normal prior on independent contrasts Rⱼ·b. With the coefficients and the scale
integrated out, minus the log-likelihood is

    ½·(n − unpenalised)·log(RSS + penalty) + ½·log|ΦᵀWΦ + RᵀDR| − ½·Σ log dⱼ,

whose gradient and Hessian in log d are exact and cheap (Wood, 2011). Newton's method minimises it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dsyevd

from phifit.arrays import Floats, Ints
from phifit.interrupts import checkpoint
from phifit.linalg.penalised import Penalised, Squares

#: A gain in log-likelihood below this changes a curve by a few percent of its standard error.
_SETTLED = 2e-3
#: The longest step in a log strength, and the least curvature that a step is divided by.
_REACH, _FLAT = 5.0, 1e-3
_MAX_STEPS, _MAX_HALVINGS = 60, 6


class Prior(NamedTuple):
    """A penalty on the independent `contrasts` (a row each) of the coefficients of some `columns`.

    Its strengths are d = Σₘ exp(offsets[m] + slopes[m]·θ). The parameters θ have a normal prior of their own
    about 0, with this `precision`, which keeps them finite where the data is indifferent.
    """

    columns: Ints
    contrasts: Floats
    offsets: Floats
    slopes: Floats
    precision: Floats

    def root(self, theta: Floats) -> Floats:
        """The penalty is ‖root · b[columns]‖²."""
        return self.contrasts * np.sqrt(np.exp(self.offsets + self.slopes @ theta).sum(axis=0))[:, None]

    def stronger(self, theta: Floats, factor: float) -> Floats:
        """The parameters at which every strength that they decide is so many times as large."""
        slopes = self.slopes.reshape(-1, theta.size)
        return np.asarray(theta + np.linalg.lstsq(slopes, np.full(len(slopes), np.log(factor)))[0])

    def with_fixed(self, contrasts: Floats, strengths: Floats) -> "Prior":
        """With more contrasts, whose strengths are given."""
        if not len(contrasts):
            return self
        parts = len(self.offsets)
        return self._replace(
            contrasts=np.vstack([self.contrasts, contrasts]),
            offsets=np.hstack([self.offsets, np.tile(np.log(strengths / parts), (parts, 1))]),
            slopes=np.pad(self.slopes, [(0, 0), (0, len(contrasts)), (0, 0)]),
        )


class Choice(NamedTuple):
    """Each prior's parameters and the degrees of freedom that its contrasts use; the criterion; the fit."""

    thetas: list[Floats]
    used: list[float]
    criterion: float
    fit: Penalised


class _Point(NamedTuple):
    theta: Floats
    criterion: float
    shares: Floats
    root: Floats
    fit: Penalised


class Reml:
    """The criterion of some priors, for `n` rows and `width` columns."""

    def __init__(self, priors: Sequence[Prior], width: int, n: float) -> None:
        self.rows = _slices([len(prior.contrasts) for prior in priors])
        self.parameters = _slices([len(prior.precision) for prior in priors])
        rank, count = self.rows[-1].stop, self.parameters[-1].stop
        parts = max(len(prior.offsets) for prior in priors)
        self.contrasts, self.precision = np.zeros((rank, width), order="F"), np.zeros((count, count))
        self.offsets, self.slopes = np.full((parts, rank), -np.inf), np.zeros((parts, rank, count))
        for prior, rows, own in zip(priors, self.rows, self.parameters, strict=True):
            self.contrasts[rows, prior.columns], self.precision[own, own] = prior.contrasts, prior.precision
            self.offsets[: len(prior.offsets), rows] = prior.offsets
            self.slopes[: len(prior.offsets), rows, own] = prior.slopes
        self.spare = max(n - (width - rank), 0.0)

    def minimum(self, squares: Squares, start: Sequence[Floats], steps: int = _MAX_STEPS) -> Choice:
        """The nearest minimum, or where so many steps towards it end."""
        here = self._at(squares, np.concatenate(start))
        for remaining in range(steps, -1, -1):
            checkpoint()
            gradient, hessian, shrunk = self._derivatives(here)
            values, vectors, _ = dsyevd(hessian)
            along = gradient @ vectors
            step = -vectors @ (along / np.maximum(np.abs(values), np.abs(along) / _REACH + _FLAT))
            if not remaining or -gradient @ step < _SETTLED:
                break
            trials = (self._at(squares, here.theta + step / 2**k) for k in range(_MAX_HALVINGS))
            if (better := next((one for one in trials if one.criterion < here.criterion), None)) is None:
                break
            here = better
        used = [max(float((1 - shrunk[rows]).sum()), 0.0) for rows in self.rows]
        return Choice([here.theta[own] for own in self.parameters], used, here.criterion, here.fit)

    def criterion(self, squares: Squares, thetas: Sequence[Floats]) -> float:
        return self._at(squares, np.concatenate(thetas)).criterion

    def root(self, thetas: Sequence[Floats]) -> Floats:
        """That of all the penalties."""
        strengths = np.exp(self.offsets + self.slopes @ np.concatenate(thetas)).sum(axis=0)
        return np.asarray(self.contrasts * np.sqrt(strengths)[:, None])

    def _at(self, squares: Squares, theta: Floats) -> _Point:
        parts = np.exp(self.offsets + self.slopes @ theta)
        strengths = parts.sum(axis=0)
        root = self.contrasts * np.sqrt(strengths)[:, None]
        fit = squares.penalised(root)
        twice = (
            self.spare * np.log(fit.value or 1.0) - np.log(strengths).sum() + theta @ self.precision @ theta
        )
        criterion = float(twice / 2 - np.log(np.abs(fit.whiten.diagonal())).sum())
        return _Point(theta, criterion, parts / strengths, root, fit)

    def _derivatives(self, point: _Point) -> tuple[Floats, Floats, Floats]:
        """The gradient and the Hessian in θ, and the share of each contrast that the penalty decides."""
        theta, _, shares, root, fit = point
        turned = dtrmm(1.0, fit.whiten, root, side=1)
        posterior = turned @ turned.T
        # Each contrast in units of its prior standard deviation.
        sizes = root @ fit.coef * np.sqrt(self.spare / (fit.value or 1.0))
        shrunk, squares = posterior.diagonal(), sizes * sizes
        first = (squares + shrunk - 1) / 2
        weighted = self.slopes * shares[:, :, None]
        rates = weighted.sum(axis=0)
        moved, pooled, flat = rates * sizes[:, None], squares @ rates, (-1, theta.size)
        hessian = (
            rates.T @ (rates - np.square(posterior) @ rates) / 2
            + (weighted * first[:, None]).reshape(flat).T @ self.slopes.reshape(flat)
            - moved.T @ posterior @ moved
            - pooled * pooled[:, None] / (2 * self.spare or 1.0)
        )
        return first @ rates + self.precision @ theta, hessian + self.precision, shrunk


def _slices(sizes: Sequence[int]) -> list[slice]:
    stops = np.cumsum(sizes).tolist()
    return [slice(stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]
