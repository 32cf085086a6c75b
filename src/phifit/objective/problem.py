"""What is to be minimised: a `Problem`, and the protocol of its `Loss`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol

from phifit.arrays import Floats
from phifit.design.restrictions import BlockPenalty, Constraint
from phifit.errors import OptionError
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.gradient_descent import GradientDescent
from phifit.objective.penalties import Penalty
from phifit.rows.rows import Rows

NATIVE = Option("solver", "auto")


@dataclass(frozen=True)
class Problem:
    """The rows, and what is to be minimised over them."""

    rows: Rows
    loss: "Loss"
    penalty: Penalty | None = None
    constraints: tuple[Constraint, ...] = ()
    #: "auto", "gd" or "cvxpy".
    solver: str | GradientDescent = "auto"
    seed: int = 0
    blocks: tuple[BlockPenalty, ...] = ()
    #: The effective degrees of freedom under the blocks, where choosing them has shown it.
    df: float | None = None
    #: The least robust scale for given coefficients, where the blocks would let a fit close in on some rows.
    least_scale: Callable[[Floats], float] | None = None
    #: Whether a search among local minima goes on until it finds no better one. A fold's need not.
    thorough: bool = True

    @classmethod
    def posed(
        cls,
        rows: Rows,
        loss: "Loss",
        penalty: Penalty | None = None,
        constraints: Sequence[str] = (),
        solver: str | GradientDescent = "auto",
        seed: int = 0,
    ) -> "Problem":
        """With the constraints read from their texts, and what the design's bases add."""
        design = rows.basis.design
        numeric = design.constraints
        if constraints:
            from phifit.objective.constraints import read_constraints

            numeric = (*read_constraints(constraints, design), *numeric)
        return cls(rows, loss, penalty, numeric, solver, seed, design.blocks)

    def with_effects(self, estimate: Estimate) -> "Problem":
        """With rows whose residuals are the estimate's, where that has effects of its own."""
        if estimate.effects is None:
            return self
        from phifit.absorbed.within import with_effects

        return replace(self, rows=with_effects(self.rows, estimate.effects))

    @property
    def penalised(self) -> bool:
        """Whether anything is added to the loss, which is then taken as a mean."""
        return self.penalty is not None or bool(self.blocks)

    @property
    def regularised(self) -> bool:
        """Whether there is any penalty or constraint."""
        return self.penalty is not None or bool(self.blocks or self.constraints)

    @property
    def constraint_texts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(one.text for one in self.constraints)) if self.constraints else ()


class ConicRows(NamedTuple):
    """The rows of a CVXPY program. `residuals` is an expression of `cp`, in units of a typical one.

    The `weights` average one, and the `shares` are the counts over their sum. A scale in y's units is
    divided by `scale_unit`.
    """

    cp: Any
    residuals: Any
    weights: Floats
    shares: Floats
    scale_unit: float
    rank: int


class Loss(Protocol):
    """A frozen dataclass, whose fields are its settings and its saved form. Subclassing gives the defaults.

    Other code asks a loss for its behaviour and its mathematical properties, never which loss it is.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    #: Its name in the model file.
    kind: ClassVar[str]
    #: The letter that precedes its one setting in a word such as "q0.9", if it has such words.
    prefix: ClassVar[str] = ""
    #: Its word, or one of them, for suggestions and for the contract tests.
    example: ClassVar[str]
    #: What summaries call `objective`, `scale` and the cross-validated score.
    objective_name: ClassVar[str] = "objective"
    scale_name: ClassVar[str] = "robust scale"
    score_name: ClassVar[str] = "mean loss"
    #: Its standard errors beside "auto" and "bootstrap"; the first is the usual one.
    se_methods: ClassVar[tuple[str, ...]] = ()
    #: Why its estimate is not near normal about the truth, if it is not.
    why_irregular: ClassVar[str | None] = None
    #: Those of "gd" and "cvxpy" that can solve it, through `descend` and `conic`.
    general_solvers: ClassVar[tuple[str, ...]] = ("cvxpy",)
    #: Whether it is a sum over rows. If not, it is the largest of their values.
    additive: ClassVar[bool] = True
    #: Whether a Gram matrix decides it, so that the classical theory holds and folds or groups share a sweep.
    quadratic: ClassVar[bool] = False
    convex: ClassVar[bool] = True
    #: Whether its solver takes absorbed categories.
    absorbs: ClassVar[bool] = False
    #: Whether a weight is an inverse variance. If not, it multiplies the row's loss.
    weights_are_precisions: ClassVar[bool] = True
    #: Whether its fits estimate the spread of the errors, and so have a `scale` and prediction intervals.
    has_scale: ClassVar[bool] = True

    @property
    def name(self) -> str:
        """The word for it in `loss=`, on the command line and in JSON."""
        return self.kind

    @property
    def title(self) -> str:
        """What a summary calls the fit."""

    @property
    def label(self) -> str:
        """What a legend calls it, where a bare "l2" would be read as twelve."""
        return self.name

    @property
    def degree(self) -> float:
        """The power of y's unit that its `value` has."""
        return 1.0

    @property
    def level(self) -> float:
        """The asymmetry τ: the share of the loss's slope that lies on the side of positive residuals."""
        return 0.5

    @property
    def bounded_score(self) -> bool:
        """Whether the score stays bounded as a residual grows, so that one wild y has a bounded effect."""
        return False

    @property
    def fixed_scale(self) -> float | None:
        """The scale, if the user gave it."""
        return None

    def value(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        """Each row's term of the mean loss, to which a penalty is added. Not all depend on `scale`."""

    def score(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        """The derivative of `value` in the residual."""

    def why_unsupported(self, penalised: bool, constrained: bool) -> Note | None:
        """Why it cannot have a penalty, or constraints, if it cannot."""
        return None

    def solve(self, problem: Problem, start: Estimate | None = None) -> Estimate:
        """The certified optimum. `start` is a fit to a similar problem in the same working basis."""

    def covariance(self, problem: Problem, estimate: Estimate, method: str, response: int = 0) -> Covariance:
        """The covariance of an unpenalised fit, by "auto" or one of `se_methods`."""
        raise OptionError("bad_se", f'The loss "{self.name}" has no standard errors of its own.')

    def solve_absorbed(self, problem: Problem) -> Estimate:
        """As `solve`, if it `absorbs`. The rows come less their least-squares effects, which may do."""
        return self.solve(problem)

    def absorbed_covariance(self, problem: Problem, estimate: Estimate, method: str) -> Covariance:
        """As `covariance`, for what `solve_absorbed` found."""
        return self.covariance(problem, estimate, method)

    def descend(self, problem: Problem) -> Estimate:
        """Where gradient descent ends."""
        raise OptionError("not_smooth", f'The loss "{self.name}" cannot be minimised by gradient descent.')

    def conic(self, problem: Problem, rows: ConicRows) -> Any:
        """The mean loss, as a CVXPY expression."""
        raise OptionError("not_convex", f'The loss "{self.name}" is no convex program.')

    def saved(self) -> dict[str, str | float]:
        """Its record in the model file."""
        settings = {name: one if isinstance(one, str) else float(one) for name, one in asdict(self).items()}
        return {"name": self.kind, **settings}
