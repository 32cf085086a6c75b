"""Every function that makes a term of a formula."""

from phifit.bases.base import Factor
from phifit.bases.categorical import CategoryFactor
from phifit.bases.fourier import FourierFactor
from phifit.bases.intervals import IntervalFactor
from phifit.bases.natural import NaturalSplineFactor
from phifit.bases.polynomial import NumberFactor, OffsetFactor, PolynomialFactor
from phifit.bases.rbf import RbfFactor
from phifit.bases.smooth import SmoothFactor
from phifit.bases.spline import SplineFactor
from phifit.expressions.arithmetic import checked
from phifit.expressions.syntax import Node

FACTORS: tuple[type[Factor], ...] = (
    CategoryFactor,
    PolynomialFactor,
    RbfFactor,
    SplineFactor,
    NaturalSplineFactor,
    FourierFactor,
    SmoothFactor,
)
_MAKERS: tuple[type[Factor], ...] = (*FACTORS, IntervalFactor, OffsetFactor)
#: By their names in a formula, and in the model file.
FUNCTIONS = {factor.function: factor for factor in _MAKERS}
BASES = {factor.basis.kind: factor.basis for factor in FACTORS if factor.basis}


def read_factor(node: Node, labels: bool = False) -> Factor:
    """The factor that `node` stands for. A column or a condition is a category if it holds `labels`."""
    factor = FUNCTIONS.get(node.function or "", CategoryFactor if labels else NumberFactor)(node)
    if node.function == "C" and factor.variables[0].function == "cut" and len(node.args) == 1:
        return read_factor(factor.variables[0])
    for variable in factor.variables:
        checked(variable, FUNCTIONS)
    return factor
