"""Printing results, and checking where files will go before any work is done."""

import json
import os
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from phifit.cli.messages import reworded, tell
from phifit.cli.options import Text, output, refuse_unused
from phifit.cli.plot_flags import PlotFlags
from phifit.errors import OptionError, suggestion

if TYPE_CHECKING:
    from phifit.results.base import Result

_STYLES, _LAYOUTS = "text latex excel python sql", "text markdown latex html"


@dataclass
class Outputs(PlotFlags):
    json: Annotated[bool, output("", "Print one JSON object instead of the summary.", "--json")] = False
    style: Annotated[
        Text, output("WORD", "Of the summary: text, markdown, latex or html.", offers=_LAYOUTS)
    ] = None
    report: Annotated[Path | None, output("FILE", "Write a self-contained HTML report.")] = None
    save: Annotated[Path | None, output("FILE", "Save the model, for phifit predict.")] = None
    equation: Annotated[Text, output("STYLE", "text, latex, excel, python or sql.", offers=_STYLES)] = None

    def check(self, *inputs: str) -> None:
        """Refuse, before the fit, what could not be delivered."""
        check_outputs([self.plot, self.report, self.save], inputs)
        self.picture()
        if self.report is not None:
            from phifit.display.report import check_report_path

            check_report_path(self.report)
        if self.style is not None:
            _check_word(self.style.lower(), _LAYOUTS.split(), "summary style")
            refuse_unused(["style"] * self.json, ["style"], "to --json")
        if self.equation is not None:
            from phifit.display.equations.write import STYLES

            _check_word(self.equation.lower(), STYLES, "equation style")

    def deliver(self, result: "Result", data: str) -> None:
        """Print the result, then write the files: one that fails then loses nothing."""
        text = self._printed(result)
        try:
            print(text, flush=True)
        except BrokenPipeError:  # a reader such as head has seen enough, but the files are still wanted
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if self.save is not None:
            result.save(self.save)
        if self.plot is not None:
            from phifit.display.plot import plot

            plot(result, **self.picture())
        if self.report is not None:
            from phifit.display.report import write_report

            write_report(
                result, self.report, title=None if data == "-" else Path(data).name, wording=reworded
            )
        if written := [str(path) for path in (self.save, self.plot, self.report) if path is not None]:
            tell(f"Wrote {', '.join(written)}.")

    def _printed(self, result: "Result") -> str:
        equation = None if self.equation is None else result.equation(self.equation)
        if self.json:
            values = result.to_dict() | ({} if equation is None else {"equation": equation})
            values["notes"] = list(map(reworded, values["notes"]))
            return json.dumps(values, indent=2, allow_nan=False)
        from phifit.display.formatting import plain
        from phifit.display.summary import summary

        if isinstance(equation, dict):
            equation = "\n\n".join(f"{plain(group)}:\n{text}" for group, text in equation.items())
        text = summary(result, self.style or "text", wording=reworded).rstrip("\n")
        return text + (f"\n\n{equation}" if equation else "")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path]) -> None:
    """Refuse a file that cannot be written, is an input, or is named twice."""
    paths = [path for path in outputs if path is not None]
    sources = [Path(source) for source in inputs]
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            raise OptionError(
                "bad_output", f'Cannot write "{path}": give a file\'s name, in a folder that exists.'
            )
        if path.exists() and any(_reads(source, path) for source in sources):
            raise OptionError(
                "bad_output", f'"{path}" is an input, and would be overwritten. Give another name.'
            )
    if len({path.resolve() for path in paths}) < len(paths):
        raise OptionError("bad_output", "Two outputs have the same file name. Give each its own.")


def _reads(source: Path, path: Path) -> bool:
    if str(source) == "-":
        return os.path.samestat(os.fstat(0), path.stat())
    if source.is_dir():
        return path.suffix == ".parquet" and source.resolve() in path.resolve().parents
    return source.samefile(path) if source.exists() else path.absolute().match(str(source.absolute()))


def _check_word(word: str, known: Collection[str], what: str) -> None:
    if word not in known:
        raise OptionError("bad_option", f'There is no {what} "{word}". {suggestion(word, known, what + "s")}')
