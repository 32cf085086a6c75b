"""`Comparison`: the result of `phifit.compare`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from phifit.data.source import add
from phifit.errors import OptionError, PhifitError, suggestion
from phifit.models.linear import LinearModel
from phifit.results.fit import Fit
from phifit.results.summarised import Summarised
from phifit.results.tables import frame, plain, row_frame
from phifit.rows.block import Block

if TYPE_CHECKING:
    from phifit.inference.diagnostics.outliers import OutlierRule

#: Flagged rows that `to_dict` lists; it counts them all.
LISTED_ROWS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """One model under several losses. `fits` holds a `Fit` for each, and so does `comparison["mm"]`."""

    kind: ClassVar[str] = "comparison"

    fits: Mapping[str, Fit]

    def __getitem__(self, loss: str) -> Fit:
        if loss not in self.fits:
            raise OptionError(f'"{loss}" was not compared. {suggestion(str(loss), self.fits, "losses")}')
        return self.fits[loss]

    @property
    def formula(self) -> str | None:
        return self._lead.formula

    @property
    def names(self) -> tuple[str, ...]:
        """The terms of all the fits, which differ only if `auto` chose differently."""
        return tuple(dict.fromkeys(name for fit in self.fits.values() for name in fit.names))

    @property
    def notes(self) -> tuple[str, ...]:
        """What the outliers explain, then each fit's notes, with the losses that they apply to."""
        losses: dict[str, list[str]] = {}
        for label, fit in self.fits.items():
            for note in fit.notes:
                losses.setdefault(note, []).append(label)
        return self._verdict + tuple(
            note if len(labels) == len(self.fits) else f"{', '.join(labels)}: {note}"
            for note, labels in losses.items()
        )

    def table(self) -> Any:
        """A row per coefficient: `term`, then its estimate under each loss."""
        return frame(self.columns(), self._lead.pandas)

    def columns(self) -> dict[str, Any]:
        """`table` as a dict of arrays."""
        names, columns = self.names, {}
        for label, fit in self.fits.items():
            by_name = dict(zip(fit.names, fit.coef, strict=True))
            columns[label] = np.array([by_name.get(name, np.nan) for name in names])
        return {"term": list(names), **columns}

    def outliers(self) -> Any:
        """The rows that make the losses differ: `row`, `observed`, `score`, and each loss's residual.

        A file adds `line`. The rows are those that `Fit.outliers` flags.
        """
        return row_frame(self._flagged(None)[0], self._lead.data().problem.rows.source)

    def to_dict(self) -> dict[str, Any]:
        """The comparison as strict JSON values, as `--json` prints it."""
        columns, count = self._flagged(LISTED_ROWS)
        listed = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        fits = {label: fit.to_dict() for label, fit in self.fits.items()}
        rows = {"outliers": listed, "outlier_count": count}
        return plain({"formula": self.formula, "fits": fits, **rows, "notes": self.notes})

    def plot(self, kind: str = "fit", **options: Any) -> Any:
        """Draw the fits over the data, with the rows that make them differ marked; see `phifit.plot`."""
        from phifit.display.plot import plot

        return plot(self, kind, **options)

    @property
    def _lead(self) -> Fit:
        return self.fits.get("mm") or [*self.fits.values()][-1]

    @cached_property
    def _verdict(self) -> tuple[str, ...]:
        try:
            count, notes = self._flagged(0)[1], self._lead.outlier_rule.notes
        except (PhifitError, OSError):
            # The data has changed or gone since the fit; asking for outliers() says so.
            return ()
        if count == 0:
            return notes or ("No row is an outlier, so outliers are not what makes these fits differ.",)
        rows = "1 row is an outlier" if count == 1 else f"{count:,} rows are outliers"
        return (f"{rows}; the losses differ in how far they give way to such rows.", *notes)

    def _flagged(self, limit: int | None) -> tuple[dict[str, Any], int]:
        """The first `limit` flagged rows, and the count of all."""
        models = {label: fit.model for label, fit in self.fits.items()}
        visit = partial(_flagged_rows, self._lead.outlier_rule, models, limit)
        parts, count = self._lead.data().problem.rows.sweep(visit, partial(_merged, limit))
        return {name: np.concatenate([part[name] for part in parts])[:limit] for name in parts[0]}, count


Flagged = tuple[list[dict[str, Any]], int]


def _flagged_rows(
    rule: "OutlierRule", models: Mapping[str, LinearModel], limit: int | None, block: Block
) -> Flagged:
    flagged = np.flatnonzero(rule.flags(block))
    block = block.subset(flagged[:limit])
    chunk, observed = block.chunk, block.design.response(block.chunk).ravel()
    columns: dict[str, Any] = {"row": chunk.positions()}
    columns |= {} if (lines := chunk.lines()) is None else {"line": lines}
    columns |= {"observed": observed, "score": rule.scores(block)}
    columns |= {f"residual_{label}": observed - model.predict_chunk(chunk) for label, model in models.items()}
    return [columns], flagged.size


def _merged(limit: int | None, left: Flagged, right: Flagged) -> Flagged:
    return add(left, right) if limit is None or left[1] < limit else (left[0], left[1] + right[1])
