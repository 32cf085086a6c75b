"""Whether the training rows determine the prediction at a new row.

They do if every combination of columns that vanishes on them vanishes at the new row too (Searle, 1971,
§5.4). One random mixture of those combinations stands for them all, so the test costs one product a row.
"""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.rows.block import Block

#: The rounding that a column of exact zeros is charged with, so that any value in it counts.
_NO_NOISE = 1e-100


class Estimability(NamedTuple):
    """A row φ is undetermined if |φ·probe| > |φ|·slack + floor. The first axis of each runs over fits."""

    probe: Floats
    slack: Floats
    floor: Floats

    @classmethod
    def of(
        cls,
        null: Floats,
        rounding: Floats,
        shift: Floats,
        noise: Floats,
        leftover: Floats,
        reach: Floats,
        size: Floats,
    ) -> "Estimability":
        """The test that allows for the rounding of the new row, and for what the fit's did to `null`.

        Args:
            null: The vanishing combinations, as fits × combinations × columns.
            rounding: The relative rounding of each column, before `shift` (fits × columns) was taken off.
            noise: The norm that rounding could give each combination on the training rows.
            leftover: The most that each combination can be in one training row.
            reach: The standard error of each coefficient, at a scale of one.
            size: The number of training rows.
        """
        mixture = np.random.default_rng(0).uniform(1, 2, null.shape[1]) / np.maximum(noise, _NO_NOISE)
        own = rounding * np.einsum("fk,fkj->fj", mixture, np.abs(null))
        inherited = reach * ((mixture * noise).sum(axis=1) / np.sqrt(size))[:, None]
        floor = (own * np.abs(shift)).sum(axis=1) + (mixture * leftover).sum(axis=1)
        return cls(np.einsum("fk,fkj->fj", mixture, null), own + inherited, floor)

    @classmethod
    def everywhere(cls, fits: int, width: int) -> "Estimability":
        """The test that every row passes."""
        return cls(np.zeros((fits, width)), np.zeros((fits, width)), np.zeros(fits))

    def undetermined(self, block: Block) -> Mask:
        """Of each row of a block for prediction, under the first fit."""
        slack = self.slack[0]
        allowed = slack[block.dense_at] @ np.abs(block.unpacked()) + self.floor[0]
        if block.sparse is not None:
            allowed += abs(block.sparse_matrix) @ slack
        return np.abs(block.fitted(self.probe[0])) > allowed

    def undetermined_each(self, phi: Floats, fits: Ints) -> Mask:
        """Of each row of `phi`, under its own fit."""
        allowed = np.einsum("ij,ij->i", np.abs(phi), self.slack[fits]) + self.floor[fits]
        return np.abs(np.einsum("ij,ij->i", phi, self.probe[fits])) > allowed
