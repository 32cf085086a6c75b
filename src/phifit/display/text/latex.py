"""A summary as a LaTeX table that needs no package, and users' text as LaTeX shows it."""

import re
import unicodedata
from itertools import pairwise, product

from phifit.display.formatting import plain, shortened
from phifit.display.text.outline import ListedColumn, Listing, Outline, panels, span

#: The letters that fit across a standard article's page, at its own size and at that of a footnote.
NORMAL_LINE, SMALL_LINE = 60, 78
#: The rows that fit on its page under a caption, at each of those sizes, up to a 12-point class.
NORMAL_ROWS, PAGE_ROWS = 33, 42
_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma"
_GREEK += " tau upsilon varphi chi psi omega"
_CAPITALS = (
    r"A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P - \Sigma T \Upsilon \Phi X \Psi \Omega"
)
_SIGNS = r"~\sim ±\pm ×\times ÷\div ·\cdot −- ≤\le ≥\ge ≠\ne ≈\approx ∞\infty √\surd ∂\partial →\to ∆\Delta"
_MATH = {chr(0x3B1 + k): f"\\{name}" * (name != "o") or name for k, name in enumerate(_GREEK.split())}
_MATH |= {chr(0x391 + k): rf"\mathrm{{{name}}}" for k, name in enumerate(_CAPITALS.split())}
_MATH |= {sign[0]: sign[1:] for sign in _SIGNS.split()}
_MATH |= {"\u00b5": r"\mu", "\u2126": r"\Omega", "ϕ": r"\phi", "ϵ": r"\epsilon", "°": r"{}^\circ"}
_ESCAPES = {sign: "\\" + sign for sign in "#$%&_{}"} | {k: rf"\ensuremath{{{x}}}" for k, x in _MATH.items()}
_ESCAPES |= {"\\": r"\textbackslash{}", "^": r"\^{}", "<": r"\textless{}", ">": r"\textgreater{}"}
_ESCAPES |= {"|": r"\textbar{}", "`": r"\`{}", '"': r"\texttt{\char34}", "\n": " ", "\r": " "}
_SCRIPTS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}
#: pdfLaTeX stops at a letter that no loaded package defines. This shows its code point instead.
_GLYPH = (
    r"\providecommand{\glyph}[2]{\ifdefined\Umathchar#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1\else[U+#2]\fi\fi}"
)
#: booktabs draws better rules, where the document has loaded it.
_RULES = "".join(rf"\providecommand{{\{name}rule}}{{\hline}}" for name in ("top", "mid", "bottom"))
_NUMBER = re.compile(r"(?<![\w.])(<?-?)(\d+(?:\.\d+)?|inf)(?:e([-+]\d+))?(?![\w.])")


def escaped(text: str) -> str:
    r"""The text as LaTeX must be given it, to show those very characters.

    >>> print(escaped("R&D_% ±β²"))
    R\&D\_\% \ensuremath{\pm}\ensuremath{\beta}\textsuperscript{2}
    """
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(map(_letter, unicodedata.normalize("NFC", text))))


def _letter(letter: str) -> str:
    if script := _SCRIPTS.get(unicodedata.decomposition(letter).partition(" ")[0]):
        return rf"\{script}{{{escaped(unicodedata.normalize('NFKC', letter))}}}"
    return _ESCAPES.get(letter, letter)


