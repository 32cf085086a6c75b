"""The rows that a search sees, and fewer rows that stand for many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from phifit.arrays import Floats, Ints

#: Bins of equal size, and further cuts to put where y changes.
_EVEN_BINS, _CUTS = 128, 384
#: A random sample has about this many rows of each level, or all that there are.
_ROWS_PER_LEVEL = 64


@dataclass(frozen=True)
class Sample:
    """Finite rows in memory. `codes` numbers from 0 the levels of each column that indexes a parameter.

    On `wary` rows a residual counts as the largest that the curve's rounding allows. A descent then stops
    on its way to a limit where it would lose more in digits than it gains.
    """

    columns: Mapping[str, Floats]
    y: Floats
    weights: Floats | None = None
    codes: Mapping[str, Ints] = field(default_factory=dict)
    wary: bool = False

    def arrays(self, inputs: Sequence[str]) -> list[Floats]:
        """The inputs, y and any weights, as kernels read them."""
        weights = [] if self.weights is None else [self.weights]
        return [
            np.ascontiguousarray(each, float) for each in (*map(self.columns.get, inputs), self.y, *weights)
        ]

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else self.weights * values

    def moments(self, edges: Ints) -> tuple[Floats, Floats, Floats]:
        """Σw, the mean of y and Σw·(y − mean)² over the rows from each edge to the next."""
        starts, counts = edges[:-1], np.diff(edges)
        mass = counts.astype(float) if self.weights is None else np.add.reduceat(self.weights, starts)
        means = np.add.reduceat(self.weighted(self.y), starts) / mass
        return mass, means, np.add.reduceat(self.weighted(np.square(self.y - means.repeat(counts))), starts)

    def take(self, rows: Ints | slice) -> "Sample":
        columns = {name: column[rows] for name, column in self.columns.items()}
        weights = None if self.weights is None else self.weights[rows]
        codes = {name: codes[rows] for name, codes in self.codes.items()}
        return Sample(columns, self.y[rows], weights, codes, self.wary)


def thinned(sample: Sample, size: int, rng: np.random.Generator) -> Sample:
    """About `size` rows, evenly from the whole. Each input's extremes are among them, to keep the domain."""
    count = len(sample.y)
    if count <= size:
        return sample
    extremes = [find(column) for column in sample.columns.values() for find in (np.argmin, np.argmax)]
    if not sample.codes:
        drawn = ((np.arange(size) + rng.random(size)) * (count / size)).astype(np.int64)
        return sample.take(np.r_[drawn.clip(max=count - 1), np.array(extremes, np.int64)])
    rarest = np.min([np.bincount(codes)[codes] for codes in sample.codes.values()], axis=0)
    chance = (_ROWS_PER_LEVEL / rarest).clip(size / count, 1)
    chance[extremes] = 1
    taken = sample.take(rows := np.flatnonzero(rng.random(count) < chance))
    return replace(taken, weights=taken.weighted(1 / chance[rows]))


def binned(sample: Sample, name: str) -> Sample:
    """Means over runs of the one input, which are short where y changes, so that no narrow feature is lost.

    Unlike a sample, means keep all that the rows say about a faint feature. The cuts are those of the largest
    Haar wavelets, with their parents'.
    """
    sample = sample.take(np.argsort(sample.columns[name]))
    count = len(sample.y)
    weights = np.ones(count) if sample.weights is None else sample.weights
    padded = 1 << (count - 1).bit_length()
    mass, total, gains = np.zeros((3, padded))
    mass[:count], total[:count] = weights, weights * sample.y
    step, best = 2, np.zeros(padded)
    while step * _EVEN_BINS <= padded:
        left, right = mass[::2], mass[1::2]
        mass = left + right
        gain = (total[::2] * right - total[1::2] * left) ** 2 / (left * right * mass)
        gains[step // 2 :: step] = best = np.fmax(gain, np.maximum(best[::2], best[1::2]))
        total, step = total[::2] + total[1::2], 2 * step
    ends = 1 << np.arange(step.bit_length() - 1)
    chosen = np.argpartition(gains, -_CUTS)[-_CUTS:]
    cuts = np.unique(np.r_[np.arange(0, count, step // 2), ends, count - ends, chosen[chosen < count]])
    mass = np.add.reduceat(weights, cuts)
    x, y = (np.add.reduceat(weights * each, cuts) / mass for each in (sample.columns[name], sample.y))
    return Sample({name: x}, y, mass, wary=sample.wary).take(np.flatnonzero(mass))
