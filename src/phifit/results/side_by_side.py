"""Fits as the columns of a paper's table: estimates above their errors, and then what each fit is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from phifit.display import summary
from phifit.display.formatting import count, measured, number, p_value
from phifit.display.text.folding import category_terms, folded_terms
from phifit.display.text.outline import ListedColumn, Listing
from phifit.errors import OptionError, suggestion
from phifit.results.fit import Fit
from phifit.results.fit_outline import absorbed_levels, joint_test
from phifit.results.model_tests import NestedTest
from phifit.results.weights import weight_setting


class Row(NamedTuple):
    label: str
    #: One for each fit.
    cells: list[str]


def _coefficients(fit: Fit) -> dict[str, tuple[str, ...]]:
    """The names that each term has. The model holds none for a category that was eliminated."""
    found = {name: fit.model.names[start:stop] for name, start, stop in fit.model.design.terms}
    for name in absorbed_levels(fit, listed=True):
        found[name] = tuple(each for each in fit.names if each.startswith(f"{name}["))
    return found


def chosen_terms(fits: Sequence[Fit], terms: Mapping[str, str]) -> dict[str, str]:
    """The label of each coefficient or smooth that `terms` names. A term stands for all its coefficients."""
    known: dict[str, dict[str, None]] = {}
    for fit in fits:
        smooth = set(np.compress(fit.model.design.smooth, fit.model.names))
        for name, names in [*_coefficients(fit).items(), *((name, (name,)) for name in fit.names)]:
            known.setdefault(name, {}).update({each: None for each in names if each not in smooth})
        known |= {smooth.term: {smooth.term: None} for smooth in fit.smooth_terms}
    tight, labels = {"".join(name.split()).strip("`"): name for name in known}, {}
    for given, label in terms.items():
        if (term := given if given in known else tight.get("".join(given.split()))) is None:
            raise OptionError(
                "unknown_term", f'No fit has a term "{given}". {suggestion(given, known, "terms")}'
            )
        for each in known[term]:
            labels[each] = each if label == given else _relabelled(each, term, label, len(known[term]))
    return labels


def _relabelled(coefficient: str, term: str, label: str, size: int) -> str:
    if size == 1:
        return label
    return coefficient.replace(term, label, 1) if term in coefficient else f"{label}: {coefficient}"


def paper_table(
    fits: Mapping[str, Fit], terms: Mapping[str, str] | None, beneath: Sequence[Row], limit: int
) -> Listing:
    """A category that is long, or is not among `terms`, has one line that says which fits hold it."""
    each = list(fits.values())
    spans = []
    for fit in each:
        design, names = fit.model.design, _coefficients(fit)
        long = category_terms(design) if terms else folded_terms(design, summary.SHOWN_ROWS)
        spans += [(x, names[x]) for x in (*(term.name for term in long), *absorbed_levels(fit, listed=True))]
    labels = chosen_terms(each, terms) if terms else _every_term(each, {term for term, _ in spans})
    folded = dict.fromkeys(term for term, names in spans if not labels.keys() >= set(names))
    shown = list(labels.items())[: None if terms else limit]
    estimates = [row for name, label in shown for row in _estimate_rows(each, name, label)]
    folded |= {name: None for fit in each for name in absorbed_levels(fit)}
    categories = [row for name in folded for row in _category_rows(each, name)]
    rows = [*estimates, *categories, *beneath]
    columns = [ListedColumn("", [row.label for row in rows], text=True)]
    columns += [ListedColumn(key, [row.cells[k] for row in rows], centred=True) for k, key in enumerate(fits)]
    footer = f"… and {count(len(labels) - len(shown))} more coefficients." * (len(labels) > len(shown))
    return Listing(columns, "", footer, [len(rows) - len(beneath)])


def _every_term(fits: Sequence[Fit], folded: set[str]) -> dict[str, str]:
    """In the order in which the fits bring them in."""
    names = []
    for fit in fits:
        hidden = set(np.compress(fit.model.design.smooth, fit.model.names))
        hidden.update(*(own for name, own in _coefficients(fit).items() if name in folded))
        names += [name for name in fit.names if name not in hidden]
        names += [smooth.term for smooth in fit.smooth_terms]
    return {name: name for name in names}


def _estimate_rows(fits: Sequence[Fit], name: str, label: str) -> list[Row]:
    """A term that a fit lacks is blank, and one that its data does not determine is a dash."""

    def cells(fit: Fit) -> tuple[str, str]:
        if name not in fit.names:
            return next((f"edf {max(x.edf, 0):.1f}" for x in fit.smooth_terms if x.term == name), ""), ""
        at, errors = fit.names.index(name), fit.se
        error = np.nan if errors is None else errors[at]
        return measured(fit.coef[at], error), "" if np.isnan(error) else f"({measured(error, error)})"

    return _pair(label, list(map(cells, fits)))


def _category_rows(fits: Sequence[Fit], name: str) -> list[Row]:
    def cells(fit: Fit) -> tuple[str, str]:
        if (term := next((term for term in fit.model.design.terms if term.name == name), None)) is None:
            return "absorbed" if name in absorbed_levels(fit) else "yes" * (name in _coefficients(fit)), ""
        p = joint_test(fit, term)[1]
        return "yes", "" if np.isnan(p) else f"(p {p_value(p)})"

    return _pair(name, list(map(cells, fits)))


def _pair(label: str, cells: list[tuple[str, str]]) -> list[Row]:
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
    if len(set(weights := row("weights", _weights).cells)) > 1:
        yield Row("weights", weights)
    yield row("n", lambda fit: count(fit.n))
    stats = [fit.statistics(True, tests=False) for fit in fits]
    for name, title in summary.SHARES.items():
        yield Row(title, [summary.share(one[name], 3) if name in one else "" for one in stats])
    yield Row("errors", list(errors))


def _weights(fit: Fit) -> str:
    return "".join(weight_setting(fit.weight_rule, fit.weighted)).removeprefix("weights ")


def test_rows(keys: Sequence[str], aic: Mapping[str, float], tests: Sequence[NestedTest]) -> Iterator[Row]:
    yield Row("AIC", [f"{aic[key]:.1f}" if key in aic else "" for key in keys])
    for kind, title in ("F", "F"), ("Wald", "Wald F"):
        own = {x.model: _test_cells(x) for x in tests if x.test == kind}
        for at, label in enumerate([f"{title} against", title, "df", "p"]):
            yield Row(label, [own[key][at] if key in own else "" for key in keys])


def _test_cells(test: NestedTest) -> tuple[str, ...]:
    df = f"{test.df1}, {number(test.df2, 3)}"
    return test.against, number(test.statistic, 3), df, p_value(test.p_value)


def error_kind(fit: Fit) -> str:
    """The method, with the columns that it clusters by while the fit still knows them."""
    if fit.errors is None or fit.se is None:
        return ""
    weighting = fit.training.problem.rows.weighting if fit.training else None
    clusters = (weighting.cluster, weighting.second_cluster) if weighting else ()
    named = ", ".join(name for name in clusters if name and not name.startswith("("))
    return fit.errors.method + f" by {named}" * bool(named)
