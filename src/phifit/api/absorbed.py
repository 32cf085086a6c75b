"""What a fit with absorbed categories can have."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from phifit.errors import OptionError
from phifit.notes import Note, Option
from phifit.objective.problem import Loss

if TYPE_CHECKING:
    from phifit.formula.parse import Formula

#: The other methods take every coefficient, each effect too, to be well determined.
_FOR_ANY_LOSS = "none", "auto", "cr1", "cr2", "hac"


def why_not_absorbed(
    formula: "Formula", losses: Sequence[Loss], regularised: bool, se: str | None
) -> Note | None:
    """Why its categories must be columns, if they must. `regularised`: it has a penalty or constraints."""
    cause: tuple[str, ...] = ()
    if unable := [loss.name for loss in losses if not loss.absorbs]:
        cause = (f'The loss "{unable[0]}"',)
    elif regularised and not all(loss.quadratic for loss in losses):
        cause = ("A penalty or constraint, under any loss but least squares,",)
    elif formula.smooths or formula.autos:
        cause = (
            f"{(*formula.smooths, *formula.autos)[0].node}, unlike a term of a given size such as ns(x, 5),",
        )
    elif str(se).lower() == "bootstrap":
        cause = (Option("se", "bootstrap"),)
    elif str(se).lower() not in _FOR_ANY_LOSS and not all(loss.quadratic for loss in losses):
        cause = Option("se", str(se)), ", under any loss but least squares,"
    remedy = ' cannot be used with categories after "|". Write them as terms, as in "y ~ x + C(firm)".'
    return Note("not_absorbable", *cause, remedy) if cause else None


def check_absorbed(formula: "Formula", losses: Sequence[Loss], regularised: bool, se: str | None) -> None:
    if reason := why_not_absorbed(formula, losses, regularised, se):
        raise OptionError(reason)
