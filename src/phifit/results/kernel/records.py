"""The check of a kernel fit that was read from a model file."""

import numpy as np

from phifit.bases.kernel import kernel_name
from phifit.inference.kernel.kriging import DENSE_SITES
from phifit.inference.kernel.posterior import Posterior
from phifit.models.kernel import KernelModel
from phifit.results.saving.schema import require, require_shape


def check_parts(model: KernelModel, factors: tuple[float, ...], posterior: Posterior | None) -> None:
    inputs = model.basis.width - model.basis.design.intercept
    require(kernel_name(model.kernel.name) == model.kernel.name, "the kernel is misspelt")
    require(1e-150 < model.kernel.bandwidth < 1e150, "the bandwidth is out of range")
    require_shape(model.coef, "coef", None)
    require_shape(model.centres, "centres", inputs, model.coef.size)
    require_shape(model.inputs.shift, "shift", inputs)
    require_shape(model.inputs.scale, "scale", inputs)
    parts = model.coef, model.centres, model.inputs.shift, model.inputs.scale, model.offset
    require(all(np.isfinite(part).all() for part in parts), "the model has a value that is not finite")
    require(
        len(factors) in (0, inputs) and all(0 < one < np.inf for one in factors),
        "the factors do not suit the inputs",
    )
    if posterior is not None:
        require_shape(posterior.noise, "noise", None)
        require_shape(posterior.points, "points", inputs, posterior.noise.size)
        require_shape(posterior.residuals, "residuals", posterior.noise.size)
        require(
            0 < posterior.noise.size <= DENSE_SITES and (posterior.noise > 0).all() and posterior.df > 0,
            "the noise is out of range",
        )
        require(
            all(np.isfinite(part).all() for part in vars(posterior).values() if part is not None),
            "the posterior has a value that is not finite",
        )
