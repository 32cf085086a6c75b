"""`phifit show`."""

from phifit.cli.options import Model, given, refuse_unused
from phifit.cli.output import ROW_OUTPUTS, Outputs


def show(model: Model, *, outputs: Outputs) -> None:
    """Print a saved model, with any derived values, equation or picture."""
    from phifit.results.load import load

    refuse_unused(given(outputs), ROW_OUTPUTS, "to a saved model, which has no rows")
    outputs.validate(str(model))
    outputs.deliver(load(model), str(model))
