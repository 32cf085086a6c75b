"""Turning the words on the command line into losses, penalties and solvers. None is ever ignored."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from phifit.cli.data import given
from phifit.errors import OptionError, suggestion


def refuse_unused(options: Collection[str], reason: str) -> None:
    if options:
        flags = ", ".join("--" + name.replace("_", "-") for name in options)
        raise OptionError(f"{flags} {'does' if len(options) == 1 else 'do'} not apply {reason}.")


def number_or_word(text: str | None) -> float | str | None:
    """A number where the text is one; the library says which words it takes."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def numbers(text: str, flag: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise OptionError(
            f'{flag} is "{text}". Give numbers with commas between them: 0.1,0.5,0.9.'
        ) from None


def loss_of(word: str | None, k: float | None, scale: str | None, efficiency: float | None) -> Any:
    from phifit.losses.registry import as_loss

    loss: Any = as_loss("l2" if word is None else word)
    settings = given(k=k, scale=number_or_word(scale), efficiency=efficiency)
    refuse_unused([name for name in settings if not hasattr(loss, name)], f"to --loss {loss.name}")
    return replace(loss, **settings)


def penalty_of(
    word: str | None,
    strength: str | None,
    l1_ratio: float | None,
    standardize: bool | None,
    factors: list[str] | None,
) -> Any:
    settings = given(
        strength=number_or_word(strength), l1_ratio=l1_ratio, standardize=standardize, factors=factors
    )
    if word is None:
        refuse_unused(settings, "without --penalty")
        return None
    from phifit.objective.penalties import PENALTIES

    kinds = {name.replace("_", ""): kind for name, kind in PENALTIES.items()}
    name = word.lower().replace("-", "").replace("_", "")
    if name not in kinds:
        raise OptionError(f'There is no penalty "{word}". {suggestion(word, PENALTIES, "penalties")}')
    if name != "elasticnet":
        refuse_unused(given(l1_ratio=l1_ratio), f"to --penalty {word}")
    if factors:
        settings["factors"] = dict(map(_factor, factors))
    return kinds[name](**settings)


def _factor(text: str) -> tuple[str, float]:
    term, _, value = text.rpartition("=")
    if not term or not isinstance(factor := number_or_word(value), float):
        raise OptionError(f'--factors is "{text}". Give a term and a number, such as age=0.')
    return term.strip(), factor


def solver_of(word: str | None, step: float | None, iterations: int | None, start: str | None) -> Any:
    settings = given(
        step=step, iterations=iterations, start=None if start is None else numbers(start, "--start")
    )
    if word != "gd" or not settings:
        refuse_unused(settings, "without --solver gd")
        return word
    from phifit.solvers.descent import GradientDescent

    return GradientDescent(**settings)


def check_displays(plot: Path | None, kind: str | None, report: Path | None, style: str | None) -> None:
    """Refuse, before the fit, a picture, a report or an equation that there is no such kind of."""
    if plot is None:
        refuse_unused(given(plot_kind=kind), "without --plot")
    else:
        from phifit.display.plot import FORMATS, KINDS

        _check_word(plot.suffix.lower().lstrip("."), FORMATS, "picture format")
        _check_word(kind or "fit", KINDS, "plot kind")
    if report is not None and report.suffix.lower() not in ("", ".html", ".htm"):
        raise OptionError(
            f'A report is a web page, so "{report}" would not open. End its name in .html; a browser can '
            "print it as a PDF."
        )
    if style is not None:
        from phifit.display.equations.write import STYLES

        _check_word(style.lower(), STYLES, "equation style")


def _check_word(word: str, known: Collection[str], what: str) -> None:
    if word not in known:
        raise OptionError(f'There is no {what} "{word}". {suggestion(word, known, what + "s")}')
