"""The straight lines that a smooth's penalty leaves free, where the data does not decide them either."""

from collections.abc import Sequence
from itertools import chain
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from phifit.arrays import Floats, Ints
from phifit.design.base import Design
from phifit.linalg.factorisation import SURE_SHARE, surely_kept


class Lines(NamedTuple):
    """Holding the `contrasts` (a row each, on one curve's columns) at 0 changes no fitted value.

    A slope that another term has, as in x + s(x), is left to that term. One that no row shows, as in a level
    with one value of x, makes a column `redundant`, with a vanishing combination in `null`.
    `repeated` counts the columns outside the smooths that others there determine, which cost no freedom.
    """

    contrasts: Floats
    redundant: Ints
    null: Floats
    repeated: int

    @classmethod
    def of(cls, gram: Floats, design: Design, curves: Sequence[tuple[range, Floats]]) -> "Lines":
        """From ΦᵀWΦ, and each curve's columns with the coefficients of its lines."""
        axes = np.eye(len(gram))
        owned = [(columns, line @ axes[columns]) for columns, lines in curves for line in lines]
        free = np.vstack([axes[~design.smooth], *(line for _, line in owned)])
        sure = surely_kept(free @ gram @ free.T, np.arange(len(free))) - (len(free) - len(owned))
        repeated = len(free) - len(owned) - int((sure < 0).sum())
        levels = axes[[*range(design.intercept), *chain(*design.indicators)]]
        contrasts, vanishing = [axes[:0]], [axes[:0]]
        for k in np.setdiff1d(np.arange(len(owned)), sure):
            columns, line = owned[k]
            known = np.vstack([levels, *(other for own, other in owned[:k] if own == columns)])
            rest = line - np.linalg.lstsq(known @ gram @ known.T, known @ gram @ line)[0] @ known
            if (squares := rest @ gram @ rest) > SURE_SHARE * (line @ gram @ line):
                contrasts.append(gram[columns] @ rest @ axes[columns] / sqrt(squares))
            else:
                vanishing.append(rest)
        null, redundant = np.vstack(vanishing), np.empty(0, int)
        if null.size:
            redundant = np.sort(qr(null * design.smooth, mode="r", pivoting=True)[1][: len(null)])
            null[:] = np.linalg.solve(null[:, redundant], null)
        pins = axes[redundant] * sqrt(gram.diagonal()[design.smooth].mean())
        return cls(np.vstack([*contrasts, pins]), redundant, null.T, repeated)

    def on(self, columns: range) -> Floats:
        """One curve's contrasts."""
        own = self.contrasts[:, columns]
        return own[own.any(axis=1)]
