"""A fitted model as an equation, to read or to run elsewhere."""

from collections.abc import Sequence

from phifit.arrays import Floats
from phifit.display.equations.curve import curve_trees
from phifit.display.equations.effects import absorbed_trees
from phifit.display.equations.excel import Excel
from phifit.display.equations.logic import Lowering
from phifit.display.equations.python import Python
from phifit.display.equations.sql import Sql
from phifit.display.equations.styles import Latex, Text
from phifit.display.equations.tree import trees
from phifit.errors import known_word
from phifit.expressions.syntax import Node
from phifit.inference.fitted import Fitted
from phifit.models.equation import EquationModel
from phifit.models.linear import LinearModel

STYLES: dict[str, type[Text]] = {"text": Text, "latex": Latex, "excel": Excel, "python": Python, "sql": Sql}


def equation(
    model: LinearModel,
    style: str = "text",
    outputs: Sequence[str] | None = None,
    rounded: Sequence[Fitted] = (),
) -> str:
    """What `model.predict` computes, at full precision. `outputs` names several responses or levels.

    `rounded` holds the fits that make up the model, if their errors are to set its digits.

    >>> import phifit
    >>> print(phifit.fit("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]}).equation())
    y = 1 + 2*x
    """
    spelling = STYLES[known_word(style, STYLES, "equation style", "unknown_style")]
    design, lookups = model.design, spelling.lookups
    # The styles that are run keep every digit.
    if rounded and not lookups:
        arithmetic = [tree for fit in rounded for tree in _trees(fit.model, lookups, _roots(fit))]
    else:
        arithmetic = _trees(model, lookups, ())
    arithmetic = list(map(Lowering(design.types, lookups), arithmetic))
    if outputs is None:
        name = design.response_name
        outputs = [name] if len(arithmetic) == 1 else [f"{name}{k}" for k in range(len(arithmetic))]
    return spelling(design.types, design.stacked).document(outputs, arithmetic)


def _trees(model: LinearModel, lookups: bool, roots: Sequence[Floats | None]) -> list[Node]:
    if isinstance(model, EquationModel):
        return curve_trees(model, lookups, roots)
    return (absorbed_trees if model.design.absorbed else trees)(model, lookups, roots)


def _roots(fit: Fitted) -> list[Floats | None]:
    """That of each response."""
    if (errors := fit.errors) is None or errors.root is None or errors.unbounded:
        return [None] * (len(fit.model.coef) if fit.model.coef.ndim > 1 else 1)
    return list(errors.root) if errors.root.ndim > 2 else [errors.root]
