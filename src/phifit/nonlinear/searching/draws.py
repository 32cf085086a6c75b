"""Trial points: an equation's plan, carried out on random numbers and rows."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.descent import Descent
from phifit.nonlinear.evaluating.graph import address
from phifit.nonlinear.evaluating.program import Program
from phifit.nonlinear.evaluating.sample import Sample
from phifit.nonlinear.searching.chance import FIRST_RANDOM, GREATEST, LEAST
from phifit.nonlinear.searching.plan import plan_of
from phifit.nonlinear.searching.spectrum import Spectrum

#: One stream of random numbers for all groups; or one for each, whose draws then do not depend on the others.
Streams = np.random.Generator | Mapping[int, np.random.Generator]


class Drawer:
    """Draws for any group of a descent's rows. Periodograms come from the `whole` rows, if given."""

    def __init__(self, descent: Descent, rng: Streams, whole: Sample | None) -> None:
        program, sample, edges = descent.program, descent.sample, descent.edges
        self._program, self._sample, self._edges = program, sample, edges
        self._rng, self._whole, self._spectra = rng, whole, dict[tuple[int, Node], Spectrum]()
        self.plan = plan_of(program, bool(np.isfinite(descent.bounds).any()))
        self._firsts = [slot.first for slot in program.slots]
        self._depths, self._scalars = np.log(np.diff(edges)), descent.bounds.T[self._firsts].flatten()
        values = np.array([*map(sample.columns.get, program.inputs), sample.y], float)
        ends = (extreme.reduceat(values, edges[:-1], axis=1) for extreme in (np.minimum, np.maximum))
        self._values = np.concatenate([values, *ends], axis=1)

    def draw(self, groups: Ints, kept: Floats, base: Floats | None = None) -> Floats:
        """`kept`, whose first axis follows `groups`, with draws in the place of its NaNs.

        They are guided by what each point of `base` leaves unfitted. Linear values are 0.
        """
        plan, flat = self.plan, kept.reshape(-1, kept.shape[-1])
        total, count = len(flat), len(flat) // len(groups)
        uniforms = self._uniforms(groups, count)
        rows = self._rows(groups, uniforms[plan.uniforms :].reshape(plan.rows, -1, count), base)
        frequencies = np.empty((len(plan.waves), len(groups), count))
        for chain, group in enumerate(groups.tolist() if plan.waves else ()):
            frequencies[:, chain] = self._frequencies(group, None if base is None else base[chain], count)
        at_rows, given = self._values.take(rows.ravel(), axis=1), flat.T[self._firsts].copy()
        kinds = uniforms, at_rows, given, frequencies, self._depths[groups].repeat(count)
        columns = np.array([*map(address, kinds)])[plan.kinds] + plan.places * (8 * total)
        values = np.zeros((len(self._firsts), total))
        values[plan.slots] = plan.listing.tabulate_at(columns, total, self._scalars)
        return np.where(np.isnan(flat), values.T[:, self._program.slot_of], flat).reshape(kept.shape)

    def _uniforms(self, groups: Ints, count: int) -> Floats:
        """A column for each draw. A group's chains are side by side."""
        size = self.plan.uniforms + self.plan.rows
        if not isinstance(self._rng, Mapping):
            return self._rng.random((size, len(groups) * count))
        chains = Counter(groups.tolist()).items()
        return np.hstack([self._rng[group].random((size, each * count)) for group, each in chains])

    def _rows(self, groups: Ints, shares: Floats, base: Floats | None) -> Ints:
        """Places in the table of values, for uniform `shares`."""
        starts, stops = self._edges[groups, None], self._edges[groups + 1, None]
        rows = (starts + shares * (stops - starts)).astype(np.int64)
        rows[LEAST] = len(self._sample.y) + groups[:, None]
        rows[GREATEST] = rows[LEAST] + (len(self._edges) - 1)
        guided, shares = rows[FIRST_RANDOM::2], shares[FIRST_RANDOM::2]
        for chain, theta in enumerate(() if base is None else base):
            part = self._of_group(groups[chain])
            chances = _chances(part.weighted(self._residuals(part, theta) ** 2))
            guided[:, chain] = starts[chain] + chances[:-1].searchsorted(shares[:, chain])
        return rows

    def _frequencies(self, group: int, theta: Floats | None, count: int) -> Floats:
        waves, mixed, rows = self.plan.waves, self.plan.mixed, self._whole or self._of_group(group)
        rng = self._rng[group] if isinstance(self._rng, Mapping) else self._rng
        # Of mixed waves, the peak that the present fit has taken may be half of a pair.
        residuals = rows.weighted(self._residuals(rows, None if mixed and rng.random() < 0.5 else theta))
        drawn = np.empty((len(waves), count))
        for wave in dict.fromkeys(waves):
            if (group, wave) not in self._spectra:
                x = Program.of(wave).evaluate(np.empty(0), rows.columns, jacobian=False)[0]
                self._spectra[group, wave] = Spectrum(x)
            same = [each == wave for each in waves]
            drawn[same] = self._spectra[group, wave].draw(residuals, (sum(same), count), mixed, rng)
        return drawn

    def _of_group(self, group: int) -> Sample:
        return self._sample.take(slice(self._edges[group], self._edges[group + 1]))

    def _residuals(self, rows: Sample, theta: Floats | None) -> Floats:
        if theta is not None:
            residuals = rows.y - self._program.evaluate(theta, rows.columns, rows.codes, jacobian=False)[0]
            if np.isfinite(residuals).all():
                return residuals
        return rows.y - rows.y.mean()


def _chances(squares: Floats) -> Floats:
    """Running sums up to 1: a third evenly, the rest by each row's loss."""
    shares, even = squares / squares.sum(), 1 / len(squares)
    return ((2 * np.where(shares >= 0, shares, even) + even) / 3).cumsum()
