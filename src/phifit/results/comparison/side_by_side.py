"""Fits as the columns of a paper's table: estimates above their errors, and then what each fit is."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from phifit.display import summary
from phifit.display.formatting import count, measured, moment, number, p_value
from phifit.display.text.outline import ListedColumn, Listing
from phifit.errors import OptionError, suggestion
from phifit.results.comparison.model_tests import NestedTest
from phifit.results.fit import Fit
from phifit.results.fit.outline import absorbed_levels, folded_categories, joint_test, term_names, unlisted
from phifit.results.notes import moments
from phifit.results.weights import weight_setting


class Row(NamedTuple):
    label: str
    #: One for each fit.
    cells: list[str]


def chosen_terms(fits: Sequence[Fit], terms: Mapping[str, str]) -> dict[str, str]:
    """The label of each coefficient or smooth that `terms` names. A term stands for all its coefficients."""
    known: dict[str, dict[str, None]] = {}
    for fit in fits:
        smooth = set(np.compress(fit.model.design.smooth, fit.model.names))
        for name, names in [*term_names(fit).items(), *((name, (name,)) for name in fit.names)]:
            known.setdefault(name, {}).update({each: None for each in names if each not in smooth})
        known |= {smooth.term: {smooth.term: None} for smooth in fit.smooth_terms}
    tight, labels = {"".join(name.split()).strip("`"): name for name in known}, {}
    for given, label in terms.items():
        if (term := given if given in known else tight.get("".join(given.split()))) is None:
            raise OptionError(
                "unknown_term", f'No fit has a term "{given}". {suggestion(given, known, "terms")}'
            )
        for each in known[term]:
            spelt = each.replace(term, label, 1) if term in each else f"{label}: {each}"
            labels[each] = each if label == given else label if len(known[term]) == 1 else spelt
    return labels


def paper_table(
    fits: Mapping[str, Fit], terms: Mapping[str, str] | None, beneath: Sequence[Row], limit: int
) -> Listing:
    """A category that is long, or is not among `terms`, has one line that says which fits hold it."""
    each = list(fits.values())
    hidden = set().union(*map(unlisted, each))
    names = (name for fit in each for name in (*fit.names, *(x.term for x in fit.smooth_terms)))
    labels = chosen_terms(each, terms) if terms else {name: name for name in names if name not in hidden}
    spans = (span for fit in each for span in folded_categories(fit, every=bool(terms)).items())
    folded = dict.fromkeys(term for term, own in spans if not labels.keys() >= set(own))
    shown = list(labels.items())[: None if terms else limit]
    estimates = [row for name, label in shown for row in _estimate_rows(each, name, label)]
    folded |= {name: None for fit in each for name in absorbed_levels(fit)}
    categories = [row for name in folded for row in _category_rows(each, name)]
    rows = [*estimates, *categories, *beneath]
    columns = [ListedColumn("", [row.label for row in rows], text=True)]
    columns += [ListedColumn(key, [row.cells[k] for row in rows], centred=True) for k, key in enumerate(fits)]
    footer = f"… and {count(len(labels) - len(shown))} more coefficients." * (len(labels) > len(shown))
    return Listing(columns, "", footer, [len(rows) - len(beneath)])


def _estimate_rows(fits: Sequence[Fit], name: str, label: str) -> list[Row]:
    """A term that a fit lacks is blank, and one that its data does not determine is a dash."""

    def cells(fit: Fit) -> tuple[str, str]:
        if name not in fit.names:
            return next((f"edf {max(x.edf, 0):.1f}" for x in fit.smooth_terms if x.term == name), ""), ""
        at, errors = fit.names.index(name), fit.se
        error = np.nan if errors is None else errors[at]
        spell, unit = (moment, " d") if name in moments(fit.fit_notes) else (measured, "")
        return spell(fit.coef[at], error), "" if np.isnan(error) else f"({measured(error, error)}{unit})"

    return _pair(label, map(cells, fits))


def _category_rows(fits: Sequence[Fit], name: str) -> list[Row]:
    def cells(fit: Fit) -> tuple[str, str]:
        if name not in term_names(fit):
            return "absorbed" * (name in absorbed_levels(fit)), ""
        p = joint_test(fit, name)[1]
        return "yes", "" if np.isnan(p) else f"(p {p_value(p)})"

    return _pair(name, map(cells, fits))


def _pair(label: str, cells: Iterable[tuple[str, str]]) -> list[Row]:
    upper, lower = map(list, zip(*cells, strict=True))
    return [Row(label, upper), Row("", lower)][: 1 + any(lower)]


def setting_rows(fits: Sequence[Fit], errors: Sequence[str], by_loss: bool) -> Iterator[Row]:
    """What each fit is, and how well it fits. `errors` names the kind that each has."""

    def row(label: str, cell: Callable[[Fit], str]) -> Row:
        return Row(label, list(map(cell, fits)))

    if len({fit.model.design.response_name for fit in fits}) > 1:
        yield row("response", lambda fit: fit.model.design.response_name)
    if not (by_loss or all(fit.loss.quadratic for fit in fits)):
        yield row("loss", lambda fit: fit.loss.name)
    yield row("penalty", lambda fit: f"{fit.penalty.name} {fit.penalty.strength:.3g}" if fit.penalty else "")
    yield row("constraints", lambda fit: "; ".join(fit.constraints))
    weights = ["".join(weight_setting(x.weight_rule, x.weighted)).removeprefix("weights ") for x in fits]
    if len(set(weights)) > 1:
        yield Row("weights", weights)
    yield row("n", lambda fit: count(fit.n))
    stats = [fit.statistics(True, tests=False) for fit in fits]
    for name, title in summary.SHARES.items():
        yield Row(title, [summary.share(one[name], 3) if name in one else "" for one in stats])
    yield Row("errors", list(errors))


def test_rows(keys: Sequence[str], aic: Mapping[str, float], tests: Sequence[NestedTest]) -> Iterator[Row]:
    yield Row("AIC", [f"{aic[key]:.1f}" if key in aic else "" for key in keys])
    for kind, title in ("F", "F"), ("Wald", "Wald F"):
        own = {
            x.model: (x.against, number(x.statistic, 3), f"{x.df1}, {number(x.df2, 3)}", p_value(x.p_value))
            for x in tests
            if x.test == kind
        }
        for at, label in enumerate([f"{title} against", title, "df", "p"]):
            yield Row(label, [own[key][at] if key in own else "" for key in keys])


def error_kind(fit: Fit) -> str:
    """The method, with the columns that it clusters by while the fit still knows them."""
    if fit.errors is None or fit.se is None:
        return ""
    weighting = fit.training.problem.rows.weighting if fit.training else None
    clusters = (weighting.cluster, weighting.second_cluster) if weighting else ()
    named = ", ".join(name for name in clusters if name and not name.startswith("("))
    return fit.errors.method + f" by {named}" * bool(named)
