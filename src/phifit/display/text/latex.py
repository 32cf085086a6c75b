"""A summary as a LaTeX table that needs no package, and users' text as LaTeX shows it."""

import re
import unicodedata

from phifit.display.formatting import plain
from phifit.display.text.outline import ListedColumn, Listing, Outline, panels, span

#: The letters that fit across a standard article's page, at its own size and at that of a footnote.
NORMAL_LINE, SMALL_LINE = 60, 78
#: The rows that fit on a page at the normal size.
NORMAL_ROWS = 40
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
    """A `table` float. The notes are for the author and not the paper, so they follow it as comments."""
    parts = [part for listing in outline.listings for part in _listing_parts(listing)]
    figures = "; ".join(f"{_text(name)} {_number(value)}" for name, value in outline.figures)
    beneath = [figures, _text(", ".join(outline.setting)), *map(_text, outline.roles)]
    body = [
        rf"\caption{{{_text(outline.heading)}}}\smallskip",
        "\n\\par\\medskip\n".join(parts),
        r"\par\smallskip\footnotesize",
        *(rf"{line}\par" for line in beneath if line),
        r"\end{table}",
    ]
    macros = [_RULES] + [_GLYPH] * any(r"\glyph{" in line for line in body)
    notes = ("% " + escaped(plain(note).replace('"', "'")) for note in outline.notes)
    return "\n".join([r"\begin{table}[htbp]\centering", *macros, *body, *notes]) + "\n"


def _listing_parts(listing: Listing) -> list[str]:
    large = span(listing.columns) > NORMAL_LINE or len(listing.rows()) > NORMAL_ROWS
    size = r"\footnotesize\setlength{\tabcolsep}{4pt}" * large
    tables = [f"{{{size}{_tabular(columns, listing)}}}" for columns in panels(listing, SMALL_LINE)]
    return [part for part in (_text(listing.caption), *tables, _text(listing.footer)) if part]


def _tabular(columns: list[ListedColumn], listing: Listing) -> str:
    spelt = [[_text(one.heading), *map(_text if one.text else _number, one.cells)] for one in columns]
    # After a rule or the end of a row, these would be read as its options.
    head, *rows = (
        re.sub(r"^(?=\s*[\[*])", "{}", " & ".join(row)) + r" \\" for row in zip(*spelt, strict=True)
    )
    lines = [r"\midrule " * (at == 0 or at in listing.rules) + row for at, row in enumerate(rows)]
    sides = "".join(column.side[0] for column in columns)
    return "\n".join(
        [rf"\begin{{tabular}}{{{sides}}}", r"\toprule " + head, *lines, r"\bottomrule\end{tabular}"]
    )


def _text(text: str) -> str:
    return re.sub("[^\0-\xff–—…]", lambda x: rf"\glyph{{{x[0]}}}{{{ord(x[0]):04X}}}", escaped(plain(text)))


def _number(text: str) -> str:
    """With true minus signs and powers of ten."""
    parts = _NUMBER.split(text)
    spelt = [_text(parts[0])]
    for sign, digits, exponent, after in zip(*(parts[k::4] for k in range(1, 5)), strict=True):
        number = r"\infty" if digits == "inf" else digits
        number += rf"\times10^{{{int(exponent)}}}" if exponent else ""
        spelt += [number if number == digits and not sign else f"${sign}{number}$", _text(after)]
    return "".join(spelt)
