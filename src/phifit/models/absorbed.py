"""A model with absorbed categories: its effects, and the model of its other terms alone."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from phifit.absorbed.design import absorbed_in
from phifit.absorbed.links import normalised
from phifit.arrays import Floats
from phifit.models.linear import LinearModel
from phifit.rows.block import Block
from phifit.rows.working_basis import WorkingBasis


@dataclass(frozen=True, eq=False)
class Beside(LinearModel):
    """Fits to the same rows as one model, as from `LinearModel.beside`. `each` has effects of its own."""

    each: tuple[LinearModel, ...] = ()

    @classmethod
    def of(cls, models: Sequence[LinearModel]) -> "Beside":
        joined = models[0].beside(models[1:])
        return cls(**{one.name: getattr(joined, one.name) for one in fields(joined)}, each=tuple(models))

    def fitted(self, block: Block) -> Floats:
        """The block holds the first one's effects."""
        assert block.codes is not None
        values, first = super().fitted(block), absorbed_in(self.design).tables[:, -1]
        for column, model in zip(values.T, self.each, strict=True):
            column += (absorbed_in(model.design).tables[block.codes, -1] - first[block.codes]).sum(axis=0)
        return values


def effects_of(model: LinearModel) -> Floats:
    """Each level's effect, beside the user's coefficients and columns. The first category has the mean."""
    design, slopes = absorbed_in(model.design), _working(model) * model.basis.scale
    effects, levels = design.effects @ np.append(-slopes, 1.0), design.levels_of
    if design.inner.to_user is not None:
        effects[levels.span(levels.categories[0])] += design.inner.to_user[0][0, 1:] @ slopes
    return normalised(levels, design.elimination, effects[:, None])[:, 0]


def at_mean_effects(model: LinearModel) -> LinearModel:
    """The model of a row with the fitted rows' mean effects. It passes through the means."""
    design = absorbed_in(model.design)
    inner, totals = design.inner, design.elimination.totals
    means = totals @ design.effects / totals[: design.elimination.first].sum()
    read = {name for node in filter(None, [*inner.variables, inner.offset]) for name in node.columns()}
    inner = replace(inner, types={name: column for name, column in inner.types.items() if name in read})
    basis = WorkingBasis(inner, np.array([np.r_[0.0, means], np.r_[1.0, model.basis.centre[1]]]))
    working = np.r_[0.0, _working(model)]
    return LinearModel(
        basis, working, basis.user_coef(working), np.ones(basis.width, bool), np.empty((basis.width, 0))
    )


def root_at_mean_effects(model: LinearModel, root: Floats, scale: float) -> Floats:
    """The root of that model's covariance, where the mean has the error that independent rows give it."""
    elimination = absorbed_in(model.design).elimination
    whole = np.pad(root, ((1, 0), (1, 0)))
    whole[0, 0] = scale / np.sqrt(elimination.totals[: elimination.first].sum())
    return whole


def _working(model: LinearModel) -> Floats:
    """Those that `coef` stands for, in which a centred product lends nothing to an absorbed parent."""
    if (to_user := model.design.to_user) is None or model.kept.all():
        return model.working
    return np.asarray(np.linalg.solve(to_user[0], np.nan_to_num(model.coef)) / model.basis.scale)
