"""What display asks of a result: three plain records."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

if TYPE_CHECKING:
    from phifit.design.base import Design
    from phifit.display.plots.coefficients import Estimates
    from phifit.display.plots.plot_data import PlotData
    from phifit.display.plots.space import Input
    from phifit.display.text.outline import Outline
    from phifit.objective.estimate import Estimate, Solution
    from phifit.objective.problem import Problem
    from phifit.tuning.path import Path
    from phifit.tuning.record import Selection


class Details(NamedTuple):
    """What a result can show beside its curves. What it lacks is left at the default.

    Attributes:
        traits: Its method, penalty and size, of which a legend uses those that set it apart.
        single: Whether it is one fit, and so has residuals.
        flags: Whether it can look for outliers.
        estimates: For an interval's level, a table by label, to be drawn side by side.
        by_key: What its keys are; and for an interval's level, a table with a row per key and term.
        windows: If its keys are windows, their length. That table then has `time` and `group`.
        training: The problem that it solved, while it has its rows.
        path: The coefficients at the given strengths of the penalty.
        equation: The function in a style, where one page can hold it.
    """

    traits: tuple[str, str, str]
    single: bool = False
    flags: bool = False
    responses: int = 1
    estimates: "Callable[[float], Mapping[str, Estimates]] | None" = None
    by_key: "tuple[Input, Callable[[float], Estimates]] | None" = None
    windows: str = ""
    solution: "Solution | None" = None
    selection: "Selection | None" = None
    training: "tuple[Problem, Estimate] | None" = None
    path: "Callable[[Any], Path] | None" = None
    equation: Callable[..., Any] | None = None


@runtime_checkable
class Displayable(Protocol):
    """A result, as summaries, pictures and reports see it."""

    @property
    def formula(self) -> str | None: ...

    @property
    def learnt_design(self) -> "Design": ...

    def outline(self, limit: int) -> "Outline":
        """What its summary says, with tables cut at `limit` rows."""

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> "PlotData":
        """Its curves and rows. With `outliers` None, they are looked for if that is cheap."""

    def details(self) -> Details: ...


#: One result, or several by label.
Shown: TypeAlias = Displayable | Mapping[str, Displayable]
