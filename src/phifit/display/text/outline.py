"""What a summary holds, apart from how it is laid out, and its layout as text and as HTML."""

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


class ListedColumn(NamedTuple):
    heading: str
    cells: Sequence[str]
    #: Text reads from the left; numbers line up on the right.
    text: bool = False
    #: Whether it follows from the others, and so may go when the line is too short.
    spare: bool = False
    #: Whether it must stand beside the column before it.
    paired: bool = False


class Listing(NamedTuple):
    """A table whose first column names the rows. `footer` says what was cut."""

    columns: Sequence[ListedColumn]
    caption: str = ""
    footer: str = ""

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

    def worded(self, wording: Callable[[Note], str]) -> "Outline":
        """The same, with each note passed through `wording`."""
        return self._replace(notes=[wording(note) for note in self.notes])


def as_text(outline: Outline) -> str:
    """Lines of at most 80 columns."""
    heading = f"{outline.title}: {outline.formula}" if outline.formula else outline.title
    roles = [line for role in outline.roles for line in _wrapped(role)]
    parts = [_wrapped(heading) + roles + _flowed(outline.setting, ", ")]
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
    """Columns that do not fit beside the names continue below, with the names repeated."""
    columns = listing.columns
    if _span([_padded(column) for column in columns]) > LINE:
        columns = [column for column in columns if not column.spare]
    names, runs = _padded(columns[0]), list[list[list[str]]]()
    for column in columns[1:]:
        if not column.paired:
            runs.append([])
        runs[-1].append(_padded(column))
    panels = [[names]]
    for run in runs:
        if _span(panels[-1] + run) > LINE:
            panels.append([names])
        panels[-1] += run
    lines = [line for panel in panels for line in ["", *map(GAP.join, zip(*panel, strict=True))]]
    return [*_wrapped(listing.caption), *map(str.rstrip, lines[1:]), *_wrapped(listing.footer)]


def _span(columns: Sequence[Sequence[str]]) -> int:
    return width(GAP.join(column[0] for column in columns))


def _padded(column: ListedColumn) -> list[str]:
    texts = [shortened(plain(text), WIDEST_CELL) for text in (column.heading, *column.cells)]
    size = max(map(width, texts))
    pads = [" " * (size - width(text)) for text in texts]
    return [text + pad if column.text else pad + text for text, pad in zip(texts, pads, strict=True)]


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
        + "".join(f"<br>{_safe(line)}" for line in [*outline.roles, ", ".join(outline.setting)])
        + "</p>"
        + "".join(map(listing_html, outline.listings))
        + (f"<p>{figures}</p>" if figures else "")
        + (f"<p><b>Notes</b></p><ul>{notes}</ul>" if notes else "")
        + "</div>"
    )


def listing_html(listing: Listing) -> str:
    def row(tag: str, texts: Sequence[str]) -> str:
        sides = ["left" if column.text else "right" for column in listing.columns]
        pairs = zip(sides, texts, strict=True)
        return "".join(f'<{tag} style="text-align:{side}">{_safe(text)}</{tag}>' for side, text in pairs)

    head = row("th", [column.heading for column in listing.columns])
    body = "".join(f"<tr>{row('td', texts)}</tr>" for texts in listing.rows())
    caption, footer = (f"<p>{_safe(text)}</p>" if text else "" for text in (listing.caption, listing.footer))
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'{caption}<div style="overflow-x:auto">{table}</div>{footer}'


def _safe(text: str) -> str:
    """Notebooks typeset what stands between two dollar signs, unless an element parts them."""
    return escape(plain(text)).replace("$", "<span>$</span>")
