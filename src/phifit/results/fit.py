"""`Fit`: the result of `phifit.fit`."""

from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.inference.errors import Covariance
from phifit.objective.losses import Loss
from phifit.results.model import Model
from phifit.results.notes import redundancy_notes, row_notes
from phifit.solvers.estimate import Estimate, Problem, Solution


class Training(NamedTuple):
    """The way back to the data, for per-row results. A loaded or unpickled fit has none."""

    problem: Problem
    estimate: Estimate


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, with its uncertainty."""

    model: Model
    formula: str | None
    loss: Loss
    penalty: Any
    constraints: tuple[str, ...]
    objective: Any
    scale: Any
    n: float
    df_resid: float
    solution: Solution
    errors: Covariance | None
    fit_notes: tuple[str, ...]
    selection: Any = None
    pandas: bool = False
    training: Training | None = field(default=None)

    @classmethod
    def of(
        cls,
        problem: Problem,
        estimate: Estimate,
        errors: Covariance | None,
        formula: str | None,
        selection: Any = None,
    ) -> "Fit":
        rows, census = problem.rows, problem.rows.census
        model = Model.of(rows.basis, estimate.coef, estimate.factor, estimate.coef_low)
        aliased = model.aliased
        notes = row_notes(rows) + redundancy_notes(aliased, census.size, rows.width) + estimate.notes
        return cls(
            model, formula, problem.loss, problem.penalty, problem.constraints, estimate.objective, estimate.scale,
            census.n, census.n - rows.width + len(aliased), estimate.solution, errors,
            notes + errors.notes if errors else notes, selection, rows.source.pandas, Training(problem, estimate),
        )  # fmt: skip

    @property
    def coef(self) -> Floats:
        return self.model.coef

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.names

    @property
    def aliased(self) -> tuple[str, ...]:
        return self.model.aliased

    @property
    def notes(self) -> tuple[str, ...]:
        return self.fit_notes

    @cached_property
    def _user_root(self) -> Floats | None:
        if self.errors is None or (root := self.errors.root) is None:
            return None
        convert = self.model.user_directions
        return convert(root) if root.ndim == 2 else np.array([convert(one) for one in root])

    @property
    def se(self) -> Floats | None:
        return None if (root := self._user_root) is None else np.hypot.reduce(root, axis=-1, initial=0.0)

    @property
    def cov(self) -> Floats | None:
        return None if (root := self._user_root) is None else root @ root.swapaxes(-1, -2)

    def predict(self, new: Any) -> Floats:
        return self.model.predict(new)

    def design(self, new: Any) -> Floats:
        return self.model.design(new)

    def plot(self, kind: str = "fit", **options: Any) -> Any:
        from phifit.display.plot import plot

        return plot(self, kind, **options)

    def equation(self, style: str = "text") -> str:
        from phifit.display.equation import equation

        return equation(self.model, style)

    def save(self, path: str | PathLike[str]) -> None:
        from phifit.results.model_file import save

        save(self, path)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "training": None}

    def __repr__(self) -> str:
        from phifit.display.summary import summary_text

        return summary_text(self)

    def _repr_html_(self) -> str:
        from phifit.display.summary import summary_html

        return summary_html(self)
