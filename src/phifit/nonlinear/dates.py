"""Parameters that are moments, since the equation subtracts them from a date or compares them with one."""

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.data.days import date_text
from phifit.nonlinear.design import EquationDesign
from phifit.nonlinear.evaluating.sample import Sample
from phifit.notes import Note

#: The parts of a day that a moment is rounded to: the first of which the dates span so many.
_PARTS, _SPANNED = (1, 24 * 60), 100
_MOST_LISTED = 12


def moment_notes(design: EquationDesign, sample: Sample, theta: Floats, open_: Mask) -> tuple[Note, ...]:
    """Their values as dates, but for those that the data leaves open."""
    if not (dates := {name for name in sample.columns if design.types[name].kind == "date"}):
        return ()
    found, places = dict[str, str](), {term.name: range(*term[1:]) for term in design.terms}
    for node in design.tree.walk():
        if node[:2] != ("sum", "-") and node.function not in ("minimum", "maximum"):
            continue
        pair = {arg.kind: arg.value for arg in node.args}
        if pair.get("column") in dates and "parameter" in pair:
            span = np.ptp(sample.columns[pair["column"]])
            parts = next((each for each in _PARTS if span * each >= _SPANNED), 24 * 60 * 60)
            days = np.round(theta * parts) / parts
            found |= {design.names[j]: date_text(days[j]) for j in places[pair["parameter"]] if not open_[j]}
    listed = [f"{name} is {date}" for name, date in found.items()]
    text = (
        f"As a date (UTC), {', '.join(listed[:_MOST_LISTED])}{', and so on' * (len(found) > _MOST_LISTED)}."
    )
    return (Note("as_dates", text, dates=found),) if found else ()
