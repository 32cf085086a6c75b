"""An oracle for penalised fits: a plain interior-point method in 100-digit arithmetic."""

from decimal import Decimal, localcontext

import numpy as np

#: Stands for an infinite bound on a multiplier.
HUGE = 1e30
_exact = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])


def precise_optimum(terms, root):
    """Minimise ‖root·b‖²/2 + Σ max(d·r − c·d²/2 over low ≤ d ≤ high), with r = y − A·b.

    Each of the `terms` is (A, y, low, high, c).
    """
    with localcontext(prec=100):
        A, root = _exact(np.vstack([term[0] for term in terms])), _exact(root)
        y, low, high, c = (
            _exact(np.concatenate([np.broadcast_to(term[k], len(term[0])) for term in terms]))
            for k in range(1, 5)
        )
        hessian, b, room = root.T @ root, 0 * A[0], np.minimum((high - low) / 2, 1)
        d = np.clip(0 * y, low + room, high - room)
        below, above = 1 / (d - low), 1 / (high - d)
        while (mean := (below @ (d - low) + above @ (high - d)) / (2 * y.size)) > 1e-45:
            aim, under, over = mean / 20, d - low, high - d
            weights = 1 / (c + below / under + above / over)
            q = y - A @ b - c * d + aim / under - aim / over
            move = _solved(hessian + (A.T * weights) @ A, (d + weights * q) @ A - hessian @ b)
            change = weights * (q - A @ move)
            lower, upper = (aim - below * change) / under - below, (aim + above * change) / over - above
            rates = np.concatenate([-change / under, change / over, -lower / below, -upper / above])
            step = 1 / max(Decimal(1), rates.max() * Decimal("1.05"))
            b, d, below, above = (
                b + step * move,
                d + step * change,
                below + step * lower,
                above + step * upper,
            )
        return b.astype(float)


def _solved(matrix, side):
    table = np.column_stack([matrix, side])
    for k in range(len(side)):
        row = table[k] / table[k, k]
        table -= np.outer(table[:, k], row)
        table[k] = row
    return table[:, -1]
