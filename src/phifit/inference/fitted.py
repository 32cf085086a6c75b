"""What intervals, tests and calibration need of a fit. None of it is a training row."""

from typing import Protocol

from phifit.arrays import Floats
from phifit.data.weighting import WeightRule
from phifit.errors import OptionError
from phifit.inference.errors.covariance import why_irregular
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss


class Fitted(Protocol):
    @property
    def model(self) -> LinearModel: ...

    @property
    def loss(self) -> Loss: ...

    @property
    def penalty(self) -> Penalty | None: ...

    @property
    def errors(self) -> Covariance | None: ...

    @property
    def scale(self) -> float | None: ...

    @property
    def weighted(self) -> bool: ...

    @property
    def weight_rule(self) -> WeightRule | None: ...

    @property
    def ranges(self) -> dict[str, tuple[float, float]]: ...


def check_one_response(model: LinearModel, what: str) -> None:
    if model.coef.ndim > 1:
        raise OptionError(
            "several_responses", f"{what} for one response at a time. Fit that column of y alone."
        )


def testable_root(fit: Fitted, what: str) -> tuple[Floats, float]:
    """The root of the fit's covariance and its degrees of freedom. Without one, the error says why."""
    check_one_response(fit.model, what)
    errors, lacking = fit.errors, "This fit has no tests or intervals"
    if errors is not None and errors.root is not None and errors.testable:
        return errors.root, errors.df
    if irregular := why_irregular(fit.loss, fit.penalty is not None):
        raise OptionError("untestable", f"{lacking}, since {irregular}.")
    if errors is None:
        made = Option("se", "none", "se=None")
        raise OptionError(
            "untestable", f"{lacking}, since it was made with ", made, ". Fit it again without."
        )
    raise OptionError("untestable", f"{lacking}.", *(Note("", " ", note) for note in errors.notes))
