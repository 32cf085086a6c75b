"""`phifit compare`: formulas, saved models or losses side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from phifit.cli import options
from phifit.cli.data import fit_data
from phifit.cli.derived import halves
from phifit.cli.fit import ErrorFlags, ModelFlags, StartFlag, fitter, parsed_flags
from phifit.cli.options import Text, given, model, output, refuse_unused
from phifit.cli.output import ROW_OUTPUTS, Outputs
from phifit.errors import OptionError

if TYPE_CHECKING:
    from phifit.results.comparison import Comparison

_MODELS = "Formulas or equations; one alone is fitted under several losses. Or, for DATA too, saved models."


@dataclass
class TableFlags:
    names: Annotated[Text, output("WORDS", "Of the columns, joined by commas.")] = None
    terms: Annotated[list[str] | None, output("TERM", "One to show, or TERM=LABEL. May be repeated.")] = None


def compare(
    data: options.Data,
    formulas: Annotated[list[str] | None, typer.Argument(metavar="FORMULA...", help=_MODELS)] = None,
    losses: Annotated[Text, model("WORDS", "For one formula, by default l2,l1,huber,mm.")] = None,
    *,
    chosen: ModelFlags,
    hints: StartFlag,
    errors: ErrorFlags,
    rows: options.RowFlags,
    table: TableFlags,
    outputs: Outputs,
    reading: options.ReadFlags,
    running: options.RunFlags,
) -> None:
    """Set formulas, saved models or losses side by side, as a paper's table."""
    models = formulas or []
    saved = bool(models) and all(name.lower().endswith(".json") for name in (data, *models))
    outputs.validate(data, *models * saved)
    flags = parsed_flags(chosen, hints, errors) | given(rows)
    flags |= {} if losses is None else {"losses": losses.split(",")}
    terms = table.terms and dict(map(_labelled, table.terms))
    compared = partial(_compared, names=table.names, terms=terms or None)
    if saved:
        from phifit.results.load import load

        unused = flags | given(reading) | ({"scheduler": True} if running.scheduler else {})
        refuse_unused(unused, unused, "to saved models")
        refuse_unused(given(outputs), ROW_OUTPUTS, "to saved models")
        stems = [Path(name).stem for name in (data, *models)]
        fits = [load(name) for name in (data, *models)]
        by_stem = len(set(stems)) == len(stems) and table.names is None
        outputs.deliver(compared(dict(zip(stems, fits, strict=True)) if by_stem else fits), "-")
        return
    keywords = fitter(dict(flags)).keywords | ({} if "loss" in flags else {"loss": None})
    several = len(models) > 1 or table.names is not None or "loss" in flags
    model_or_list = models if several and models else next(iter(models), None)
    with fit_data(data, model_or_list, partial(compared, **keywords), reading, running) as (result, read):
        outputs.deliver(result, data, read)


def _compared(models: Any, data: Any = None, *, names: str | None, **options: Any) -> "Comparison":
    from phifit.api.compare import compare

    if names is not None:
        each: Sequence[Any] = [models] if isinstance(models, str) else models
        words = [word.strip() for word in names.split(",")]
        if not len(set(words)) == len(words) == len(each):
            advice = f"Give {len(each)} that differ, one for each model, joined by commas."
            raise OptionError("bad_option", f'--names is "{names}". {advice}')
        models = dict(zip(words, each, strict=True))
    return compare(models, data, **options)


def _labelled(text: str) -> tuple[str, str]:
    parts = halves(text)
    return parts[0], parts[-1]
