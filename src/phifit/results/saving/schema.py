"""The saved model's format, as records that msgspec validates. docs/saved-models.md explains each field.

Files outlive the code, so these records are apart from the ones that compute. To change the format, raise
`VERSION`, keep reading the old one, and keep a file of it as a test.
"""

from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from msgspec import Meta, Struct

from phifit.arrays import Floats
from phifit.errors import ModelFileError

FORMAT, VERSION = "phifit-model", 2

#: JSON has no word for these three.
Number: TypeAlias = float | Literal["nan", "inf", "-inf"]
Vector: TypeAlias = list[Number]
Matrix: TypeAlias = list[Vector]
Index: TypeAlias = Annotated[int, Meta(ge=0, lt=2**31)]
Count: TypeAlias = Annotated[int, Meta(ge=0)]
Positive: TypeAlias = Annotated[float, Meta(ge=2.3e-308)]
Texts: TypeAlias = tuple[str, ...]
Ranges: TypeAlias = dict[str, tuple[float, float]]


class Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What all records share."""


class Header(Struct):
    """What is read first, and means the same in every version."""

    format: Any = None
    version: Any = None


class Input(Record, frozen=True):
    name: str
    kind: Literal["number", "date", "duration", "label"]
    float_bytes: Literal[2, 4, 8] = 8
    zoned: bool = False
    percent: bool = False
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    boolean: bool = False
    heading: str | None = None
    loose: bool = False


class Category(Record, frozen=True, tag_field="kind", tag="category"):
    variable: Index
    levels: Annotated[Texts, Meta(min_length=1)]
    full: bool


class Spline(Record, frozen=True, tag_field="kind", tag="spline"):
    variable: Index
    knots: Annotated[tuple[float, ...], Meta(min_length=2)]
    degree: Annotated[int, Meta(ge=1)]


class Rbf(Record, frozen=True, tag_field="kind", tag="rbf"):
    variables: Annotated[tuple[Index, ...], Meta(min_length=1)]
    centres: Annotated[tuple[tuple[float, ...], ...], Meta(min_length=1)]
    widths: tuple[tuple[Positive, ...], ...]


class Power(Record, frozen=True):
    variable: Index
    exponent: Annotated[int, Meta(ge=1)] = 1
    centre: float = 0.0
    scale: float = 1.0
    spread: Annotated[float, Meta(ge=0)] = 1.0
    divisor: float = 1.0
    imaginary: float = 0.0


class Product(Record, frozen=True):
    powers: tuple[Power, ...] = ()
    families: tuple[Index, ...] = ()


class Term(Record, frozen=True):
    name: str
    start: Index
    stop: Index


class FormulaDesign(Record, frozen=True, tag_field="kind", tag="formula"):
    formula: str
    response_name: str
    response: str | None
    inputs: tuple[Input, ...]
    response_inputs: tuple[Input, ...]
    variables: Texts
    families: tuple[Category | Spline | Rbf, ...]
    intercept: bool
    products: tuple[Product, ...]
    names: Annotated[Texts, Meta(min_length=1)]
    terms: tuple[Term, ...]
    notes: Texts = ()


class MatrixDesign(Record, frozen=True, tag_field="kind", tag="matrix"):
    intercept: bool
    names: Annotated[Texts, Meta(min_length=1)]
    entries_per_row: Index
    x: Input
    y: Input


class Basis(Record, frozen=True):
    design: FormulaDesign | MatrixDesign
    shift: list[float]
    scale: list[Positive]
    response_shift: Annotated[list[float], Meta(min_length=1)]


class Estimability(Record, frozen=True):
    """`probe` and `slack` are fits × columns."""

    probe: Matrix
    slack: Matrix
    floor: Vector


class Linear(Record, frozen=True):
    """Both kinds of coefficient are outputs × columns. `several` keeps the leading axis of a lone output."""

    basis: Basis
    several: bool
    coef: Annotated[Matrix, Meta(min_length=1)]
    working: list[list[float]]
    redundant: tuple[Index, ...] = ()
    null: Matrix = []
    estimability: Estimability | None = None


#: Its name and its settings.
Loss: TypeAlias = dict[str, str | float]


class Penalty(Record, frozen=True):
    name: Literal["ridge", "lasso", "elastic_net"]
    strength: float
    l1_ratio: float
    standardize: bool
    factors: tuple[tuple[str, float], ...] = ()


class Covariance(Record, frozen=True):
    method: str
    roots: list[Matrix] | None
    df: Number
    testable: bool
    notes: Texts = ()
    unmeasured: tuple[Count, ...] = ()


class Solution(Record, frozen=True):
    method: str
    iterations: Count
    sweeps: Count
    gap: Number
    converged: bool
    unique: bool | None = None
    history: Matrix | None = None


class Curve(Record, frozen=True):
    name: str
    kind: Literal["degree", "centres", "knots", "strength"]
    values: Annotated[tuple[int | float, ...], Meta(min_length=1)]
    scores: Vector
    errors: Vector
    chosen: int | float
    rule: str


class Selection(Record, frozen=True):
    curves: tuple[Curve, ...]
    folds: Count
    score: str
    notes: Texts = ()


class Fit(Record, frozen=True, tag_field="kind", tag="fit"):
    formula: str | None
    loss: Loss
    model: Linear
    n: int | float
    df_resid: int | float
    objective: Vector
    scale: Vector | None
    errors: Covariance | None
    solution: Solution
    stats: dict[str, int | Number | Vector]
    ranges: Ranges
    notes: Texts = ()
    diagnostic_notes: Texts = ()
    penalty: Penalty | None = None
    constraints: Texts = ()
    selection: Selection | None = None
    pandas: bool = False
    weighted: bool = False


class Quantiles(Record, frozen=True, tag_field="kind", tag="quantiles"):
    fits: Annotated[tuple[Fit, ...], Meta(min_length=1)]
    rearrange: bool
    notes: Texts = ()


class Tuning(Record, frozen=True):
    tuned: tuple[Literal["bandwidth", "strength"], ...]
    rows: Count
    bandwidths: Vector
    bandwidth_scores: Vector
    strengths: Vector
    strength_scores: Vector
    score: Number


class KernelFit(Record, frozen=True, tag_field="kind", tag="kernel"):
    formula: str | None
    basis: Basis
    input_shift: list[float]
    input_scale: list[float]
    kernel: str
    bandwidth: Annotated[float, Meta(gt=1e-150, lt=1e150)]
    centres: list[list[float]]
    coef: list[float]
    offset: float
    strength: float
    standardize: bool
    n: int | float
    objective: Number
    rmse: Number
    r2: Number
    solution: Solution
    ranges: Ranges
    notes: Texts = ()
    tuning: Tuning | None = None
    pandas: bool = False


class Stack(Record, frozen=True):
    design: FormulaDesign | MatrixDesign
    members: tuple[Index, ...]
    shift: Matrix
    response_shift: Vector
    working: Matrix
    estimability: Estimability | None = None


class Groups(Record, frozen=True, tag_field="kind", tag="groups"):
    formula: str | None
    loss: Loss
    by: str
    groups: tuple[str | int | float, ...]
    names: Texts
    coef: Matrix
    se: Matrix | None
    df: Vector
    stats: dict[str, Vector]
    failures: tuple[tuple[Index, str], ...]
    models: Annotated[tuple[Stack, ...], Meta(min_length=1)]
    notes: Texts = ()
    pandas: bool = False


Result: TypeAlias = Fit | Quantiles | KernelFit | Groups


class File(Record, frozen=True):
    format: str
    version: int
    written_by: str
    result: Result


def require(condition: object, complaint: str) -> None:
    """Refuse a file whose parts do not fit together."""
    if not condition:
        raise ModelFileError(complaint)


def listed(values: Any) -> Any:
    """A number or an array as JSON can hold it."""
    array = np.asarray(values, dtype=np.float64)
    if (odd := ~np.isfinite(array)).any():
        return np.where(odd, array.astype(str).astype(object), array.astype(object)).tolist()
    return array.tolist()


def array_of(values: Any, what: str, *shape: int | None) -> Floats:
    """Nested lists as an array of this shape, in which None stands for any length."""
    try:
        array = np.array(values, dtype=np.float64)
    except ValueError:
        raise ModelFileError(f"the rows of {what} differ in length") from None
    if values == [] and shape and not shape[0]:
        array = array.reshape([size or 0 for size in shape])
    fits = array.ndim == len(shape) and all(
        size in (None, n) for size, n in zip(shape, array.shape, strict=True)
    )
    require(fits, f"{what} has the shape {array.shape}, which does not suit the model")
    return array
