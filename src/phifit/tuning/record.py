"""What "auto" chose, and why."""

from dataclasses import dataclass

import numpy as np

from phifit.arrays import Floats
from phifit.notes import Note

MINIMUM, ONE_ERROR = "minimum", "one standard error"


@dataclass(frozen=True)
class Curve:
    """The cross-validated score of each of `values`, and the one `chosen` by `rule`.

    `name` is the term as it was written, or else the `kind`: "degree", "centres", "knots", "bandwidth" or
    "strength". `errors` are the scores' standard errors; leaving one row out gives none.
    """

    name: str
    kind: str
    values: tuple[int | float, ...]
    scores: tuple[float, ...]
    errors: tuple[float, ...]
    chosen: int | float
    rule: str = MINIMUM


@dataclass(frozen=True)
class Selection:
    """A curve for each choice, in the order in which they were made.

    `criterion` says what was measured on `rows` rows, held out in `folds` folds, or one by one if that is 0.
    """

    curves: tuple[Curve, ...]
    folds: int
    criterion: str
    notes: tuple[Note, ...] = ()
    rows: int = 0
    #: The error of the final fit on rows that it did not see, where that was measured apart from the curves.
    held_out: float | None = None

    @property
    def score(self) -> float:
        """The held-out error, or else the score of the last choice."""
        if self.held_out is not None:
            return self.held_out
        last = self.curves[-1]
        return last.scores[np.abs(np.subtract(last.values, last.chosen)).argmin()]

    @property
    def tuned(self) -> tuple[str, ...]:
        """What was chosen."""
        return tuple(curve.name for curve in self.curves)

    bandwidths = property(lambda self: self._tried("bandwidth")[0])
    bandwidth_scores = property(lambda self: self._tried("bandwidth")[1])
    strengths = property(lambda self: self._tried("strength")[0])
    strength_scores = property(lambda self: self._tried("strength")[1])

    def _tried(self, kind: str) -> Floats:
        """Values and scores, which are empty for a setting that was given."""
        return np.array(next(((x.values, x.scores) for x in self.curves if x.kind == kind), ((), ())))
