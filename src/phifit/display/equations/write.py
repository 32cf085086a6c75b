"""A fitted model as an equation, to read or to run elsewhere."""

from collections.abc import Sequence

from phifit.display.equations.curve import curve_trees
from phifit.display.equations.excel import Excel
from phifit.display.equations.python import Python
from phifit.display.equations.sql import Sql
from phifit.display.equations.styles import Latex, Text
from phifit.display.equations.tree import trees
from phifit.errors import OptionError, suggestion
from phifit.models.equation import EquationModel
from phifit.models.linear import LinearModel

STYLES: dict[str, type[Text]] = {"text": Text, "latex": Latex, "excel": Excel, "python": Python, "sql": Sql}


def equation(model: LinearModel, style: str = "text", outputs: Sequence[str] | None = None) -> str:
    """What `model.predict` computes, at full precision. `outputs` names several responses or levels.

    >>> import phifit
    >>> print(phifit.fit("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]}).equation())
    y = 1 + 2*x
    """
    if (spelling := STYLES.get(str(style).lower())) is None:
        raise OptionError(
            "unknown_style",
            f'There is no equation style "{style}". {suggestion(str(style), STYLES, "styles")}',
        )
    design, lookups = model.design, spelling.lookups
    arithmetic = curve_trees(model, lookups) if isinstance(model, EquationModel) else trees(model, lookups)
    if outputs is None:
        name = design.response_name
        outputs = [name] if len(arithmetic) == 1 else [f"{name}{k}" for k in range(len(arithmetic))]
    return spelling(design.types, design.stacked).document(outputs, arithmetic)
