"""The fitted function: all that predicting needs, and no training row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.data.source import Chunk
from phifit.linalg.basis import Basis
from phifit.linalg.block import Block
from phifit.linalg.factor import Factor


@dataclass(frozen=True, eq=False)
class Model:
    """`working` holds the coefficients in the working basis, and `coef` the same in the user's units.

    Both have a leading axis if there are several responses or levels. Columns that are not `kept`
    are redundant: 0 in `working`, NaN in `coef`. `null` holds, for each, a working combination that
    vanishes on the training rows.
    """

    basis: Basis
    working: Floats
    coef: Floats
    kept: Mask
    null: Floats

    @classmethod
    def of(cls, basis: Basis, working: Floats, factor: Factor | None, low: Floats | None = None) -> "Model":
        """The model with these working coefficients: one set, or one per response or per level."""
        if working.ndim == 1:
            coef = basis.user_coef(working, low)
        else:
            responses = basis.response_shift.size
            lows = np.zeros_like(working) if low is None else low
            coef = np.array([basis.user_coef(one, lows[k], k % responses) for k, one in enumerate(working)])
        if factor is None:
            return cls(basis, working, coef, np.ones(basis.width, bool), np.empty((basis.width, 0)))
        if factor.null.size:
            coef = _without_redundant(coef.T, basis, factor.kept, factor.null).T
        return cls(basis, working, coef, factor.kept, factor.null)

    @property
    def names(self) -> tuple[str, ...]:
        return self.basis.design.names

    @property
    def aliased(self) -> tuple[str, ...]:
        return tuple(self.names[j] for j in np.flatnonzero(~self.kept)) if self.null.size else ()

    def user_directions(self, directions: Floats) -> Floats:
        """Changes of the working coefficients, one a column, as changes of `coef`."""
        user = self.basis.user_directions(directions)
        return _without_redundant(user, self.basis, self.kept, self.null) if self.null.size else user

    def fitted(self, block: Block) -> Floats:
        """The prediction for each row of a block."""
        shift = self.basis.response_shift
        values = block.fitted(self.working) if self.working.ndim == 1 else block.product(self.working.T)
        values += shift
        return values

    def predict(self, new: Any) -> Floats:
        return self.basis.evaluate(self.fitted, new)

    def predict_chunk(self, chunk: Chunk) -> Floats:
        return self.basis.evaluate_chunk(self.fitted, chunk)

    def design(self, new: Any) -> Floats:
        """Φ in the user's units."""
        return Basis.unshifted(self.basis.design.uncentred()).evaluate(Block.dense, new)


def _without_redundant(user: Floats, basis: Basis, kept: Mask, null: Floats) -> Floats:
    """Centring a product lends its parents a coefficient; where a parent is redundant, pass that on."""
    if basis.design.to_user is not None and user[~kept].any():
        vanishing = basis.user_directions(null)
        vanishing /= np.abs(vanishing[~kept]).max(axis=0).clip(np.finfo(float).tiny)
        user = user - vanishing @ np.linalg.lstsq(vanishing[~kept], user[~kept])[0]
    user[~kept] = np.nan
    return user
