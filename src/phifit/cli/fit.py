"""`phifit fit`, and how its flags become the library's options."""

import re
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Annotated, Any

from phifit.cli import options
from phifit.cli.data import fit_data
from phifit.cli.options import Text, flag, given, model, number_or_word, refuse_unused
from phifit.cli.output import Outputs
from phifit.errors import OptionError, suggestion

_setting = partial(flag, "Settings of the loss, penalty, kernel and solver")
_KERNELS = "auto rbf matern laplacian polynomial linear"
#: The flags that --kernel and --quantiles go with.
_WITH_KERNEL = ("kernel", "loss", "bandwidth", "strength", "standardize")
_WITH_QUANTILES = ("quantiles", "rearrange", "start", "se", "cluster", "time", "lags")


def _losses() -> tuple[str, ...]:
    from phifit.losses.registry import EXAMPLES

    return EXAMPLES


@dataclass
class ErrorFlags:
    se: Annotated[Text, model("WORD", "Such as auto (default), none, HC3, HAC, CR2 or bootstrap.")] = None
    cluster: Annotated[
        list[str] | None, model("COLUMN", "Groups with correlated errors. Twice for two-way clusters.")
    ] = None
    time: Annotated[Text, model("COLUMN", "The rows' order, for --window or --se HAC.")] = None
    lags: Annotated[int | None, model("N", "For --se HAC. Default: chosen from the data.")] = None


@dataclass
class StartFlag:
    start: Annotated[
        list[str] | None,
        _setting("NAME=NUMBER", "A hint for an equation; none is needed. For gd, its first numbers: 0,1."),
    ] = None


@dataclass
class ModelFlags:
    loss: Annotated[Text, model("WORD", "Such as l2 (default), l1, q0.9, huber or mm.", offers=_losses)] = (
        None
    )
    penalty: Annotated[
        Text, model("WORD", "ridge, lasso or elastic_net.", offers="ridge lasso elastic_net")
    ] = None
    constraints: Annotated[list[str] | None, model("TEXT", 'Such as "x >= 0". May be repeated.')] = None
    solver: Annotated[Text, model("WORD", "auto (default), gd or cvxpy.")] = None

    k: Annotated[float | None, _setting("NUMBER", "Huber's threshold. Default: 1.345.", "--k")] = None
    scale: Annotated[Text, _setting("WORD", "Huber's: joint (default), mad or a number.")] = None
    efficiency: Annotated[float | None, _setting("NUMBER", "MM's. Default: 0.95.")] = None
    strength: Annotated[Text, _setting("NUMBER", "Of the penalty or kernel. Default: auto.")] = None
    l1_ratio: Annotated[float | None, _setting("NUMBER", "The elastic net's share of lasso.")] = None
    factors: Annotated[list[str] | None, _setting("TERM=NUMBER", "Scales a term's penalty. Repeatable.")] = (
        None
    )
    standardize: Annotated[bool | None, _setting("", "For a penalty or kernel. Default: on.")] = None
    step: Annotated[float | None, _setting("NUMBER", "A fixed step for gd.")] = None
    iterations: Annotated[int | None, _setting("N", "A fixed number of steps for gd.")] = None


@dataclass
class KindFlags:
    quantiles: Annotated[Text, model("LEVELS", "Fit several: 0.1,0.5,0.9.")] = None
    rearrange: Annotated[bool | None, model("", "Sort crossing quantiles. Default: on.")] = None
    kernel: Annotated[
        Text, model("WORD", f"Fit a kernel: {_KERNELS.replace(' ', ', ')}.", offers=_KERNELS)
    ] = None
    by: Annotated[list[str] | None, model("COLUMN", "One fit per group. Repeatable.")] = None
    window: Annotated[Text, model("LENGTH", "A fit for each row's window: 250 (rows), 30d or expanding.")] = (
        None
    )
    min_rows: Annotated[int | None, model("N", "Fit every window with so many rows, full or not.")] = None
    bandwidth: Annotated[Text, _setting("NUMBER", "The kernel's, or one per input. Default: auto.")] = None


def fit(
    data: options.Data,
    formula: options.Formula = None,
    *,
    chosen: ModelFlags,
    kind: KindFlags,
    hints: StartFlag,
    errors: ErrorFlags,
    rows: options.RowFlags,
    outputs: Outputs,
    reading: options.ReadFlags,
    running: options.RunFlags,
) -> None:
    """Fit a formula or an equation to a file, and print the result."""
    if kind.window is not None and outputs.plot is not None:
        outputs.plot_kind = outputs.plot_kind or "coefficients"
    outputs.validate(data)
    if kind.kernel is not None:
        refuse_unused(
            given(outputs),
            ["equation", "estimate", "effects", "check"] + ["table"] * (not outputs.slope),
            "to --kernel",
        )
    if kind.window is not None:
        refuse_unused(given(outputs), ["outliers", "effects"], "to --window")
    if "|" not in (formula or ""):
        refuse_unused(given(outputs), ["effects"], 'without absorbed categories, as in "y ~ x | firm"')
    function = fitter(parsed_flags(chosen, kind, hints, errors))
    with fit_data(data, formula, partial(function, **given(rows)), reading, running) as (result, table):
        outputs.deliver(result, data, table)


