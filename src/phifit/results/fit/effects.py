"""A fit's absorbed levels: their effects, and their coefficients where they were written as terms."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from phifit.absorbed.design import AbsorbedDesign, absorbed_in
from phifit.absorbed.levels import Absorbed
from phifit.absorbed.links import CANCELLED
from phifit.absorbed.listed import Contrasts
from phifit.arrays import EPS, Floats, Ints
from phifit.bases.categorical import Category
from phifit.design.base import Term
from phifit.design.products import Family, Product
from phifit.errors import OptionError, quoted, suggestion
from phifit.expressions.syntax import Node
from phifit.models.absorbed import effects_of
from phifit.models.linear import LinearModel
from phifit.notes import Note
from phifit.rows.working_basis import WorkingBasis
from phifit.warning import warn


def effect_columns(model: LinearModel, wanted: str | None) -> dict[str, Any]:
    """`Fit.effects` as a dict of arrays."""
    if not model.design.absorbed:
        raise OptionError(
            "no_effects", 'This fit absorbs no categories. Write them after "|", as in "y ~ x | firm".'
        )
    design = absorbed_in(model.design)
    levels, names = design.levels_of, [each.name for each in design.levels_of.categories]
    if wanted is not None and wanted not in names:
        hint = suggestion(str(wanted), names, "categories")
        raise OptionError("unknown_term", f'The fit absorbs no category "{wanted}". {hint}')
    if design.links.loose:
        text = f"The effects of {quoted(names)} are one choice of many: the rows fix only their sums."
        warn(Note("undetermined_effects", text, terms=names))
    chosen = [each for each in levels.categories if wanted in (None, each.name)]
    at = np.concatenate([np.r_[levels.span(each)] for each in chosen])
    fitted = levels.rows[at] > 0
    return {
        "term": np.repeat(np.array([each.name for each in chosen], object), list(map(len, chosen)))[
            fitted
        ].tolist(),
        "level": np.concatenate([np.array(each.labels, object) for each in chosen])[fitted].tolist(),
        "effect": effects_of(model)[at[fitted]],
        "rows": levels.rows[at[fitted]],
        "group": design.links.groups[at[fitted]],
    }


class Listing(NamedTuple):
    """All the coefficients of a fit whose eliminated categories were terms. The model's own are at `own`."""

    coef: Floats
    own: Ints
    contrasts: Contrasts

    @classmethod
    def of(cls, model: LinearModel) -> "Listing":
        contrasts = Contrasts.of(design := absorbed_in(model.design))
        coef = np.where(_undetermined(design, contrasts), np.nan, contrasts.at(effects_of(model)))
        own = contrasts.among(np.zeros(coef.size, bool), np.ones(model.coef.size, bool))
        return cls(contrasts.among(coef, model.coef), np.flatnonzero(own), contrasts)

    def names(self, model: LinearModel) -> tuple[str, ...]:
        """Spelt only when asked for, since that takes longer than the fit."""
        names = ["Intercept"] * (self.contrasts.baseline is not None)
        names += [one.name + x for one, whole in _bases(absorbed_in(model.design)) for x in whole.suffixes()]
        return tuple(self.contrasts.among(np.array(names, object), np.array(model.names, object)))

    def with_columns(self, model: LinearModel, names: tuple[str, ...]) -> LinearModel:
        """The same function with a column for each level, in the user's units."""
        design, kept, intercept = absorbed_in(model.design), ~np.isnan(self.coef), names[0] == "Intercept"
        inner, positions = design.inner.uncentred(), {name: at for at, name in enumerate(names)}
        starts = [positions[inner.names[span.start]] for span in inner.spans]
        terms = [Term(name, (at := positions[inner.names[a]]), at + b - a) for name, a, b in inner.terms]
        variables, families, products = list(inner.variables), list(inner.families), list(inner.products)
        for each, whole in _bases(design):
            starts.append(at := positions[each.name + whole.suffixes()[0]])
            terms.append(Term(each.name, at, at + whole.width))
            products.append(Product((), (len(families),)))
            families.append(Family((len(variables),), whole))
            variables.append(Node("column", each.columns[0]))
        parts: dict[str, Any] = {"variables": tuple(variables), "families": tuple(families)}
        parts |= {"products": tuple(products[k] for k in np.argsort(starts)), "precision": EPS}
        parts |= {"terms": tuple(sorted(terms, key=lambda term: term.start)), "names": names}
        basis = WorkingBasis.unshifted(replace(inner, intercept=intercept, types=design.types, **parts), 1)
        return LinearModel(basis, np.nan_to_num(self.coef), self.coef, kept, np.empty((kept.size, 0)))

    def spread(self, own: Floats, of_levels: Floats | None) -> Floats:
        """Values for the model's own coefficients and for the levels', in one order; NaN for none."""
        others = np.full(self.coef.size - own.size, np.nan) if of_levels is None else of_levels
        return np.where(np.isnan(self.coef), np.nan, self.contrasts.among(others, own))


def _bases(design: AbsorbedDesign) -> Iterator[tuple[Absorbed, Category]]:
    assert design.listed is not None
    for each, reference in zip(design.levels_of.categories, design.listed.references, strict=True):
        labels = each.labels[reference], *each.labels[:reference], *each.labels[reference + 1 :]
        yield each, Category(labels) if design.listed.intercept else Category(tuple(each.labels), True)


def _undetermined(design: AbsorbedDesign, contrasts: Contrasts) -> Any:
    sizes = design.levels_of.sizes
    return (
        design.absorbed < sum(sizes) - len(sizes) + 1 and np.abs(contrasts.at(design.links.probe)) > CANCELLED
    )
