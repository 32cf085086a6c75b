"""What every result does. Methods load what they need, so a plain fit pays for none."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from phifit.data.source import ColumnType
from phifit.data.weighting import WeightRule
from phifit.errors import OptionError
from phifit.inference.ranges import Ranges
from phifit.notes import Note
from phifit.results.accessors import Accessors
from phifit.results.tables import frame

if TYPE_CHECKING:
    from phifit.display.displayable import Details
    from phifit.display.plots.plot_data import PlotData
    from phifit.display.text.outline import Outline


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Accessors):
    """One fit, or fits by key. Tables are pandas where pandas went in, else Polars.

    Its fields are its saved form, but for `training`, which is the way back to the data.

    Attributes:
        formula: None for arrays.
        fit_notes: The notes that were made when it was fitted.
        weight_rule: What `weights` or `sigma` was given as, if either was.
    """

    #: Its name in the model file.
    kind: ClassVar[str]

    formula: str | None
    pandas: bool = False
    fit_notes: tuple[Note, ...] = ()
    weight_rule: WeightRule | None = None

    @property
    def notes(self) -> tuple[Note, ...]:
        """What the user should know: how the data was read, what was left out, what the residuals show."""
        return self.fit_notes

    @property
    def input_types(self) -> Mapping[str, ColumnType]:
        """The columns that `predict` reads, as the fit read them."""
        return self.learnt_design.types

    @property
    def ranges(self) -> Ranges:
        """The least and greatest value of each numeric input, where they are known."""
        return {}

    def table(self, level: float = 0.95) -> Any:
        """A row per coefficient: `term`, `estimate`, `se`, `statistic`, `p_value`, `lower`, `upper`.

        Columns that do not hold are left out. Several responses, levels or groups add one in front.
        """
        return frame(self.columns(level), self.pandas)

    @abstractmethod
    def columns(self, level: float = 0.95) -> dict[str, Any]:
        """`table` as a dict of arrays."""

    def estimate(self, *quantities: str, level: float = 0.95, **named: str) -> Any:
        """A row per piece of arithmetic on coefficients: `term`, `estimate`, `se`, `lower`, `upper`.

        A keyword names its row: `estimate("a - b", half_life="log(2)/k")`. The error is the delta method's;
        the interval need not be symmetric, and is infinite where a denominator may be zero.
        """
        return frame(self.estimate_columns(*quantities, level=level, **named), self.pandas)

    def estimate_columns(self, *quantities: str, level: float = 0.95, **named: str) -> dict[str, Any]:
        """`estimate` as a dict of arrays."""
        texts = [text for one in quantities for text in (one if isinstance(one, list | tuple) else [one])]
        if not (named := {str(text): text for text in texts} | named):
            raise OptionError("bad_estimate", 'There is nothing to estimate. Give arithmetic such as "a/b".')
        return self._estimates(named, level)

    def slope(self, name: str, at: Any = None, level: float = 0.95) -> Any:
        """The derivative of the prediction in an input: `term`, `estimate`, `se`, `lower`, `upper`.

        There is a row for each row of `at`, which is a table or the input's own values. Inputs that `at`
        lacks, or all without it, are averaged over the fitted rows. A date's slope is per day, and a category
        has each level's difference from the first.
        """
        from phifit.results.derived import index_of

        columns = self.slope_columns(name, at, level)
        index = index_of(at, self.learnt_design, name) if next(iter(columns)) == "term" else None
        return frame(columns, self.pandas, index)

    @abstractmethod
    def slope_columns(self, name: str, at: Any = None, level: float = 0.95) -> dict[str, Any]:
        """`slope` as a dict of arrays."""

    def _estimates(self, quantities: Mapping[str, str], level: float) -> dict[str, Any]:
        from phifit.results.derived import estimate_columns

        return estimate_columns(quantities, level, cast(Any, self))

    @abstractmethod
    def stats(self) -> Any:
        """Statistics of the whole: a dict for one fit, and a table with a row for each of several."""

    @abstractmethod
    def equation(self, style: str = "text", *, rounded: bool = False) -> str | dict[str, str]:
        """The fitted function as "text", "latex", "excel", "python" or "sql".

        `rounded` gives text and LaTeX only the digits that reproduce the curve well within its errors.
        """

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Strict JSON values, as `--json` prints them. What is not finite is None."""

    @abstractmethod
    def outline(self, limit: int) -> "Outline":
        """What its summary says, with tables cut at `limit` rows."""

    @abstractmethod
    def plot_data(self, outliers: bool | None = None, response: int = 0) -> "PlotData":
        """Its curves and rows. With `outliers` None, they are looked for if that is cheap."""

    @abstractmethod
    def details(self) -> "Details":
        """What else its pictures and its report can show."""

    def summary(self, style: str = "text", title: str | None = None) -> str:
        """What `print` shows, as "text", "markdown", "latex" or "html". In LaTeX, `title` is the caption."""
        from phifit.display.summary import summary

        return summary(self, style, title)

    def report(self, path: str | PathLike[str], title: str | None = None) -> None:
        """Write the summary, pictures, equation and flagged rows as one HTML page."""
        from phifit.display.report import write_report

        write_report(self, path, title)

    def plot(self, kind: str = "fit", **options: Any) -> Any:
        """Draw the fit, its coefficients or a diagnostic; see `phifit.plot`."""
        from phifit.display.plot import plot

        return plot(self, kind, **options)

    @abstractmethod
    def detached(self) -> Self:
        """The same without the way back to its data, as it is saved or pickled."""

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, without its rows, as JSON that `phifit.load` reads."""
        from phifit.results.saving.codec import write

        write(self.kind, self.detached(), path)

    @classmethod
    @abstractmethod
    def from_record(cls, record: object) -> Self:
        """What was saved as `record`, once its parts are seen to fit together."""

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary("html")

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self.detached())
        return {field.name: state[field.name] for field in fields(self)}
