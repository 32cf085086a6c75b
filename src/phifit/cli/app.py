"""The commands, joined into one program."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from phifit.cli.compare import compare
from phifit.cli.fit import fit
from phifit.cli.options import flattened
from phifit.cli.predict import predict
from phifit.cli.show import show
from phifit.version import __version__


def _with_bare_flags(base: Any) -> Any:
    """Typer's help would show `<bool>` beside a flag, as if it took a value."""

    class Bare(base):
        def get_params(self, ctx: Any) -> list[Any]:
            for parameter in (parameters := super().get_params(ctx)):
                if isinstance(parameter, TyperOption) and parameter.is_flag:
                    parameter.metavar = ""
            return parameters

    return Bare


_Command = _with_bare_flags(TyperCommand)
app = typer.Typer(
    cls=_with_bare_flags(TyperGroup),
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in fit, predict, compare, show:
    app.command(command.__name__, cls=_Command, no_args_is_help=True)(flattened(command))


@app.command(cls=_Command)
def example(
    name: Annotated[str, typer.Argument(help="lecture, calibration, assay, houses, river or wages.")],
) -> None:
    """Print a bundled data set as CSV."""
    from phifit.examples import example

    sys.stdout.buffer.write(example(name).read_bytes())


@app.command(cls=_Command)
def warmup() -> None:
    """Compile every method now, so that no later run waits for it. Use it in a container image."""
    from phifit.api.warmup import warm_up

    warm_up()


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"phifit {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Regression: pick the features and the loss; get the optimum, its uncertainty and a picture."""
