"""What a user can ask of a picture: one record, which Python and the command line both fill."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from phifit.errors import OptionError, quoted, suggestion
from phifit.notes import Option

_OF_ALL = "title", "xlabel", "ylabel", "legend", "size"
_OF_ROWS = "outliers", "response"
#: Each kind of picture, and its own options.
KINDS: dict[str, tuple[str, ...]] = {
    "fit": ("x", "by", "band", "level", "data", "limits", "log", "back", "residuals", "contour", *_OF_ROWS),
    **dict.fromkeys(("diagnostics", "residuals", "qq", "scale-location", "leverage"), _OF_ROWS),
    "coefficients": ("terms", "level"),
    "descent": (),
    "path": ("terms", "strengths"),
    "selection": (),
}
#: The inches across one of a journal's two columns, and across both.
WIDTHS = {"column": 3.5, "page": 7.2}
LEAST_INCHES, MOST_INCHES = 1.5, 50
LEVEL = 0.95
_SWITCHES = "data", "outliers", "back", "residuals", "contour", "legend"
_CLASHES = (
    ("outliers", True, "data", False, "Without the points there is nothing to ring."),
    ("contour", True, "residuals", True, "A map has no one input to draw residuals against."),
)


@dataclass(frozen=True)
class PlotOptions:
    """`phifit.plot` says what each means. None leaves the choice to the picture."""

    x: str | Sequence[str] | None = None
    by: str | None = None
    band: str | None = "auto"
    level: float | None = None
    data: bool = True
    outliers: bool | None = None
    limits: Mapping[str, Any] | None = None
    log: bool | str | None = None
    back: bool | None = None
    residuals: bool = False
    contour: bool | None = None
    response: int | None = None
    terms: Sequence[str] | None = None
    strengths: Any = None
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    legend: bool = True
    size: str | Sequence[float] | None = None

    @classmethod
    def of(cls, kind: str, options: Mapping[str, Any]) -> Self:
        """The record, once all that can be checked without a result has been."""
        if not isinstance(kind, str) or kind not in KINDS:
            hint = suggestion(str(kind), KINDS, "pictures")
            raise OptionError("no_picture", f'There is no picture "{kind}". {hint}')
        known = KINDS[kind] + _OF_ALL
        for name in options.keys() - known:
            hint = suggestion(name, known, "options")
            raise OptionError("bad_option", f'The picture "{kind}" has no option ', option(name), f". {hint}")
        return cls(**options)

    def __post_init__(self) -> None:
        for name in _SWITCHES:
            self._require(name, getattr(self, name) in (None, True, False), "True or False")
        for name in "title", "xlabel", "ylabel":
            self._require(name, isinstance(getattr(self, name), str | None), 'text, or "" for none')
        bands = "auto", "confidence", "prediction", "none", None, False
        self._require("band", self.band in bands, '"confidence", "prediction" or "none"')
        axes = None, True, False, "x", "y", "xy", "none"
        self._require("log", self.log in axes, '"x", "y", "xy" or "none"')
        within = self.level is None or (isinstance(self.level, Real) and 0 < float(self.level) < 1)
        self._require("level", within, "a number between 0 and 1, such as 0.95")
        self._require("limits", isinstance(self.limits, Mapping | None), 'ranges by name: {"x": (0, 10)}')
        inches = f"{quoted(WIDTHS)}, or a width and a height of {LEAST_INCHES} to {MOST_INCHES} inches"
        self._require("size", _is_size(self.size), inches)
        if self.band in ("none", False):
            object.__setattr__(self, "band", None)
        if self.band is None and self.level is not None:
            fact = " is for a band, but there is none. Give only one."
            raise OptionError("bad_option", option("level", self.level), fact)
        for one, value, other, against, reason in _CLASHES:
            if (getattr(self, one), getattr(self, other)) == (value, against):
                both = option(one, value), " does not go with ", option(other, against)
                raise OptionError("bad_option", *both, f". {reason} Give only one.")

    def is_log(self, axis: str) -> bool | None:
        """Whether the axis "x" or "y" is asked to be logarithmic. `log=True` speaks of x alone."""
        if isinstance(self.log, str):
            return axis in self.log
        return None if self.log is None or (self.log and axis == "y") else bool(self.log)

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            fact = f" is {getattr(self, name)!r}. Give {wanted}."
            raise OptionError("bad_option", option(name), fact)


def option(name: str, value: Any = None) -> Option:
    """A mention of a picture's option, whose flag starts with --plot."""
    text = name if value is None else str(Option(name, value))
    return Option(f"no_plot_{name}", text=text) if value is False else Option(f"plot_{name}", value, text)


def _is_size(size: Any) -> bool:
    if size is None or isinstance(size, str):
        return size is None or size in WIDTHS
    try:
        return len(size) == 2 and all(LEAST_INCHES <= side <= MOST_INCHES for side in size)
    except TypeError:
        return False
