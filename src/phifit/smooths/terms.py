"""A line for each smooth: its effective degrees of freedom, and the test that it is flat.

The test is Wald's on the curve's values, in as many of their least certain directions as the penalty leaves
free. The others it has shrunk to nothing, and counting them would only cost power (Wood, 2013).
"""

from math import ceil, sqrt

import numpy as np

from phifit.arrays import Floats
from phifit.inference.distributions import f_tail
from phifit.objective.covariance import Covariance
from phifit.smooths.posterior import Posterior
from phifit.smooths.record import SmoothTerm

#: A direction counts from this share of a degree of freedom. Each beyond the first was freed because the data
#: happened to lean that way, and is charged this much more. Both are set by simulating the size of the test.
_SLIGHT, _CHOSEN = 0.2, 1 / 3


def smooth_terms(
    posterior: Posterior, coef: Floats, shares: tuple[Floats, Floats], errors: Covariance | None
) -> tuple[SmoothTerm, ...]:
    """`shares` are `Posterior.shares`."""
    problem, gram, found = posterior.problem, posterior.gram, []
    names, others = problem.rows.basis.design.names, np.ones(coef.size, bool)
    for block in problem.blocks:
        others[block.columns] = False
    norms = np.sqrt(gram.diagonal()[:-1][others]).clip(1e-150)
    across = gram[:-1, :-1][others] / norms[:, None]
    explained = np.linalg.lstsq(across[:, others] / norms, across)[0]
    # A smoother takes more of the noise into its fit than its trace says: the residuals keep n − tr(2F − F²)
    # variances. That tells among few rows, unless the spread is known.
    spare, left = (problem.rows.totals.n - each.sum() for each in shares)
    understated = max(left / spare, 0.0) if errors and errors.df < np.inf and spare > 0 else 1.0
    for columns in (np.array(block.columns) for block in problem.blocks):
        first, second = (names[j] for j in columns[:2])
        cut = [a == b for a, b in zip(first, second, strict=True)].index(False)
        edf, rank = (float(each[columns].sum()) for each in shares)
        df = min(max(ceil(rank + _CHOSEN * (rank - 1) - _SLIGHT), 1), columns.size)
        test = tuple[float, ...]()
        if errors is not None and errors.root is not None and df < errors.df:
            centred = gram[columns][:, columns] - across[:, columns].T @ explained[:, columns]
            test = _tested(centred, coef[columns] * sqrt(understated), errors.root[columns], df, errors.df)
        found.append(SmoothTerm(first[: cut - 1] + first[cut + 2 :], edf, columns.size, df, *test))
    return tuple(found)


def _tested(gram: Floats, coef: Floats, root: Floats, df: int, spare: float) -> tuple[float, ...]:
    squares, axes = np.linalg.eigh(gram)
    values = (axes * np.sqrt(squares.clip(0))).T
    turned = values @ root
    variances, directions = np.linalg.eigh(turned @ turned.T)
    if not variances[-df] > 1e-14 * variances[-1]:
        return ()
    statistic = float((np.square(values @ coef @ directions[:, -df:]) / variances[-df:]).mean())
    return statistic, f_tail(statistic, df, spare)
