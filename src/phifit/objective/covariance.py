"""The record that every kind of standard error comes in."""

from dataclasses import dataclass, replace

from phifit.arrays import Floats
from phifit.notes import Note, Option

BOOTSTRAP = Option("se", "bootstrap")


@dataclass(frozen=True, eq=False)
class Covariance:
    """root·rootᵀ is the covariance of the working coefficients; a root keeps every variance accurate.

    `root` has a row per column of Φ, and a leading axis if there are several responses. It is None
    where the method degenerates, and `notes` then says why. Intervals use Student's t with `df`
    degrees of freedom, which are infinite for the normal distribution. Where the estimate is biased
    or far from normal, the errors only describe its spread and are not `testable`. `unmeasured`
    lists the user's coefficients whose variance is zero by construction, so that they have no error,
    and `fixed` those that constraints set, whose error is 0. Where each of the user's coefficients has
    degrees of freedom of its own, they are `term_df`, and `df` is about the least of them. The intervals of
    the `unbounded` ones have no end, whatever their errors.
    """

    method: str
    root: Floats | None
    df: float
    notes: tuple[Note, ...] = ()
    testable: bool = True
    unmeasured: tuple[int, ...] = ()
    fixed: tuple[int, ...] = ()
    term_df: Floats | None = None
    unbounded: tuple[int, ...] = ()
    #: The standard errors of the intercept and the levels, where those are listed but are no columns.
    of_levels: Floats | None = None
    #: An absorbed effect varies as a mean of rows of this spread does, where that is not the fit's scale.
    effect_spread: float | None = None
    #: In squares of that spread, how much more each effect of the largest category varies, or how much less.
    level_excess: Floats | None = None
    #: The rest of the root, as levels × its columns, where clusters correlate the effects and the slopes.
    effects_root: Floats | None = None
    #: For each input of a smooth, further columns of `root` for its slopes; see `inference/steep_ends.py`.
    ends: dict[str, Floats] | None = None

    def noting(self, *notes: Note) -> "Covariance":
        return replace(self, notes=(*self.notes, *notes))


def withheld(method: str, *reason: str) -> Covariance:
    """No errors, and a note that gives the reason."""
    return Covariance(
        method, None, 0, (Note("no_standard_errors", "There are no standard errors, since ", *reason, "."),)
    )
