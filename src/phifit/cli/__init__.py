"""The command line. Results go to standard output, and all else to standard error."""

import gc
import sys
import warnings


def main() -> None:
    """Run `phifit`. An error in the input is printed without a traceback."""
    # Imports make some hundred thousand objects and no garbage; searching them takes a fifth of a short run.
    gc.set_threshold(500_000)
    from phifit.cli.app import app
    from phifit.errors import PhifitError, PhifitWarning

    # Whatever the library warns of is in the result's notes as well.
    warnings.simplefilter("ignore", PhifitWarning)
    try:
        app(prog_name="phifit")
    except (PhifitError, OSError) as error:
        from phifit.cli.output import tell

        tell(f"Error: {error}")
        sys.exit(1)
    finally:
        gc.freeze()
