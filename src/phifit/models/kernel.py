"""Models that are a weighted sum of kernel functions."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.bases.kernel import Kernel
from phifit.data.source import add
from phifit.data.threads import map_merge
from phifit.design.matrix import MatrixDesign
from phifit.models.base import Model
from phifit.rows.block import Block
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.kernel.inputs import Scaling

#: Kernel values that make one thread's task when predicting: a few milliseconds.
TASK_VALUES = 1 << 22
IMPORTANCE_POINTS = 2_000


@dataclass(frozen=True, eq=False)
class KernelModel(Model):
    """offset + Σ coef·k(centre, x), where x is a row as `inputs` scales it. `centres` is inputs × centres."""

    basis: WorkingBasis
    inputs: Scaling
    kernel: Kernel
    centres: Floats
    coef: Floats
    offset: float

    def fitted(self, block: Block) -> Floats:
        out, step = np.empty(block.size), max(TASK_VALUES // max(len(self.coef), 1), 256)
        for run, x in self.inputs.slabs(block):
            tasks, expand = range(0, x.shape[1], step), partial(self._expand, x, step)
            out[run] = np.concatenate(map_merge(expand, tasks, add, None if len(tasks) > 1 else 1))
            # A kernel decays to zero at infinity, which would hide such an input from the caller's check.
            out[run][~np.isfinite(x).all(axis=0)] = np.nan
        return out + self.offset + (0.0 if block.offset is None else block.offset)

    def jacobian(self, block: Block) -> Block:
        """In the offset, if there is an intercept, and in `coef`."""
        values = self.columns(self.inputs(block.dense()[:, : block.width]))
        design = MatrixDesign.of(len(values), self.design.intercept)
        chunk = block.chunk._replace(columns={"X": values.T})
        return Block(chunk, design, WorkingBasis.unshifted(design).centre, fitting=False)

    def columns(self, points: Floats) -> Floats:
        """What each coefficient multiplies, as coefficients × points."""
        return self.kernel.matrix(self.centres, points)

    def magnitude(self) -> float:
        return abs(self.offset) + float(np.abs(self.coef).sum())

    def importance(self, points: Floats, terms: list[slice]) -> Floats:
        """Each term's total effect (Jansen, 1999), by exchanging its inputs between shuffled points."""
        count = max(TASK_VALUES * 16 // (len(self.coef) * len(terms) * (len(points) // 16 + 1)), 32)
        x, shares = points[:, : min(count, IMPORTANCE_POINTS)], np.empty(len(terms))
        usual = self.kernel.expand(self.centres, self.coef, x)
        for number, term in enumerate(terms):
            changed = x.copy()
            changed[term] = np.roll(x[term], 1, axis=1)
            shares[number] = np.square(self.kernel.expand(self.centres, self.coef, changed) - usual).mean()
        return np.minimum(shares / (np.square(np.roll(usual, 1) - usual).mean() or 1.0), 1.0)

    def _expand(self, x: Floats, step: int, start: int) -> list[Floats]:
        return [self.kernel.expand(self.centres, self.coef, x[:, start : start + step])]