def as_latex(outline: Outline) -> str:
    """A `table` float for each page. The notes are for the author and not the paper, so they are comments."""
    figures = "; ".join(f"{_text(name)} {_number(value)}" for name, value in outline.figures)
    beneath = [x for x in (figures, _text(", ".join(outline.setting)), *map(_formula, outline.roles)) if x]
    lines = sum(len(line) // SMALL_LINE + 1 for line in beneath)
    small = lines + sum(len(listing.rows()) + 3 for listing in outline.listings) > NORMAL_ROWS
    parts = [part for listing in outline.listings for part in _listing_parts(listing, small)]
    # What stands beneath the table stays on the page of its end, if there is room.
    last, rows = parts.pop() if parts and parts[-1][1] + lines <= PAGE_ROWS else ("", 0)
    parts.append(
        (last + "\n\\par\\smallskip\\footnotesize\n" + "\\par\n".join(beneath) + r"\par", rows + lines)
    )
    pages, room = list[list[str]](), 0
    for text, rows in parts:
        if rows > room or not pages:
            pages, room = [*pages, []], PAGE_ROWS
        pages[-1].append(text)
        room -= rows
    heading = _formula(outline._replace(formula=shortened(outline.formula, 2 * NORMAL_LINE)).heading)
    captions = [rf"\caption{{{heading}}}"]
    captions += [rf"\addtocounter{{table}}{{-1}}\caption[]{{{heading} (continued)}}"] * (len(pages) - 1)
    floats = []
    for caption, page in zip(captions, pages, strict=True):
        body = caption + "\\smallskip\n" + "\n\\par\\medskip\n".join(page)
        macros = [_RULES] + [_GLYPH] * (r"\glyph{" in body)
        floats += [r"\begin{table}[htbp]\centering", *macros, body, r"\end{table}"]
    notes = ("% " + escaped(plain(note).replace('"', "'")) for note in outline.notes)
    return "\n".join([*floats, *notes]) + "\n"


def _listing_parts(listing: Listing, small: bool) -> list[tuple[str, int]]:
    """Each with its height in rows. A table that is taller than a page is cut above a row with a name."""
    size = r"\footnotesize\setlength{\tabcolsep}{4pt}" * (small or span(listing.columns) > NORMAL_LINE)
    names = listing.columns[0].cells if listing.columns else []
    step = -(-len(names) // (len(names) // (PAGE_ROWS - 4) + 1))
    cuts = [at - (not names[at]) for at in range(step, len(names), step or 1)]
    parts = [(_text(listing.caption), 2)]
    for columns, (start, stop) in product(panels(listing, SMALL_LINE), pairwise([0, *cuts, len(names)])):
        some = [column._replace(cells=column.cells[start:stop]) for column in columns]
        parts.append((f"{{{size}{_tabular(some, [at - start for at in listing.rules])}}}", stop - start + 3))
    return [part for part in (*parts, (_text(listing.footer), 2)) if part[0]]


def _tabular(columns: list[ListedColumn], rules: list[int]) -> str:
    spelt = [[_text(one.heading), *map(_text if one.text else _number, one.cells)] for one in columns]
    # After a rule or the end of a row, these would be read as its options.
    head, *rows = (
        re.sub(r"^(?=\s*[\[*])", "{}", " & ".join(row)) + r" \\" for row in zip(*spelt, strict=True)
    )
    lines = [r"\midrule " * (at == 0 or at in rules) + row for at, row in enumerate(rows)]
    sides = "".join(column.side[0] for column in columns)
    return "\n".join(
        [rf"\begin{{tabular}}{{{sides}}}", r"\toprule " + head, *lines, r"\bottomrule\end{tabular}"]
    )


def _text(text: str) -> str:
    return re.sub("[^\0-\xff–—…]", lambda x: rf"\glyph{{{x[0]}}}{{{ord(x[0]):04X}}}", escaped(plain(text)))


def _formula(text: str) -> str:
    """A line may break after a plus sign."""
    return re.sub(r"\+(?=[^ ])", r"+\\hspace{0pt}", _text(text))


def _number(text: str) -> str:
    """With true minus signs and powers of ten."""
    parts = _NUMBER.split(text)
    spelt = [_text(parts[0])]
    for sign, digits, exponent, after in zip(*(parts[k::4] for k in range(1, 5)), strict=True):
        number = r"\infty" if digits == "inf" else digits
        number += rf"\times10^{{{int(exponent)}}}" if exponent else ""
        spelt += [number if number == digits and not sign else f"${sign}{number}$", _text(after)]
    return "".join(spelt)