def fitter(flags: dict[str, Any]) -> "partial[Any]":
    """The library's function with its options. A loss, penalty or solver takes the flags of its fields."""
    if "quantiles" in flags and "kernel" not in flags:
        remedy = 'to --quantiles. Put the category in the formula, as in "y ~ x*g" or "y ~ s(x, by=g)"'
        refuse_unused(flags, ["by"], remedy)
        refuse_unused(flags, [name for name in flags if name not in _WITH_QUANTILES], "to --quantiles")
        from phifit.api.quantiles import fit_quantiles

        return partial(fit_quantiles, levels=flags.pop("quantiles"), **flags)
    from phifit.api.fit import fit
    from phifit.losses.registry import as_loss
    from phifit.objective.gradient_descent import GradientDescent

    def settings(record: Any) -> dict[str, Any]:
        return {each.name: flags.pop(each.name) for each in fields(record) if each.name in flags}

    loss = as_loss(flags.get("loss", "l2"))
    flags["loss"] = replace(loss, **settings(loss))
    refuse_unused(flags, ["k", "scale", "efficiency"], f"to --loss {loss.name}")
    if "kernel" in flags:
        refuse_unused(flags, [name for name in flags if name not in _WITH_KERNEL], "to --kernel")
        from phifit.api.kernel import fit_kernel

        return partial(fit_kernel, **flags)
    if (penalty := flags.get("penalty")) is not None:
        flags["penalty"] = penalty(**settings(penalty))
    reason = "without --penalty" if penalty is None else f"to --penalty {penalty.name}"
    refuse_unused(flags, ["strength", "l1_ratio", "standardize", "factors"], reason)
    hints = {"start": flags.pop("start")} if isinstance(flags.get("start"), dict) else {}
    if flags.get("solver") == "gd" and (steps := settings(GradientDescent)):
        flags["solver"] = GradientDescent(**steps)
    refuse_unused(flags, ["step", "iterations"], "without --solver gd")
    refuse_unused(flags, ["start"], "without --solver gd, unless it names an equation's parameters: k=0.5")
    flags |= hints
    refuse_unused(flags, ["bandwidth"], "without --kernel")
    refuse_unused(flags, ["rearrange"], "without --quantiles")
    if "window" in flags:
        from phifit.api.rolling import fit_rolling

        return partial(fit_rolling, **flags)
    refuse_unused(flags, ["min_rows"], "without --window")
    if "by" in flags:
        from phifit.api.groups import fit_groups

        return partial(fit_groups, **flags)
    return partial(fit, **flags)


def parsed_flags(*flags: ModelFlags | KindFlags | StartFlag | ErrorFlags) -> dict[str, Any]:
    return {name: _parsed(name, value) for name, value in given(*flags).items()}


def _parsed(name: str, text: Any) -> Any:
    """A flag's value as the library takes it; for a penalty, its class."""
    match name:
        case "by":
            return text[0] if len(set(text)) == 1 else list(dict.fromkeys(text))
        case "bandwidth" if "," in text:
            return list(map(number_or_word, text.split(",")))
        case "scale" | "strength" | "bandwidth" | "window":
            return number_or_word(text)
        case "se" if text.lower() == "none":
            return None
        case "start" if any("=" in each for each in text):
            # A comma inside square brackets belongs to a level's name.
            pairs = (pair for each in text for pair in re.split(r",(?![^[]*\])", each))
            return dict(
                _named_number(name, pair, "a parameter and a number, such as k=0.5") for pair in pairs
            )
        case "quantiles" | "start":
            text = text if isinstance(text, str) else ",".join(text)
            if all(isinstance(number_or_word(part), float) for part in text.split(",")):
                return list(map(float, text.split(",")))
            raise OptionError("bad_option", f'--{name} is "{text}". Give numbers with commas: 0.1,0.5,0.9.')
        case "factors":
            return dict(_named_number(name, pair, "a term and a number, such as age=0") for pair in text)
        case "penalty":
            from phifit.objective.penalties import PENALTIES

            for word, kind in PENALTIES.items():
                if word.replace("_", "") == text.lower().replace("-", "").replace("_", ""):
                    return kind
            hint = suggestion(text, PENALTIES, "penalties")
            raise OptionError("bad_option", f'There is no penalty "{text}". {hint}')
    return text


def _named_number(flag: str, text: str, wanted: str) -> tuple[str, float]:
    term, _, value = text.rpartition("=")
    if not term or not isinstance(factor := number_or_word(value), float):
        raise OptionError("bad_option", f'--{flag} is "{text}". Give {wanted}.')
    return term.strip(), factor
