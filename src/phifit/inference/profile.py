"""Profile intervals at any level, from the limits at a ladder of levels, which a saved model keeps."""

from dataclasses import dataclass, replace

import numpy as np

from phifit.arrays import Floats
from phifit.inference.distributions import t_multiplier
from phifit.inference.errors.known_spread import METHOD
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate, Trace
from phifit.objective.problem import Problem

#: At these the limits are exact, and between them good to about four digits.
LEVELS = 0.5, 0.68, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 0.9999, 0.999999


@dataclass(frozen=True, eq=False)
class Profile:
    """`ends` is levels × (lower, upper) × parameters. `training` fills a level in when it is first needed."""

    centre: Floats
    variance: float
    df: float
    ends: Floats
    training: Trace | None = None

    @staticmethod
    def of(problem: Problem, estimate: Estimate, errors: Covariance | None) -> "Profile | None":
        """None where the errors do not rest on the sum of squares, as robust and clustered ones do not."""
        weighting, trace = problem.rows.weighting, estimate.trace
        if errors is None or trace is None or weighting.cluster or (weighting.rule and weighting.rule.curve):
            return None
        if errors.method not in ("auto", "classical", METHOD) or any(
            x.code == "exact_fit" for x in errors.notes
        ):
            return None
        df = np.inf if weighting.known_spread else trace.df
        if not df > 0 or not (variance := 1.0 if weighting.known_spread else estimate.objective / df) > 0:
            return None
        return Profile(trace.theta, variance, df, np.full((len(LEVELS), 2, trace.theta.size), np.nan), trace)

    def limits(self, level: float) -> Floats:
        """The lower and the upper limit of each parameter."""
        wanted = float(t_multiplier(level, self.df))
        if level in LEVELS:
            return self._rung(LEVELS.index(level)).copy()
        above = int(np.searchsorted(LEVELS, level))
        first = min(max(above - 2, 0), len(LEVELS) - 4)
        ends = np.array([self._rung(first + k) for k in range(4)])
        rungs = np.array([t_multiplier(one, self.df) for one in LEVELS[first : first + 4]])
        # A hyperbolic profile, as of a ratio, makes t over the distance a straight line in t.
        shares = [
            np.prod((wanted - np.delete(rungs, k)) / (t - np.delete(rungs, k))) for k, t in enumerate(rungs)
        ]
        inner = self._rung(above - 1) if above else np.array([self.centre, self.centre])
        outer = self._rung(above) if above < len(LEVELS) else np.array([[-np.inf], [np.inf]]) + self.centre
        with np.errstate(all="ignore"):
            found = self.centre + wanted / np.tensordot(shares * rungs, 1 / (ends - self.centre), 1)
            # Beside a limit that is infinite or at a bound, only the wider neighbour is safe.
            smooth = np.isfinite(ends).all(axis=0) & (np.diff(ends, axis=0) != 0).all(axis=0)
            return np.where(smooth & ((found - inner) * (outer - found) >= 0), found, outer)

    def detached(self) -> "Profile":
        return replace(self, ends=np.array([self._rung(k) for k in range(len(LEVELS))]), training=None)

    def _rung(self, number: int) -> Floats:
        if self.training is not None and np.isnan(self.ends[number]).all():
            self.ends[number] = self.training(self.variance * t_multiplier(LEVELS[number], self.df) ** 2)
        return self.ends[number]
