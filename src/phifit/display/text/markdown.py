"""A summary as Markdown, with GitHub's tables."""

import re

from phifit.display.formatting import plain, width
from phifit.display.text.outline import Listing, Outline

#: Not every dialect takes a backslash before these.
_ENTITIES = {"&": "&amp;", "<": "&lt;", "$": "&#36;", "~": "&#126;", "@": "&#64;", ":": "&#58;", "^": "&#94;"}
#: What could start markup or a link. A star or a tilde between spaces cannot, nor an underscore in a word.
_MARKUP = re.compile(
    r"[\\`|&$@^{\[\]]|<(?![\d =])|(?<! )[*~]|[*~](?! )|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.",
    re.IGNORECASE,
)
#: What would make a list, a heading or a quotation of a line.
_OPENING = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+#>])")
_RULES = {"left": ":{}-", "right": "-{}:", "center": ":{}:"}


def as_markdown(outline: Outline) -> str:
    formula = f": {_text(outline.formula)}" if outline.formula else ""
    parts = [
        f"**{_text(outline.title.strip())}**{formula}",
        "\n".join(f"- {_line(role)}" for role in outline.roles),
        _line(", ".join(outline.setting)),
        *(part for one in outline.listings for part in (_line(one.caption), _table(one), _line(one.footer))),
        "; ".join(f"{_text(name)} **{_text(value)}**" for name, value in outline.figures),
        "**Notes**" * bool(outline.notes),
        "\n".join(f"- {_line(note)}" for note in outline.notes),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(listing: Listing) -> str:
    columns = []
    for column in listing.columns:
        texts = [_text(text) for text in (column.heading, *column.cells)]
        size = max(3, *map(width, texts))
        pads = [" " * (size - width(text)) for text in texts]
        head, *cells = (x + pad if column.text else pad + x for x, pad in zip(texts, pads, strict=True))
        columns.append([head, _RULES[column.side].format("-" * (size - 2)), *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def _text(text: str) -> str:
    return _MARKUP.sub(lambda found: _ENTITIES.get(found[0], "\\" + found[0]), plain(text))


def _line(text: str) -> str:
    return _OPENING.sub(r"\1\\\2", _text(text).strip())
