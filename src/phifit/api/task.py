"""The one way from what the user passed to a solved problem: check the options, open the data, solve."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

from phifit.api.dependence import dependence_roles, with_dependence
from phifit.api.inputs import Inputs, open_inputs
from phifit.data.threads import single_threaded_blas
from phifit.data.weighting import COMPUTED
from phifit.errors import OptionError, bad_option
from phifit.expressions.syntax import is_equation
from phifit.inference.errors.covariance import check_se
from phifit.losses.registry import as_loss
from phifit.objective.gradient_descent import GradientDescent
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss, Problem
from phifit.progress import showing
from phifit.solvers.choose import check_supported

if TYPE_CHECKING:
    from phifit.formula.parse import Formula

SMALL_CELLS = 10_000


class Options(NamedTuple):
    """What a fitting function was given; `phifit.fit` explains each. Every function takes the first six."""

    weights: Any
    counts: Any
    intercept: bool | None
    seed: int
    threads: int | None
    progress: bool | None
    se: str | None = "auto"
    cluster: Any = None
    penalty: Penalty | None = None
    constraints: str | Sequence[str] | None = None
    solver: str | GradientDescent = "auto"
    by: Any = None
    time: Any = None
    lags: int | None = None
    sigma: Any = None
    start: Mapping[str, float] | None = None
    where: Any = None
    window: Any = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """Those of a function's arguments that are options; the rest at their defaults."""
        return cls._make(map(arguments.get, cls._fields, _DEFAULTS))


_DEFAULTS = tuple(map(Options._field_defaults.get, Options._fields))


class Task(NamedTuple):
    """Opened inputs, and options that have been checked."""

    inputs: Inputs
    loss: Loss
    penalty: Penalty | None
    constraints: tuple[str, ...]
    solver: str | GradientDescent
    se: str | None
    seed: int
    progress: bool | None

    @property
    def is_plain(self) -> bool:
        """Whether it is least squares with nothing added, which one Gram matrix solves."""
        return self.loss.quadratic and self.penalty is None and not self.constraints and self.solver == "auto"

    @property
    def unweighed(self) -> bool:
        """Whether its weights have yet to be worked out from a rule, which `api.weights` does."""
        return self.inputs.weighting.weights == COMPUTED and COMPUTED not in self.inputs.source.types

    @property
    def chooses(self) -> bool:
        """Whether cross-validation is to choose a size or the penalty's strength."""
        formula, penalty = self.inputs.formula, self.penalty
        return bool(formula and formula.autos) or (penalty is not None and penalty.strength == "auto")

    @property
    def batches(self) -> bool:
        """Whether many groups or windows can be fitted at once, in one design and by classical theory."""
        formula, weighting = self.inputs.formula, self.inputs.weighting
        if not (self.is_plain if formula is None or formula.linear else self.loss.quadratic):
            return False
        # A design that has learnt knots, centres or means from all the rows serves no one part of them.
        if self.se not in (None, "auto", "classical") or weighting.cluster or (formula and formula.learns):
            return False
        if not self.unweighed:
            return True
        from phifit.expressions.weight_rule import reads_fitted

        # The rounds of a rule on the fitted value are each part's own, and so are errors from sigma.
        return (rule := weighting.rule) is not None and rule.option == "weights" and not reads_fitted(rule)

    def having(self, **inputs: Any) -> "Task":
        """With another source, formula or weighting."""
        return self._replace(inputs=self.inputs._replace(**inputs))

    def pose(self, formula: "Formula | None") -> Problem:
        """The problem for its own formula, or for that with sizes in the place of `auto`."""
        inputs, penalty = self.inputs._replace(formula=formula), self.penalty
        goal = self.loss, penalty, self.constraints, self.solver, self.seed
        if penalty is not None and formula is not None and 0 in dict(penalty.factors).values():
            from phifit.solvers.penalty_scope import ignores_centring

            if ignores_centring(problem := Problem.posed(inputs.rows(), *goal)):
                return problem
        return Problem.posed(inputs.rows(centre_products=penalty is None or not penalty.strength), *goal)

    def working(self) -> AbstractContextManager[None]:
        """The context in which it is fitted. One small fit skips it, to save a fifth of its time."""
        source, matrix = self.inputs.source, self.inputs.matrix
        width = len(matrix.names if matrix else source.types)
        tuned = self.chooses or (self.inputs.formula and self.inputs.formula.smooths)
        small = not tuned and source.size is not None and source.size * width <= SMALL_CELLS
        return nullcontext() if small and not self.progress else _at_length(self.progress)


def prepare(
    model: Any, data: Any, options: Options, losses: Sequence[str | Loss] = ("l2",), several: bool = False
) -> Task:
    """The task of the first loss, once the options suit each. `several`: plain fits take many responses."""
    weights, counts, intercept, seed, threads, progress, se, cluster, penalty, given, solver, by = options[
        :12
    ]
    if type(seed) is not int and not isinstance(seed, Integral):
        raise bad_option("seed", seed, "a whole number")
    if threads is not None and not (isinstance(threads, Integral) and threads > 0):
        raise bad_option("threads", threads, "a whole number from 1 up, or leave it out")
    for name, value in ("intercept", intercept), ("progress", progress):
        if value not in (None, True, False):
            raise bad_option(name, value, "True or False, or leave it out")
    constraints = () if given is None else (given,) if isinstance(given, str) else tuple(given)
    goals = list(map(as_loss, losses))
    dependence = dependence_roles(se, cluster, options.time, options.lags, options.window is not None)
    clustered = ("cluster" in dependence) + ("second_cluster" in dependence)
    if (equation := isinstance(model, str) and is_equation(model)) or options.start is not None:
        from phifit.api.equations import check_options

        check_options(equation, penalty, solver, options.start)
    for loss in goals:
        # An equation's own search keeps to its constraints under any loss.
        check_supported(loss, penalty, () if equation else constraints, solver)
        check_se(se, loss, penalty, clustered=clustered, choosing=bool(clustered) and _has_auto(model))
    roles = {
        "weights": weights,
        "sigma": options.sigma,
        "counts": counts,
        "where": options.where,
        "by": by,
        **dependence,
    }
    inputs = open_inputs(
        model, data, intercept=intercept, threads=threads, progress=progress, start=options.start, **roles
    )
    if options.time is not None or options.lags is not None or clustered > 1:
        inputs = with_dependence(inputs, options.lags)
    if inputs.formula is not None and inputs.formula.absorbed:
        from phifit.api.absorbed import check_absorbed

        check_absorbed(
            inputs.formula, goals, penalty is not None or bool(constraints) or solver != "auto", se
        )
    task = Task(inputs, goals[0], penalty, constraints, solver, se, int(seed), progress)
    (inputs.source.origin or inputs.source).revisited = not task.is_plain or se not in ("auto", None)
    if inputs.responses > 1 and not (several and task.is_plain):
        fact = f"y has {inputs.responses} columns, which only plain least squares fits at once."
        raise OptionError("several_responses", f"{fact} Fit them one by one.", count=inputs.responses)
    return task


def _has_auto(model: object) -> bool:
    if not isinstance(model, str) or is_equation(model):
        return False
    from phifit.formula.parse import parse

    return bool(parse(model).autos)


@contextmanager
def _at_length(progress: bool | None) -> Iterator[None]:
    with single_threaded_blas(), showing(progress):
        yield
