"""The arguments and flags that commands share. A command takes each group of flags as one dataclass."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from phifit.errors import OptionError


def flag(
    panel: str | None, metavar: str, text: str, *names: str, offers: str | Callable[[], Iterable[str]] = ""
) -> Any:
    """A flag and its help. `offers` is, or gives, the words that the shell completes its value to."""
    complete = (lambda: offers.split() if isinstance(offers, str) else list(offers())) if offers else None
    return typer.Option(
        *names, metavar=metavar, help=text, autocompletion=complete, rich_help_panel=panel, show_default=False
    )


model, output = partial(flag, "Model"), partial(flag, "Output")
_reading, _running = partial(flag, "Reading the file"), partial(flag, "Running")

_FORMATS = "CSV, TSV, text, xlsx, Parquet, Arrow or JSON Lines; a glob or folder; or - for standard input."
_EXAMPLE = (
    'Terms, as in "y ~ poly(x, 2) + region", or an equation, as in "y = a * exp(-b * x)". '
    "Default: the second of two columns on the first."
)
_INTERVALS = "confidence prediction"
Data = Annotated[str, typer.Argument(metavar="DATA", help=_FORMATS)]
Formula = Annotated[str | None, typer.Argument(metavar="FORMULA", help=_EXAMPLE)]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by phifit fit --save.")]
Text = str | None
Switch = bool | None
PROGRESS = "A bar for long work. Default: in a terminal."


@dataclass
class RowFlags:
    where: Annotated[Text, model("CONDITION", 'The rows to fit: "run == 1 and line != 24".')] = None
    weights: Annotated[Text, model("RULE", 'Inverse variances: a column, "1/x**2" or auto.')] = None
    sigma: Annotated[Text, model("RULE", 'Known standard deviations: a column, 0.5 or "0.02*y".')] = None
    counts: Annotated[Text, model("COLUMN", "How many times each row occurs.")] = None


@dataclass
class ReadFlags:
    sheet: Annotated[Text, _reading("NAME", "The sheet of a workbook.")] = None
    separator: Annotated[Text, _reading("CHAR", "What stands between cells.")] = None
    decimal: Annotated[Text, _reading("CHAR", 'The decimal mark, "." or ",".')] = None
    dates: Annotated[Text, _reading("ORDER", "Of a date's parts: dmy, mdy or ymd.", offers="dmy mdy ymd")] = (
        None
    )
    encoding: Annotated[Text, _reading("NAME", "The text's encoding, such as cp1252.")] = None
    header: Annotated[int | None, _reading("LINE", "The line that holds the names; 0 if none does.")] = None


@dataclass
class RunFlags:
    seed: Annotated[int, _running("N", "For samples, folds and the bootstrap. Default: 0.")] = 0
    threads: Annotated[int | None, _running("N", "Default: all cores.")] = None
    progress: Annotated[bool | None, _running("", PROGRESS)] = None
    scheduler: Annotated[Text, _running("ADDRESS", "Fit on the Dask cluster with this scheduler.")] = None


@dataclass
class PredictFlags:
    interval: Annotated[Text, flag(None, "KIND", "confidence or prediction.", offers=_INTERVALS)] = None
    level: Annotated[float | None, flag(None, "NUMBER", "Of the interval. Default: 0.95.")] = None
    weights: Annotated[Text, flag(None, "COLUMN", "Of new rows. Default: by the model's rule.")] = None
    sigma: Annotated[Text, flag(None, "COLUMN", "Likewise, for a model fitted with --sigma.")] = None
    inverse: Annotated[bool, flag(None, "", "Read the response, and give its input.", "--inverse")] = False
    at: Annotated[
        list[str] | None, flag(None, "NAME=VALUE", "Holds another input, for --inverse. Repeatable.")
    ] = None
    extrapolate: Annotated[
        Switch, flag(None, "", "Let --inverse look beyond the data's range.", "--extrapolate")
    ] = None
    recovery: Annotated[
        Switch, flag(None, "", "Add what --inverse finds, in % of the file's own input.", "--recovery")
    ] = None
    back: Annotated[Switch, flag(None, "", "Undo the left side: y for log(y).", "--back")] = None
    back_to: Annotated[Text, flag(None, "COLUMN", "Likewise, for this one of the left side's columns.")] = (
        None
    )
    unseen: Annotated[
        Text, flag(None, "WORD", "For a new level: error (default) or nan.", offers="error nan")
    ] = None


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: with the fields of each dataclass as parameters of its own."""
    own = signature(command).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in own if is_dataclass(each.annotation)}

    def run(**flags: Any) -> None:
        built = {
            name: kind(*[flags.pop(each.name) for each in fields(kind)]) for name, kind in groups.items()
        }
        command(**flags, **built)

    flat = [
        one.replace(kind=Parameter.KEYWORD_ONLY)
        for each in own
        for one in (signature(each.annotation).parameters.values() if each.name in groups else [each])
    ]
    run.__doc__, run.__dict__["__signature__"] = command.__doc__, Signature(flat)
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


def given(*groups: object) -> dict[str, Any]:
    """The flags that have a value, by name."""
    return {name: value for group in groups for name, value in vars(group).items() if value not in (None, [])}


def refuse_unused(flags: Collection[str], names: Iterable[str], reason: str) -> None:
    """Refuse those of `names` that are among the given flags. No flag is ever ignored."""
    if unused := ["--" + name.replace("_", "-") for name in names if name in flags]:
        verb = "does" if len(unused) == 1 else "do"
        raise OptionError("unused_option", f"{', '.join(unused)} {verb} not apply {reason}.")


def free_name(name: str, taken: set[str]) -> str:
    """The name, with a suffix if it is `taken`, which is in lower case; and now it is."""
    while name.lower() in taken:
        name += "_phifit"
    taken.add(name.lower())
    return name


def number_or_word(text: str) -> float | str:
    """A number where the text is one; the library says which words it takes."""
    try:
        return float(text)
    except ValueError:
        return text
