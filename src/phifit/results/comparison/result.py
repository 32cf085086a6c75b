"""`Comparison`: fits side by side; for losses, with a verdict on the rows that make them differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np

from phifit.data.source import ColumnType, add
from phifit.display.displayable import Details
from phifit.display.formatting import counted
from phifit.display.plots.combine import overlaid
from phifit.display.plots.plot_data import PlotData, titled
from phifit.display.text.outline import Outline
from phifit.errors import OptionError, PhifitError, suggestion
from phifit.inference.diagnostics.outliers import OutlierRule
from phifit.inference.diagnostics.per_row import places, stacked
from phifit.inference.distributions import check_level
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.results.comparison.model_tests import NestedTest, comparable
from phifit.results.comparison.side_by_side import (
    chosen_terms,
    error_kind,
    paper_table,
    setting_rows,
    test_rows,
)
from phifit.results.fit import Fit
from phifit.results.fit_set import Checker, FitSet, quick_checks
from phifit.results.notes import keyed_notes, positions_by_code, positions_by_note
from phifit.results.tables import frame, plain, row_frame
from phifit.results.weights import weight_setting
from phifit.rows.block import Block

#: Flagged rows that `to_dict` lists; it counts them all.
LISTED_ROWS = 1000
TITLES = {"loss": "Losses compared", "model": "Models compared"}
DIFFERING = "Rows that make the losses differ"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(FitSet[str]):
    """Several models, or one under several losses. `comparison[key]` is the `Fit` of a column.

    Attributes:
        terms: The label of each term that its tables keep; None for all.
        aic: That of each fit whose AIC can be compared with the others'.
        error_kinds: How each fit's errors were found.
    """

    kind = "comparison"

    fits: Mapping[str, Fit]
    by: Literal["loss", "model"] = "loss"
    terms: Mapping[str, str] | None = None
    aic: Mapping[str, float] | None = None
    nested_tests: tuple[NestedTest, ...] = ()
    error_kinds: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, fits: Mapping[str, Fit], by: Literal["loss", "model"], terms: Mapping[str, str] | None = None
    ) -> Self:
        lead, each = fits[_most_robust(fits)], list(fits.values())
        if terms:
            chosen_terms(each, terms)
        aic, tests, notes = comparable(fits if by == "model" else {})
        return cls(
            formula=lead.formula if len({fit.formula for fit in each}) == 1 else None,
            pandas=lead.pandas,
            fit_notes=notes,
            weight_rule=lead.weight_rule if by == "loss" else None,
            fits=fits,
            by=by,
            terms=terms,
            aic=aic or None,
            nested_tests=tests,
            error_kinds=tuple(map(error_kind, each)),
        )

    @property
    def key_name(self) -> str:
        return self.by

    def keys(self) -> list[str]:
        return list(self.fits)

    def __getitem__(self, key: str) -> Fit:
        if key not in self.fits:
            advice = suggestion(str(key), self.fits, "losses" if self.by == "loss" else "models")
            raise OptionError("unknown_key", f'"{key}" was not compared. {advice}')
        return self.fits[key]

    @property
    def input_types(self) -> Mapping[str, ColumnType]:
        return {name: kind for fit in self.values() for name, kind in fit.input_types.items()}

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.fits)

    @property
    def notes(self) -> tuple[Note, ...]:
        """What the outliers explain, then each fit's notes, with the fits that they apply to."""
        about = positions_by_note(fit.fit_notes for fit in self.values())
        return self._verdict + keyed_notes(about, len(self), self._named) + self._checked(quick_checks)

    def check(self) -> tuple[Note, ...]:
        return self._checked(Fit.check)

    def _checked(self, checker: Checker) -> tuple[Note, ...]:
        """Each finding once. The verdict on losses speaks of influential rows."""
        found = positions_by_code(map(checker, self.values()))
        if self.by == "loss":
            found.pop("influential_rows", None)
            about = {self._worded(notes): list(notes) for notes in found.values()}
        else:
            about = dict(map(self._likewise, found.values()))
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

    def _likewise(self, notes: dict[int, Note]) -> tuple[Note, list[int]]:
        """The last model's note, and the models that it is about. The others have figures of their own."""
        last = notes[max(notes)]
        if others := [at for at in notes if notes[at] != last]:
            last = Note(last.code, last, f" There is a similar note on {self._named(others)}.", **last.fields)
        return last, [at for at in notes if at not in others]

    def _named(self, positions: Sequence[int]) -> str:
        return ", ".join(self.keys()[at] for at in positions)

    def columns(self, level: float = 0.95) -> dict[str, Any]:
        """The table sets the fits side by side: `term`, then its estimate in each."""
        check_level(level)
        chosen = chosen_terms(self.values(), self.terms) if self.terms else self.names
        places = {name: at for at, name in enumerate(self.names)}
        names = [name for name in chosen if name in places]
        return {"term": names, **dict(zip(self.fits, self.coef[:, [places[x] for x in names]], strict=True))}

    def tests(self) -> Any:
        """A row per fit that has another nested in it, and a test that holds.

        The columns are `model`, `against`, `test` ("F" or "Wald"), `statistic`, `df1`, `df2` and `p_value`.
        """
        rows = self.nested_tests
        return frame({name: [getattr(x, name) for x in rows] for name in NestedTest._fields}, self.pandas)

    def outliers(self) -> Any:
        """The rows that make the losses differ: `row`, `observed`, `score`, and each loss's residual.

        A file adds `line`. The rows are those that `Fit.outliers` flags.
        """
        if self.by == "model":
            advice = f'Each model has outliers of its own. Ask one, as in ["{self.keys()[0]}"].outliers().'
            raise OptionError("not_a_single_fit", advice)
        return row_frame(self._flagged(None)[0], self._lead.data().problem.rows.source, flagged=True)

    def to_dict(self) -> dict[str, Any]:
        """Each fit's JSON values, and the outliers; None for those once the fits have lost their rows."""
        fits = {label: fit.to_dict() for label, fit in self.fits.items()}
        if self.by == "model":
            tests = {"aic": self.aic, "tests": [test._asdict() for test in self.nested_tests]}
            return plain({"formula": self.formula, "fits": fits, **tests, "notes": self.notes})
        listed = count = None
        if self._lead.training is not None:
            columns, count = self._flagged(LISTED_ROWS)
            listed = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        rows = {"outliers": listed, "outlier_count": count}
        return plain({"formula": self.formula, "fits": fits, **rows, "notes": self.notes})

    def outline(self, limit: int) -> Outline:
        each, by_loss = self.values(), self.by == "loss"
        setting = [counted(self.n, "row")] * by_loss
        if len(weights := {tuple(weight_setting(fit.weight_rule, fit.weighted)) for fit in each}) == 1:
            setting += weights.pop()
        kinds = self.error_kinds or list(map(error_kind, each))
        setting += ["standard errors in parentheses"] * any(kinds)
        tests = test_rows(self.keys(), self.aic or {}, self.nested_tests)
        rows = [*setting_rows(each, kinds, by_loss), *tests]
        table = paper_table(self.fits, self.terms, [row for row in rows if any(row.cells)], limit)
        roles = [f"{key}: {x.formula}" for key, x in self.fits.items() if x.formula and not self.formula]
        flagged = DIFFERING if by_loss and self._lead.is_listable else ""
        return Outline(TITLES[self.by], self.formula or "", setting, [table], [], self.notes, flagged, roles)

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> PlotData:
        """For losses the data comes from the lead fit, whose residuals say best where the other rows lie."""
        title = titled(TITLES[self.by], self.formula)
        if self.by == "model":
            # A column's number means nothing in a legend without its terms.
            terms = {
                key: f" {x.formula.partition('~')[2].strip()}" for key, x in self.fits.items() if x.formula
            }
            parts = {
                (key + terms.get(key, "") * key.startswith("(")).strip(): fit.plot_data(bool(outliers))
                for key, fit in self.fits.items()
            }
            return replace(overlaid(parts), title=title)
        lead, labelled = self._lead, self._labelled.items()
        data = lead.plot_data(outliers is not False and lead.training is not None)
        each = {
            name: data if fit is lead else replace(fit.plot_data(False), draw=None) for name, fit in labelled
        }
        flag, fitted = "rows that make them differ", f"fitted by {_most_robust(self.fits)}"
        return replace(overlaid(each), title=title, flag=flag, flag_heading=DIFFERING, fitted=fitted)

    def details(self) -> Details:
        def tables(level: float) -> dict[str, dict[str, Any]]:
            return {label: fit.shown_columns(level) for label, fit in self._labelled.items()}

        return Details((self.kind, "", ""), flags=self.by == "loss", estimates=tables)

    def detached(self) -> Self:
        return replace(
            self, fit_notes=self._verdict, fits={k: fit.detached() for k, fit in self.fits.items()}
        )

    @classmethod
    def from_record(cls, record: object) -> Self:
        from phifit.results.fit.listed import loaded_fit
        from phifit.results.saving import codec
        from phifit.results.saving.schema import require

        tests = codec.each(partial(codec.restored, NestedTest))
        result = codec.restored(cls, record, fits=codec.by_name(loaded_fit), nested_tests=tests)
        require(all(fit.coef.ndim == 1 for fit in result.values()), "a fit has several responses")
        require(len(result.error_kinds) in (0, len(result)), "error_kinds needs a value per fit")
        if result.by == "loss":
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
        if self.by == "model":
            return self.fit_notes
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
