"""Printing results, and checking where files will go before any work is done."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from phifit.cli.derived import Columns, DerivedFlags
from phifit.cli.messages import noting, reworded, tell
from phifit.cli.options import Switch, Text, flag, given, output, refuse_unused
from phifit.cli.plot_flags import PlotFlags
from phifit.errors import OptionError, known_word

if TYPE_CHECKING:
    from phifit.data.files.table import FileTable
    from phifit.notes import Note
    from phifit.results.base import Result

_STYLES, _LAYOUTS = "text latex excel python sql", "text markdown latex html"

_TABLE_SUFFIXES = "", ".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".ndjson", ".parquet"
#: The flags that need the rows that were fitted.
ROW_OUTPUTS = "fitted", "outliers", "check"
_table = partial(flag, "Tables, as .csv, .tsv, .xlsx, .jsonl or .parquet", "FILE")


@dataclass
class Outputs(DerivedFlags, PlotFlags):
    json: Annotated[bool, output("", "Print one JSON object instead of the summary.", "--json")] = False
    style: Annotated[
        Text, output("WORD", "Of the summary: text, markdown, latex or html.", offers=_LAYOUTS)
    ] = None
    report: Annotated[Path | None, output("FILE", "Write a self-contained HTML report.")] = None
    save: Annotated[Path | None, output("FILE", "Save the model, for phifit predict.")] = None
    equation: Annotated[Text, output("STYLE", "text, latex, excel, python or sql.", offers=_STYLES)] = None
    check: Annotated[Switch, output("", "Check the rows, however long that takes.", "--check")] = None
    table: Annotated[Path | None, _table("The coefficients, and any derived values.")] = None
    fitted: Annotated[Path | None, _table("The input's rows, with fitted values and residuals.")] = None
    outliers: Annotated[Path | None, _table("Every flagged row.")] = None
    effects: Annotated[Path | None, _table("The effects of absorbed levels.")] = None

    @property
    def _tables(self) -> list[Path | None]:
        return [self.table, self.fitted, self.outliers, self.effects]

    def validate(self, *inputs: str) -> None:
        """Refuse, before the fit, what could not be delivered."""
        check_outputs([self.plot, self.report, self.save, *self._tables], inputs)
        for path in self._tables:
            check_table_path(path)
        if not self.slope:
            refuse_unused(given(self), ["at"], "without --slope")
        if self.level is not None:
            from phifit.inference.distributions import check_level

            check_level(self.level)
            if not (self.slope or self.estimate or self.table):
                refuse_unused(["level"], ["level"], "without --estimate, --slope or --table")
        self.picture()
        if self.report is not None:
            from phifit.display.report import check_report_path

            check_report_path(self.report)
        if self.style is not None:
            known_word(self.style, _LAYOUTS.split(), "summary style")
            refuse_unused(["style"] * self.json, ["style"], "to --json")
        if self.equation is not None:
            from phifit.display.equations.write import STYLES

            known_word(self.equation, STYLES, "equation style")

    def deliver(self, result: "Result", data: str, rows: "FileTable | None" = None) -> None:
        """Print the result, then write the files: one that fails then loses nothing."""
        with noting(notes := list["Note"]()):
            derived = self.derived(result)
        caveats = " ".join(map(reworded, dict.fromkeys(notes)))
        text = self._printed(result, derived, wording := _checked(result) if self.check else reworded)
        try:
            print(text, flush=True)
        except BrokenPipeError:  # a reader such as head has seen enough, but the files are still wanted
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if self.save is not None:
            result.save(self.save)
        if any(self._tables):
            with noting(notes):
                self._write_tables(result, derived, rows)
        if self.plot is not None:
            from phifit.display.plot import plot

            plot(result, **self.picture())
        if self.report is not None:
            from phifit.display.report import write_report

            title = None if data == "-" else Path(data).name
            if (further := self.listings(derived)) and caveats:  # its reader does not see the terminal
                further[-1] = further[-1]._replace(footer=f"{further[-1].footer} {caveats}".strip())
            write_report(result, self.report, title, wording, further)
        for note in dict.fromkeys(notes):
            if note not in result.notes:
                tell(note)
        if written := [
            str(path) for path in (self.save, *self._tables, self.plot, self.report) if path is not None
        ]:
            tell(f"Wrote {', '.join(written)}.")

    def _write_tables(self, result: "Result", derived: dict[str, Columns], rows: "FileTable | None") -> None:
        from phifit.cli import tables
        from phifit.cli.export import write_frames

        types = {**result.learnt_design.response_types, **result.input_types}
        rows = None if rows is None else rows.expecting(types)
        if self.table is not None:
            write_frames([tables.values(result, derived, self.confidence)], self.table, rows)
        if self.fitted is not None and rows is not None:
            write_frames(tables.fitted_rows(result, rows, types), self.fitted, rows, cells=True)
        for name, path in ("outliers", self.outliers), ("effects", self.effects):
            if path is not None:
                write_frames([tables.of_each_fit(result, name)], path, rows)

    def _printed(self, result: "Result", derived: dict[str, Columns], wording: Callable[[str], str]) -> str:
        equation = None if self.equation is None else result.equation(self.equation)
        if self.json:
            from phifit.results import tables

            values = result.to_dict() | ({} if equation is None else {"equation": equation})
            for kind, table in derived.items():
                each = zip(*table.values(), strict=True)
                values[kind + "s"] = tables.plain([dict(zip(table, row, strict=True)) for row in each])
            values["notes"] = list(map(wording, values["notes"]))
            return json.dumps(values, indent=2, allow_nan=False)
        from phifit.display.formatting import plain
        from phifit.display.summary import summary

        if isinstance(equation, dict):
            equation = "\n\n".join(f"{plain(group)}:\n{text}" for group, text in equation.items())
        text = summary(result, self.style or "text", wording=wording, further=self.listings(derived)).rstrip(
            "\n"
        )
        return text + (f"\n\n{equation}" if equation else "")


def _checked(result: Any) -> Callable[[str], str]:
    """A wording that has, in the place of the note that the rows were not checked, what the checks found."""
    found = " ".join(reworded(note) for note in result.check() if note not in result.notes)
    found = found or "The rows were checked, and gave no cause for a note."
    return lambda note: found if getattr(note, "code", "") == "unchecked" else reworded(note)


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


def check_table_path(path: Path | None) -> None:
    if path is not None and (suffix := path.suffix.lower()) not in _TABLE_SUFFIXES:
        advice = "Name one that ends in .csv, .tsv, .txt, .xlsx, .jsonl or .parquet."
        raise OptionError("bad_output", f'Cannot write "{suffix}" files. {advice}')


def _reads(source: Path, path: Path) -> bool:
    if str(source) == "-":
        return os.path.samestat(os.fstat(0), path.stat())
    if source.is_dir():
        return path.suffix == ".parquet" and source.resolve() in path.resolve().parents
    return source.samefile(path) if source.exists() else path.absolute().match(str(source.absolute()))
