"""The saved form of a design and its coefficients. docs/model-file.md explains each field."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, field

from phifit.notes import Note
from phifit.results.saving.schema import Index, Matrix, Positive, Record, Texts, Vector


class SavedInput(Record, frozen=True):
    name: str
    kind: Literal["number", "date", "duration", "label"]
    float_bytes: Literal[2, 4, 8] = 8
    zoned: bool = False
    percent: bool = False
    fractions_below: float = 0.0
    currency: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    boolean: bool = False
    heading: str | None = None
    loose: bool = False


class SavedPower(Record, frozen=True):
    variable: Index
    exponent: Annotated[int, Meta(ge=1)] = 1
    centre: float = 0.0
    scale: float = 1.0
    spread: Annotated[float, Meta(ge=0)] = 1.0
    divisor: float = 1.0
    imaginary: float = 0.0


class SavedProduct(Record, frozen=True):
    powers: tuple[SavedPower, ...] = ()
    families: tuple[Index, ...] = ()


class SavedTerm(Record, frozen=True):
    name: str
    start: Index
    stop: Index


class SavedFormulaDesign(Record, frozen=True, tag_field="kind", tag="formula"):
    formula: str
    response_name: str
    response: str | None
    inputs: tuple[SavedInput, ...]
    response_inputs: tuple[SavedInput, ...]
    variables: Texts
    #: Each has its `kind`, its `variable` or `variables`, and the fields of that kind of basis.
    families: tuple[dict[str, Any], ...]
    intercept: bool
    products: tuple[SavedProduct, ...]
    names: Annotated[Texts, Meta(min_length=1)]
    terms: tuple[SavedTerm, ...]
    notes: tuple[Note, ...] = ()
    offset: str | None = None


class SavedMatrixDesign(Record, frozen=True, tag_field="kind", tag="matrix"):
    intercept: bool
    names: Annotated[Texts, Meta(min_length=1)]
    entries_per_row: Index
    x: SavedInput
    y: SavedInput


class SavedEquationDesign(Record, frozen=True, tag_field="kind", tag="equation"):
    formula: str
    response: str
    #: With its named curves spelt out. A name that is not among the `inputs` is a parameter.
    right_side: str
    inputs: tuple[SavedInput, ...]
    response_inputs: tuple[SavedInput, ...]
    levels: dict[str, Texts]
    names: Texts
    #: The parameters at which the derivatives are taken. The groups of `fit_groups` have their own.
    origin: list[float] | None = None
    notes: tuple[Note, ...] = ()


class SavedCategory(Record, frozen=True):
    name: str
    #: The distinct values of each of its columns, and of several columns the combinations that occur.
    values: dict[str, list[str | float]]
    combinations: list[Annotated[int, Meta(ge=0)]] | None = None


class SavedAbsorbed(Record, frozen=True, tag_field="kind", tag="absorbed"):
    """Lists run over the levels of all the categories, the largest category first."""

    inner: SavedFormulaDesign
    categories: Annotated[tuple[SavedCategory, ...], Meta(min_length=1)]
    rows: list[Annotated[int, Meta(ge=0)]]
    weights: list[float]
    tables: list[list[float]]
    parameters: Annotated[int, Meta(ge=1)]
    singletons: Annotated[int, Meta(ge=0)]
    negligible: Vector
    groups: list[Index]
    probe: list[float]
    loose: bool
    cells: list[list[Index]] | None = None
    cell_weights: list[float] | None = None
    listed: tuple[tuple[Index, ...], tuple[Index, ...], bool] | None = None
    notes: tuple[Note, ...] = ()
    origins: list[list[float]] | None = None


SavedDesign: TypeAlias = SavedFormulaDesign | SavedMatrixDesign | SavedEquationDesign | SavedAbsorbed


class SavedBasis(Record, frozen=True):
    design: SavedDesign
    shift: list[float]
    scale: list[Positive]
    response_shift: Annotated[list[float], Meta(min_length=1)]


class SavedEstimability(Record, frozen=True):
    """`probe` and `slack` are fits × columns."""

    probe: Matrix
    slack: Matrix
    floor: Vector


class SavedLinear(Record, frozen=True):
    """Both kinds of coefficient are outputs × columns. `several` keeps the leading axis of a lone output."""

    basis: SavedBasis
    several: bool
    coef: Annotated[Matrix, Meta(min_length=1)]
    working: list[list[float]]
    redundant: tuple[Index, ...] = ()
    null: Matrix = field(default_factory=list)
    estimability: SavedEstimability | None = None
