"""`Comparison`: fits by loss, with a verdict on the rows that make them differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import add
from phifit.display.displayable import Details
from phifit.display.formatting import counted
from phifit.display.plots.combine import overlaid
from phifit.display.plots.plot_data import PlotData, titled
from phifit.display.text.outline import Outline
from phifit.display.text.tables import edf_listings, listing
from phifit.errors import OptionError, PhifitError, suggestion
from phifit.inference.diagnostics.outliers import OutlierRule
from phifit.inference.diagnostics.per_row import places, stacked
from phifit.inference.distributions import check_level
from phifit.inference.smooth_record import smooth_columns
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.results.fit import Fit
from phifit.results.fit_set import Checker, FitSet, quick_checks
from phifit.results.notes import keyed_notes, positions_by_code, positions_by_note
from phifit.results.tables import plain, row_frame
from phifit.results.weights import weight_setting
from phifit.rows.block import Block

#: Flagged rows that `to_dict` lists; it counts them all.
LISTED_ROWS = 1000
TITLE, DIFFERING = "Losses compared", "Rows that make the losses differ"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(FitSet[str]):
    """One model under several losses. `fits` holds a `Fit` for each, and so does `comparison["mm"]`."""

    kind, key_name = "comparison", "loss"

    fits: Mapping[str, Fit]

    @classmethod
    def of(cls, fits: Mapping[str, Fit]) -> Self:
        lead = fits[_most_robust(fits)]
        return cls(formula=lead.formula, pandas=lead.pandas, weight_rule=lead.weight_rule, fits=fits)

    def keys(self) -> list[str]:
        return list(self.fits)

    def __getitem__(self, loss: str) -> Fit:
        if loss not in self.fits:
            advice = f'"{loss}" was not compared. {suggestion(str(loss), self.fits, "losses")}'
            raise OptionError("unknown_key", advice)
        return self.fits[loss]

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.fits)

    @property
    def notes(self) -> tuple[Note, ...]:
        """What the outliers explain, then each fit's notes, with the losses that they apply to."""
        about = positions_by_note(fit.fit_notes for fit in self.values())
        return self._verdict + keyed_notes(about, len(self), self._named) + self._checked(quick_checks)

    def check(self) -> tuple[Note, ...]:
        return self._checked(Fit.check)

    def _checked(self, checker: Checker) -> tuple[Note, ...]:
        """Each finding once. The verdict speaks of influential rows."""
        found = positions_by_code(map(checker, self.values()))
        about = {
            self._worded(notes): list(notes) for code, notes in found.items() if code != "influential_rows"
        }
        return keyed_notes(about, len(self), self._named)

    def _worded(self, notes: dict[int, Note]) -> Note:
        """As the last loss to make a finding words it, with the losses that give the same advice."""
        last = notes[max(notes)]
        advice = {at: [part for part in note.parts if isinstance(part, Option)] for at, note in notes.items()}
        alike = [at for at in notes if advice[at] == advice[max(notes)]]
        if len(alike) == len(notes):
            return last
        text = f" That advice is for {self._named(alike)}; each fit's own notes give its own."
        return Note(last.code, last, text, **last.fields)

    def _named(self, positions: Sequence[int]) -> str:
        return ", ".join(self.keys()[at] for at in positions)

    def predict(self, new: Any) -> Floats:
        """Rows × losses."""
        source = self.learnt_design.open(new)
        return np.column_stack([fit.predict(source) for fit in self.values()])

    def columns(self, level: float = 0.95) -> dict[str, Any]:
        """The table sets the fits side by side: `term`, then its estimate under each loss."""
        check_level(level)
        return {"term": list(self.names), **dict(zip(self.fits, self.coef.copy(), strict=True))}

    def outliers(self) -> Any:
        """The rows that make the losses differ: `row`, `observed`, `score`, and each loss's residual.

        A file adds `line`. The rows are those that `Fit.outliers` flags.
        """
        return row_frame(self._flagged(None)[0], self._lead.data().problem.rows.source, flagged=True)

    def to_dict(self) -> dict[str, Any]:
        """Each fit's JSON values, and the outliers; None for those once the fits have lost their rows."""
        listed = count = None
        if self._lead.training is not None:
            columns, count = self._flagged(LISTED_ROWS)
            listed = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        fits = {label: fit.to_dict() for label, fit in self.fits.items()}
        rows = {"outliers": listed, "outlier_count": count}
        return plain({"formula": self.formula, "fits": fits, **rows, "notes": self.notes})

    def outline(self, limit: int) -> Outline:
        setting = [counted(self.n, "row"), *weight_setting(self.weight_rule)]
        shown = np.isin(
            self.names, np.concatenate([fit.shown_columns()["term"] for fit in self.fits.values()])
        )
        columns = {name: np.asarray(values)[shown] for name, values in self.columns().items()}
        smooths = {label: smooth_columns(fit.smooth_terms) for label, fit in self.fits.items()}
        listings = [listing(columns, limit), *edf_listings(smooths, limit)]
        flagged = DIFFERING if self._lead.is_listable else ""
        return Outline(TITLE, self.formula or "", setting, listings, [], self.notes, flagged)

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> PlotData:
        """The data comes once, from the lead fit, whose residuals say best where the other rows lie."""
        lead, labelled = self._lead, self._labelled.items()
        data = lead.plot_data(outliers is not False and lead.training is not None)
        each = {
            name: data if fit is lead else replace(fit.plot_data(False), draw=None) for name, fit in labelled
        }
        return replace(
            overlaid(each),
            title=titled(TITLE, self.formula),
            flag="rows that make them differ",
            flag_heading=DIFFERING,
            fitted=f"fitted by {_most_robust(self.fits)}",
        )

    def details(self) -> Details:
        def tables(level: float) -> dict[str, dict[str, Any]]:
            return {label: fit.shown_columns(level) for label, fit in self._labelled.items()}

        return Details((self.kind, "", ""), flags=True, estimates=tables)

    def detached(self) -> Self:
        return replace(
            self, fit_notes=self._verdict, fits={k: fit.detached() for k, fit in self.fits.items()}
        )

    @classmethod
    def from_record(cls, record: object) -> Self:
        from phifit.results.saving import codec
        from phifit.results.saving.schema import require

        result = codec.restored(cls, record, fits=codec.by_name(Fit.from_record))
        require(all(fit.coef.ndim == 1 for fit in result.values()), "a fit has several responses")
        codec.require_same_inputs(fit.learnt_design for fit in result.values())
        return result

    @property
    def _labelled(self) -> dict[str, Fit]:
        return {fit.loss.label if key == fit.loss.name else key: fit for key, fit in self.fits.items()}

    @property
    def _lead(self) -> Fit:
        return self.fits[_most_robust(self.fits)]

    @cached_property
    def _verdict(self) -> tuple[Note, ...]:
        try:
            count, notes = self._flagged(0)[1], self._lead.outlier_rule.notes
        except (PhifitError, OSError):
            # The data has changed or gone, as asking for outliers() says. A saved result kept its verdict.
            return self.fit_notes
        if count == 0:
            text = "No row is an outlier, so outliers are not what makes these fits differ."
            return notes or (Note("outliers", text, count=0),)
        rows = "1 row is an outlier" if count == 1 else f"{count:,} rows are outliers"
        text = f"{rows}; the losses differ in how far they give way to such rows."
        return (Note("outliers", text, count=count), *notes)

    def _flagged(self, limit: int | None) -> tuple[dict[str, Any], int]:
        """The first `limit` flagged rows, and the count of all."""
        models = {label: fit.model for label, fit in self.fits.items()}
        visit = partial(_flagged_rows, self._lead.outlier_rule, models, limit)
        parts, count = self._lead.data().problem.rows.sweep(visit, partial(_merged, limit))
        return {name: values[:limit] for name, values in stacked(parts).items()}, count


def _most_robust(fits: Mapping[str, Fit]) -> str:
    """The last loss that can ignore a row, as no convex one can; or else the last."""
    return min(reversed(list(fits)), key=lambda key: fits[key].loss.convex)


Flagged = tuple[list[dict[str, Any]], int]


def _flagged_rows(
    rule: OutlierRule, models: Mapping[str, LinearModel], limit: int | None, block: Block
) -> Flagged:
    flagged = np.flatnonzero(rule.flags(block))
    block = block.subset(flagged[:limit])
    chunk, observed = block.chunk, block.design.response(block.chunk).ravel()
    columns = places(block) | {"observed": observed, "score": rule.scores(block)}
    columns |= {f"residual_{label}": observed - model.predict_chunk(chunk) for label, model in models.items()}
    return [columns], flagged.size


def _merged(limit: int | None, left: Flagged, right: Flagged) -> Flagged:
    return add(left, right) if limit is None or left[1] < limit else (left[0], left[1] + right[1])
