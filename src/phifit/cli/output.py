"""Printing results, and checking where files will go before any work is done."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from phifit.cli.messages import reworded
from phifit.errors import OptionError


def tell(message: str) -> None:
    """Say something on standard error. Control characters, which came from a file, are shown escaped."""
    from phifit.display.formatting import plain

    print(*map(plain, reworded(message).split("\n")), sep="\n", file=sys.stderr)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path]) -> None:
    """Refuse a file that cannot be written, is an input, or is named twice."""
    paths = [path for path in outputs if path is not None]
    sources = [Path(source) for source in inputs]
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            raise OptionError(f'Cannot write "{path}": give a file\'s name, in a folder that exists.')
        if path.exists() and any(_reads(source, path) for source in sources):
            raise OptionError(f'"{path}" is an input, and would be overwritten. Give another name.')
    if len({path.resolve() for path in paths}) < len(paths):
        raise OptionError("Two outputs have the same file name. Give each its own.")


def _reads(source: Path, path: Path) -> bool:
    if str(source) == "-":
        return os.path.samestat(os.fstat(0), path.stat())
    if source.is_dir():
        return path.suffix == ".parquet" and source.resolve() in path.resolve().parents
    return source.samefile(path) if source.exists() else path.absolute().match(str(source.absolute()))


def _summary(result: Any) -> str:
    from phifit.display.text.outline import as_text
    from phifit.display.text.summary import outline

    return as_text(outline(result).worded(reworded))


def _equations(result: Any, style: str) -> str | dict[str, str]:
    """The equation, or that of each group which has a fit."""
    if result.kind != "groups":
        return result.equation(style)
    return {str(key): result[key].equation(style) for key in result.groups if key not in result.failures}


def _listed(equations: str | dict[str, str]) -> str:
    from phifit.display.formatting import plain

    if isinstance(equations, str):
        return equations
    return "\n\n".join(f"{plain(group)}:\n{text}" for group, text in equations.items())


def deliver(
    result: Any,
    data: str,
    *,
    as_json: bool,
    plot: Path | None,
    report: Path | None,
    plot_kind: str = "fit",
    equation: str | None = None,
    save: Path | None = None,
) -> None:
    """Print the result, then write the files: one that fails then loses nothing."""
    equations = {} if equation is None else {"equation": _equations(result, equation)}
    if as_json:
        values = result.to_dict() | equations
        text = json.dumps(values | {"notes": list(map(reworded, values["notes"]))}, indent=2, allow_nan=False)
    else:
        text = "\n\n".join([_summary(result), *map(_listed, equations.values())])
    try:
        print(text, flush=True)
    except BrokenPipeError:  # a reader such as head has seen enough, but the files are still wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if save is not None:
        result.save(save)
    if plot is not None:
        from phifit.display.plot import save_plot

        save_plot(result, plot, plot_kind)
    if report is not None:
        from phifit.display.report import write_report

        write_report(result, report, title=None if data == "-" else Path(data).name, wording=reworded)
    if written := [str(path) for path in (save, plot, report) if path is not None]:
        tell(f"Wrote {', '.join(written)}.")
