"""What a kernel fit keeps of its data, and what is worked out from that when it is first needed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from phifit.data.threads import single_threaded_blas
from phifit.inference.kernel.held_out import HeldOut, held_out
from phifit.inference.kernel.outliers import Flags, outlier_flags
from phifit.inference.kernel.posterior import Posterior
from phifit.inference.kernel.sites import Sites
from phifit.rows.sample import Sample
from phifit.solvers.kernel.problem import KernelEstimate, KernelProblem
from phifit.tuning.record import Selection

if TYPE_CHECKING:
    from phifit.tuning.kernel.choose import Choice

#: With fewer sites, no spread can be measured.
FEWEST_SITES = 3


@dataclass(frozen=True, eq=False)
class KernelTraining:
    """`points` are the rows that are held in memory, and `choice` is None if nothing was tuned."""

    problem: KernelProblem
    points: Sample
    found: KernelEstimate
    choice: "Choice | None"

    @cached_property
    def sites(self) -> Sites:
        return self.choice.sites if self.choice else Sites.of(self.points, self.problem.seed)

    @cached_property
    def held(self) -> HeldOut:
        with single_threaded_blas():
            return (self.choice and self.choice.held) or held_out(self.problem, self.sites, self.found)

    @cached_property
    def posterior(self) -> Posterior | None:
        if self.sites.size < FEWEST_SITES:
            return None
        with single_threaded_blas():
            return Posterior.of(self.problem, self.found, self.sites, self.held, self.correction)

    @cached_property
    def correction(self) -> float:
        """The factor by which tuning and the luck of the draw make the held-out residuals too small."""
        luck = self.held.luck(self.problem, self.found) if self.held.sites.size < self.sites.size else 1.0
        return luck * (self.choice.optimism if self.choice else 1.0)

    @cached_property
    def flags(self) -> Flags:
        problem = self.problem
        ridge = self.choice.ridge if self.choice else problem.ridge
        if self.choice is None and not problem.loss.quadratic and self.sites.size >= FEWEST_SITES:
            ridge /= self.held.influence(problem).curvature
        with single_threaded_blas():
            return outlier_flags(problem, self.sites, self.found, ridge)

    def selection(self) -> Selection | None:
        """The curves behind the choice, with the error to expect on new rows."""
        if self.choice is None:
            return None
        score = self.correction * self.held.score(self.problem.loss, self.found.scale)
        return replace(self.choice.selection, rows=self.held.sites.rows.size, held_out=score)
