"""TRANSITIONAL: what `KernelFit` needs of a `Result`, until it is one."""
# mypy: ignore-errors

from dataclasses import replace

import numpy as np

from phifit.results.base import Result
from phifit.tuning.record import Curve, Selection


class Summarised:
    __repr__, _repr_html_ = Result.__repr__, Result._repr_html_
    band, inverse_columns, _not_a_single_fit = Result.band, Result.inverse_columns, Result._not_a_single_fit
    outputs, input_types = Result.outputs, Result.input_types

    @property
    def learnt_design(self):
        return self.model.basis.design

    def outline(self, limit):
        from phifit.display.formatting import counted, number
        from phifit.display.text.outline import Outline
        from phifit.display.text.summary import figures

        setting, tuned = [counted(self.n, "row")], self.tuning.tuned if self.tuning else ()
        for name, value in ("bandwidth", self.bandwidth), ("strength", self.strength):
            if value is not None:
                setting.append(f"{name} {number(value, 4)}{' (tuned)' if name in tuned else ''}")
        setting.append(counted(self.model.coef.size, "centre"))
        stats = {"r2": self.r2, "rmse": self.rmse, "score": self.tuning.score if self.tuning else np.nan}
        shown = figures(stats, {"rmse": "RMSE", "score": "leave-one-out RMSE"})
        return Outline(self.title, self.formula or "", setting, [], shown, self.notes)

    def plot_data(self, outliers=None, response=0):
        from phifit.display.plots.plot_data import PlotData

        labels = [f"{self.kernel} kernel"]
        curves = PlotData.of(self.learnt_design, self.title, self.formula, labels, self.predict)
        return replace(curves, ranges=self.ranges) if self.training is None else curves.over(self.training)

    def details(self):
        from phifit.display.displayable import Details

        found, selection = self.tuning, None
        if found:
            curves = tuple(
                Curve(x, x, getattr(found, f"{x}s"), getattr(found, f"{x}_scores"), (), getattr(self, x))
                for x in found.tuned
            )
            selection = Selection(curves, 0, "leave-one-out RMSE")
        traits = f"{self.kernel} kernel", "", ""
        return Details(traits, single=True, solution=self.solution, selection=selection)

    @classmethod
    def from_record(cls, record):
        from phifit.bases.kernel import kernel_name
        from phifit.results.saving import codec
        from phifit.results.saving.schema import require
        from phifit.tuning.leave_one_out import Tuning

        fit = codec.restored(cls, record, tuning=Tuning, n=int | float)
        model = fit.model
        inputs = model.basis.width - model.basis.design.intercept
        require(kernel_name(model.kernel.name) == model.kernel.name, "the kernel is misspelt")
        require(1e-150 < model.kernel.bandwidth < 1e150, "the bandwidth is out of range")
        codec.require_shape(model.coef, "coef", None)
        codec.require_shape(model.centres, "centres", inputs, model.coef.size)
        codec.require_shape(model.inputs.shift, "shift", inputs)
        codec.require_shape(model.inputs.scale, "scale", inputs)
        return fit
