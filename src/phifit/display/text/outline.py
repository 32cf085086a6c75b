"""What a summary holds, apart from how it is laid out, and its layout as text and as HTML."""

import re
import textwrap
from collections.abc import Callable, Sequence
from html import escape
from typing import Any, NamedTuple

from phifit.display.formatting import plain, shortened, width
from phifit.notes import Note

LINE = 80
GAP = "  "
#: Any two columns fit in a line.
WIDEST_CELL = (LINE - len(GAP)) // 2
_WHOLE_PART = re.compile(r"\(?-?\d+(?=\.\d+(e[-+]\d+)?\)?$)")


class ListedColumn(NamedTuple):
    heading: str
    cells: Sequence[str]
    #: Text reads from the left; numbers line up on the right.
    text: bool = False
    #: Whether it follows from the others, and so may go when the line is too short.
    spare: bool = False
    #: Whether it must stand beside the column before it.
    paired: bool = False
    #: Whether it holds estimates above their errors, which a paper centres.
    centred: bool = False

    @property
    def side(self) -> str:
        return "left" if self.text else "center" if self.centred else "right"


class Listing(NamedTuple):
    """A table whose first column names the rows. `footer` says what was cut."""

    columns: Sequence[ListedColumn]
    caption: str = ""
    footer: str = ""
    #: The rows that have a rule above them.
    rules: Sequence[int] = ()

    def headed(self, *columns: ListedColumn) -> "Listing":
        """The same, with these columns in front."""
        return self._replace(columns=[*columns, *self.columns])

    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


class Outline(NamedTuple):
    title: str
    formula: str
    #: What was fitted, in phrases.
    setting: Sequence[str]
    listings: Sequence[Listing]
    #: How well it fits, as (name, value).
    figures: Sequence[tuple[str, str]]
    #: A `Note` each, until they are `worded`.
    notes: Sequence[Any]
    #: The caption under which a summary lists the flagged rows, if it does.
    flagged: str = ""
    #: Lines that say how an equation's names were read.
    roles: Sequence[str] = ()
    #: What was folded, for a page that can unfold it.
    unfolded: Sequence[Listing] = ()

    @property
    def heading(self) -> str:
        return f"{self.title}: {self.formula}" if self.formula else self.title

    def worded(self, wording: Callable[[Note], str]) -> "Outline":
        """The same, with each note passed through `wording`."""
        listings = [
            x._replace(footer=wording(x.footer)) if isinstance(x.footer, Note) else x for x in self.listings
        ]
        return self._replace(listings=listings, notes=[wording(note) for note in self.notes])


def as_text(outline: Outline) -> str:
    """Lines of at most 80 columns."""
    roles = [line for role in outline.roles for line in _wrapped(role)]
    parts = [_wrapped(outline.heading) + roles + _flowed(outline.setting, ", ")]
    parts += map(_listing_lines, outline.listings)
    parts.append(_flowed([f"{name} {value}" for name, value in outline.figures], "   "))
    if outline.notes:
        parts.append(["Notes", *(line for note in outline.notes for line in _wrapped(note, "- "))])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _wrapped(text: str, bullet: str = "") -> list[str]:
    return textwrap.wrap(
        plain(text), LINE, initial_indent=bullet, subsequent_indent="  ", break_on_hyphens=False
    )


def _flowed(phrases: Sequence[str], between: str) -> list[str]:
    """The phrases in lines that break between them."""
    lines: list[str] = []
    for phrase in map(plain, phrases):
        if lines and width(lines[-1] + between + phrase) < LINE:
            lines[-1] += between + phrase
        else:
            lines[-1:] = [line + between.rstrip() for line in lines[-1:]]
            lines += _wrapped(phrase)
    return lines


def _listing_lines(listing: Listing) -> list[str]:
    lines = []
    for panel in panels(listing, LINE):
        head, *rows = map(GAP.join, zip(*map(_padded, panel), strict=True))
        lines += ["", head]
        for at, row in enumerate(rows):
            lines += ["-" * width(head), row] if at in listing.rules else [row]
    return [*_wrapped(listing.caption), *map(str.rstrip, lines[1:]), *_wrapped(listing.footer)]


def panels(listing: Listing, line: int) -> list[list[ListedColumn]]:
    """Columns that do not fit in a line beside the names continue below, with the names repeated."""
    names, *columns = listing.columns
    if span(listing.columns) <= line:
        return [[names, *columns]]
    columns = [column for column in columns if not column.spare]
    runs: list[list[ListedColumn]] = []
    for column in columns:
        if not column.paired:
            runs.append([])
        runs[-1].append(column)
    found = [[names]]
    for run in runs:
        if span(found[-1] + run) > line:
            found.append([names])
        found[-1] += run
    return found


def span(columns: Sequence[ListedColumn]) -> int:
    """Their width side by side, as text."""
    return width(GAP.join(_padded(column)[0] for column in columns))


def _padded(column: ListedColumn) -> list[str]:
    cells = _on_the_point(column.cells) if column.centred else column.cells
    texts = [shortened(plain(text), WIDEST_CELL) for text in (column.heading, *cells)]
    size = max(map(width, texts))
    halves = {"left": 0, "center": 1, "right": 2}[column.side]
    indented = [" " * ((size - width(text)) * halves // 2) + text for text in texts]
    return [text + " " * (size - width(text)) for text in indented]


def _on_the_point(cells: Sequence[str]) -> list[str]:
    """The decimals among the cells at one width, with their points in line."""
    points = {text: found.end() for text in cells if (found := _WHOLE_PART.match(text))}
    before = max(points.values(), default=0)
    after = max((len(text) - point for text, point in points.items()), default=0)
    return [(" " * (before - points[x]) + x).ljust(before + after) if x in points else x for x in cells]


def as_html(outline: Outline) -> str:
    """A fragment that takes its colours and fonts from the notebook around it."""
    figures = " ".join(
        f'<span style="white-space:nowrap;margin-right:1.5em">{_safe(name)} <b>{_safe(value)}</b></span>'
        for name, value in outline.figures
    )
    notes = "".join(f"<li>{_safe(note)}</li>" for note in outline.notes)
    return (
        '<div class="phifit tex2jax_ignore mathjax_ignore">'
        f"<p><b>{_safe(outline.title)}</b> <code>{_safe(outline.formula)}</code>"
        + "".join(f"<br>{_safe(line)}" for line in [*outline.roles, ", ".join(outline.setting)] if line)
        + "</p>"
        + "".join(map(listing_html, outline.listings))
        + (f"<p>{figures}</p>" if figures else "")
        + (f"<p><b>Notes</b></p><ul>{notes}</ul>" if notes else "")
        + "</div>"
    )


def listing_html(listing: Listing) -> str:
    def row(tag: str, texts: Sequence[str], ruled: bool = False) -> str:
        styles = [f"text-align:{column.side}{';border-top:1px solid' * ruled}" for column in listing.columns]
        pairs = zip(styles, texts, strict=True)
        return "".join(f'<{tag} style="{style}">{_safe(text)}</{tag}>' for style, text in pairs)

    head = row("th", [column.heading for column in listing.columns])
    body = "".join(f"<tr>{row('td', x, at in listing.rules)}</tr>" for at, x in enumerate(listing.rows()))
    caption, footer = (f"<p>{_safe(text)}</p>" if text else "" for text in (listing.caption, listing.footer))
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'{caption}<div style="overflow-x:auto">{table}</div>{footer}'


def _safe(text: str) -> str:
    """Notebooks typeset what stands between two dollar signs, unless an element parts them."""
    return escape(plain(text)).replace("$", "<span>$</span>")
