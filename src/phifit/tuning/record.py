"""What "auto" chose, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Curve:
    """The cross-validated score of each of `values`, with its standard error, and the one `chosen` by `rule`.

    `name` is the term as it was written, or "strength". `kind` is "degree", "centres", "knots" or
    "strength"; `rule` is "minimum" or "one standard error".
    """

    name: str
    kind: str
    values: tuple[float, ...]
    scores: tuple[float, ...]
    errors: tuple[float, ...]
    chosen: float
    rule: str


@dataclass(frozen=True)
class Selection:
    """A curve for each choice. `score` says what was measured on the rows that the `folds` held out."""

    curves: tuple[Curve, ...]
    folds: int
    score: str
    notes: tuple[str, ...]
