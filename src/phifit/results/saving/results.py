"""Each kind of result to its saved form and back."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from phifit.bases.kernel import Kernel, kernel_name
from phifit.losses.registry import loaded_loss
from phifit.results.fit import Fit, Stored
from phifit.results.group_models import Stack
from phifit.results.groups import Groups
from phifit.results.kernel import KernelFit, KernelModel
from phifit.results.quantiles import Quantiles
from phifit.results.saving import schema as saved
from phifit.results.saving.design import (
    loaded_basis,
    loaded_design,
    loaded_estimability,
    loaded_model,
    saved_basis,
    saved_design,
    saved_estimability,
    saved_model,
)
from phifit.results.saving.parts import (
    counted,
    loaded_errors,
    loaded_penalty,
    loaded_ranges,
    loaded_selection,
    loaded_solution,
    loaded_stats,
    loaded_tuning,
    per_output,
    saved_errors,
    saved_penalty,
    saved_ranges,
    saved_selection,
    saved_solution,
    saved_tuning,
)
from phifit.results.saving.schema import array_of, listed, require
from phifit.solvers.kernel.inputs import Scaling


def _saved_fit(fit: Fit) -> saved.Fit:
    stored = fit.detached().stored or Stored({}, (), {})
    return saved.Fit(
        formula=fit.formula,
        loss=fit.loss.saved(),
        model=saved_model(fit.model),
        n=counted(fit.n),
        df_resid=counted(fit.df_resid),
        objective=listed(np.atleast_1d(fit.objective)),
        scale=None if fit.scale is None else listed(np.atleast_1d(fit.scale)),
        errors=saved_errors(fit.errors) if fit.errors else None,
        solution=saved_solution(fit.solution),
        stats={name: counted(value) for name, value in stored.stats.items()},
        ranges=saved_ranges(stored.ranges),
        notes=fit.fit_notes,
        diagnostic_notes=stored.notes,
        penalty=None if fit.penalty is None else saved_penalty(fit.penalty),
        constraints=fit.constraints,
        selection=None if fit.selection is None else saved_selection(fit.selection),
        pandas=fit.pandas,
        weighted=fit.weighted,
    )


def _loaded_fit(record: saved.Fit) -> Fit:
    model = loaded_model(record.model)
    return Fit(
        model=model,
        formula=record.formula,
        loss=loaded_loss(record.loss),
        penalty=None if record.penalty is None else loaded_penalty(record.penalty),
        constraints=record.constraints,
        objective=per_output(record.objective, "objective", model),
        scale=None if record.scale is None else per_output(record.scale, "scale", model),
        n=record.n,
        df_resid=record.df_resid,
        solution=loaded_solution(record.solution, model.basis.width),
        errors=loaded_errors(record.errors, model) if record.errors else None,
        fit_notes=record.notes,
        selection=None if record.selection is None else loaded_selection(record.selection),
        pandas=record.pandas,
        weighted=record.weighted,
        stored=Stored(
            loaded_stats(record.stats, model), record.diagnostic_notes, loaded_ranges(record.ranges)
        ),
    )


def _saved_quantiles(result: Quantiles) -> saved.Quantiles:
    return saved.Quantiles(tuple(map(_saved_fit, result.fits)), bool(result.rearrange), result.fit_notes)


def _loaded_quantiles(record: saved.Quantiles) -> Quantiles:
    for fit in record.fits:
        require(
            fit.loss.get("name") == "quantile" and not fit.model.several, "a level is not one quantile's fit"
        )
        require(fit.model.basis == record.fits[0].model.basis, "the levels differ in their basis")
    result = Quantiles(tuple(map(_loaded_fit, record.fits)), record.rearrange, record.notes)
    require(all(low < high for low, high in pairwise(result.levels)), "the levels do not increase")
    return result


def _saved_kernel(fit: KernelFit) -> saved.KernelFit:
    model = fit.model
    return saved.KernelFit(
        formula=fit.formula,
        basis=saved_basis(model.basis),
        input_shift=listed(model.inputs.shift),
        input_scale=listed(model.inputs.scale),
        kernel=model.kernel.name,
        bandwidth=float(model.kernel.bandwidth),
        centres=listed(model.centres.T),
        coef=listed(model.coef),
        offset=float(model.offset),
        strength=float(fit.strength),
        standardize=bool(fit.standardize),
        n=counted(fit.n),
        objective=listed(fit.objective),
        rmse=listed(fit.rmse),
        r2=listed(fit.r2),
        solution=saved_solution(fit.solution),
        notes=fit.notes,
        ranges=saved_ranges(fit.ranges),
        tuning=saved_tuning(fit.tuning) if fit.tuning else None,
        pandas=fit.pandas,
    )


def _loaded_kernel(record: saved.KernelFit) -> KernelFit:
    basis = loaded_basis(record.basis)
    inputs = basis.width - basis.design.intercept
    model = KernelModel(
        basis=basis,
        inputs=Scaling(
            array_of(record.input_shift, "input_shift", inputs),
            array_of(record.input_scale, "input_scale", inputs),
        ),
        kernel=Kernel(kernel_name(record.kernel), record.bandwidth),
        centres=array_of(record.centres, "centres", len(record.coef), inputs).T.copy(),
        coef=np.array(record.coef, dtype=np.float64),
        offset=record.offset,
    )
    return KernelFit(
        model=model,
        formula=record.formula,
        strength=record.strength,
        standardize=record.standardize,
        objective=float(record.objective),
        rmse=float(record.rmse),
        r2=float(record.r2),
        n=record.n,
        solution=loaded_solution(record.solution, basis.width),
        notes=record.notes,
        ranges=loaded_ranges(record.ranges),
        tuning=loaded_tuning(record.tuning) if record.tuning else None,
        pandas=record.pandas,
    )


def _saved_groups(result: Groups) -> saved.Groups:
    failed = [(position, result.failures.get(key)) for position, key in enumerate(result.groups)]
    return saved.Groups(
        formula=result.formula,
        loss=result.loss.saved(),
        by=result.by,
        groups=result.groups,
        names=result.names,
        coef=listed(result.coef),
        se=None if result.se is None else listed(result.se),
        df=listed(result.df),
        stats={name: listed(values) for name, values in result.statistics.items()},
        failures=tuple((position, reason) for position, reason in failed if reason is not None),
        models=tuple(map(_saved_stack, result.stacks)),
        notes=result.notes,
        pandas=result.pandas,
    )


def _saved_stack(stack: Stack) -> saved.Stack:
    shift, response_shift, working = map(listed, (stack.shift[:, :-1], stack.shift[:, -1], stack.slopes))
    members, test = tuple(stack.members.tolist()), saved_estimability(stack.estimability)
    return saved.Stack(saved_design(stack.design), members, shift, response_shift, working, test)


def _loaded_groups(record: saved.Groups) -> Groups:
    count, width = len(record.groups), len(record.names)
    require(len(set(record.groups)) == count, "a group is listed twice")
    require(all(position < count for position, _ in record.failures), "a failed group does not exist")
    require("n" in record.stats, "the groups' stats have no n")
    stacks = tuple(_loaded_stack(stack, count) for stack in record.models)
    require(len(set(map(_reading, record.models))) == 1, "the groups differ in their inputs")
    return Groups(
        by=record.by,
        groups=record.groups,
        names=record.names,
        coef=array_of(record.coef, "coef", count, width),
        se=None if record.se is None else array_of(record.se, "se", count, width),
        df=array_of(record.df, "df", count),
        statistics={name: array_of(values, name, count) for name, values in record.stats.items()},
        failures={record.groups[position]: reason for position, reason in record.failures},
        stacks=stacks,
        formula=record.formula,
        loss=loaded_loss(record.loss),
        notes=record.notes,
        pandas=record.pandas,
    )


def _reading(stack: saved.Stack) -> Any:
    """What a model reads from new rows, which are opened once for all the groups."""
    design = stack.design
    return (
        frozenset(design.inputs)
        if isinstance(design, saved.FormulaDesign)
        else len(design.names) - design.intercept
    )


def _loaded_stack(record: saved.Stack, groups: int) -> Stack:
    require(all(low < high for low, high in pairwise([*record.members, groups])), "members are out of order")
    shape = len(record.members), len(record.design.names)
    shift = (
        array_of(record.shift, "shift", *shape),
        array_of(record.response_shift, "response_shift", shape[0]),
    )
    members, working = np.array(record.members, dtype=np.int64), array_of(record.working, "working", *shape)
    test = loaded_estimability(record.estimability, *shape)
    return Stack(loaded_design(record.design), members, np.column_stack(shift), working, test)


SAVERS: dict[str, Callable[[Any], saved.Result]] = {
    "fit": _saved_fit,
    "quantiles": _saved_quantiles,
    "kernel": _saved_kernel,
    "groups": _saved_groups,
}
LOADERS: dict[type, Callable[[Any], Any]] = {
    saved.Fit: _loaded_fit,
    saved.Quantiles: _loaded_quantiles,
    saved.KernelFit: _loaded_kernel,
    saved.Groups: _loaded_groups,
}
