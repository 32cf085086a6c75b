"""Opening the command's data, here or on a cluster, and choosing a formula where none was given."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from phifit.cli.messages import tell
from phifit.cli.options import ReadFlags, RunFlags, given
from phifit.errors import DataError, FormulaError, OptionError, quoted

if TYPE_CHECKING:
    from phifit.data.files.table import FileTable

T = TypeVar("T")

SUGGESTED_TERMS = 6
#: The most words and marks that a name without backticks is taken to have.
NAME_PARTS = 24


@contextmanager
def fit_data(
    path: str, formula: str | list[str] | None, function: "partial[T]", reading: ReadFlags, running: RunFlags
) -> Iterator[tuple[T, "FileTable"]]:
    """What `function` makes of the formulas, and the table that it read. Any cluster stays connected."""
    from phifit.data.files.options import ReadOptions
    from phifit.data.files.origin import find_origins
    from phifit.data.open import table_of

    texts = formula if isinstance(formula, list) else [formula] if formula else []
    if texts and re.search("[~=]", path) and not all(re.search("[~=]", text) for text in texts):
        raise OptionError(
            "bad_option", 'The file comes first and the formula second: phifit fit data.csv "y ~ x".'
        )
    options, origins = ReadOptions(**given(reading)), find_origins(path)
    table = table_of(origins, options)
    roles = [function.keywords.get(role) for role in ("weights", "sigma", "counts", "time", "by", "cluster")]
    named = [name for role in roles if role for name in ([role] if isinstance(role, str) else role)]
    texts = [_with_backticks(text, table.having([*_stretches(text), *named]).names) for text in texts]
    texts = texts or [_default_formula(table, path, {role.lower() for role in named})]
    formula = texts if isinstance(formula, list) else texts[0]
    names = table.having([stretch for text in texts for stretch in _stretches(text)]).names
    rules: dict[str, str] = {
        role: function.keywords[role] for role in ("weights", "sigma") if role in function.keywords
    }
    rules = {role: _quoted_rule(text, names) for role, text in rules.items()}
    if where := function.keywords.get("where"):
        rules["where"] = _quoted_condition(where, names)
    function = partial(function, **rules)
    fitted = partial(function, formula, seed=running.seed, threads=running.threads, progress=running.progress)
    if running.scheduler is None:
        yield fitted(table), table
        return
    try:
        from distributed import Client

        from phifit.data.dask.source import DaskFiles
    except ImportError:
        raise OptionError(
            "missing_package", '--scheduler needs Dask. Install it with: pip install "dask[complete]"'
        ) from None
    if path == "-":
        raise OptionError(
            "bad_option",
            "Workers cannot read standard input. Give files that they can reach, or no --scheduler.",
        )
    with Client(running.scheduler):
        yield fitted(DaskFiles(table, origins, partial(table_of, options=options))), table


def _stretches(formula: str) -> Iterator[str]:
    """Whatever in the formula may be a column's name, with or without backticks around it."""
    for term in re.split("[~=]", formula):
        edges = [edge.start() for edge in re.finditer(r"(?<!\w)|(?!\w)", term)]
        for at, start in enumerate(edges):
            yield from (term[start:stop] for stop in edges[at + 1 : at + NAME_PARTS])


def _with_backticks(formula: str, names: Sequence[str]) -> str:
    """The formula, with the file's awkward names quoted if it cannot be read otherwise.

    A shell runs what stands in backticks between double quotes, so they are best not needed.
    """
    if "~" not in formula:
        return _quoted(formula, _no_arithmetic(names))
    return (
        formula
        if all(map(str.isidentifier, names)) or _is_readable(formula, names)
        else _quoted(formula, names)
    )


def _no_arithmetic(names: Sequence[str]) -> list[str]:
    """Where any word reads as a name, one is taken as arithmetic only if all its words are columns."""
    from phifit.expressions.syntax import NAME

    return [name for name in names if not {*re.findall(NAME, name)} <= {*names}]


def _quoted_condition(text: str, names: Sequence[str]) -> str:
    """The labels that it compares with stay as they are."""
    parts = re.split(r"""(`[^`]*`|(?<!\w)(?:"[^"]*"|'[^']*'))""", text)
    parts[::2] = [_quoted(part, _no_arithmetic(names)) for part in parts[::2]]
    return "".join(parts)


def _quoted(text: str, names: Sequence[str]) -> str:
    awkward = sorted(
        (name for name in names if re.search(r"[^\W\d]", name) and not name.isidentifier()), key=len
    )
    if not awkward:
        return text
    pattern = rf"`[^`]*`|(?<!\w)({'|'.join(map(re.escape, reversed(awkward)))})(?!\w)"
    return re.sub(pattern, lambda m: _spelt(m[1]) if m[1] else m[0], text, flags=re.IGNORECASE)


def _quoted_rule(text: str, names: Sequence[str]) -> str:
    """Likewise for the arithmetic of --weights or --sigma. A column's own name needs none."""
    from phifit.data.names import folded
    from phifit.expressions.weight_rule import columns_of_rule

    try:
        if folded(text) not in map(folded, names):
            columns_of_rule("weights", text, names)
    except (DataError, FormulaError):
        return _quoted(text, names)
    return text


def _is_readable(formula: str, names: Sequence[str]) -> bool:
    from phifit.data.names import find_columns
    from phifit.formula.parse import parse

    try:
        find_columns(parse(formula).expand(names).columns, names)
    except (DataError, FormulaError):
        return False
    return True


def _default_formula(table: "FileTable", path: str, taken: set[str]) -> str:
    kinds = {name: kind for name, kind in table.kinds().items() if name.lower() not in taken}
    numbers = [name for name, kind in kinds.items() if kind == "number"]
    listed = "\n".join(f"  {name} ({'text' if kind == 'label' else kind})" for name, kind in kinds.items())
    if not numbers:
        raise DataError("no_numbers", f"No column holds numbers to fit. The columns are {quoted(kinds)}.")
    if len(kinds) > 2 and table.names[0] == "column1" and "column2" not in table.names:
        kinds.pop("column1", None)  # the unnamed row numbers that pandas and R write
    inputs = [name for name in kinds if name != numbers[-1]]
    inputs = [name for name in inputs if kinds[name] != "label"] or inputs  # text often only names the rows
    formula = f"{_spelt(numbers[-1])} ~ {' + '.join(map(_spelt, inputs[:SUGGESTED_TERMS])) or '1'}"
    if len(kinds) != 2:
        raise OptionError(
            "missing_formula",
            f"Give a formula, to say which of these columns to fit:\n{listed}\n"
            f"For example: phifit fit {shlex.quote(path)} {shlex.quote(formula)}",
        )
    tell(f"No formula was given, so fitting {formula}")
    return formula


def _spelt(name: str) -> str:
    from phifit.expressions.syntax import Node

    return str(Node("column", name))
