"""The commands, joined into one program."""

import sys
from typing import Annotated

import typer

import phifit
from phifit.cli.compare import compare
from phifit.cli.fit import fit
from phifit.cli.predict import predict

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(no_args_is_help=True)(fit)
app.command(no_args_is_help=True)(predict)
app.command(no_args_is_help=True)(compare)


@app.command()
def example(name: Annotated[str, typer.Argument(help="lecture, calibration or houses.")]) -> None:
    """Print a bundled data set as CSV."""
    sys.stdout.buffer.write(phifit.example(name).read_bytes())


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"phifit {phifit.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Regression: pick the features and the loss; get the optimum, its uncertainty and a picture."""
