"""The command line. Results go to standard output, and all else to standard error."""

import gc
import io
import signal
import sys
import warnings
from typing import Any, NoReturn


def main() -> None:
    """Run `phifit`. An error in the input is printed without a traceback."""
    # Imports make some hundred thousand objects and no garbage; searching them takes a fifth of a short run.
    gc.set_threshold(500_000)
    from phifit.cli.app import app
    from phifit.errors import PhifitError, PhifitWarning

    # Windows would give a redirected stream a code page, which has no Σ and few of the users' letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Whatever the library warns of is in the result's notes as well.
    warnings.simplefilter("ignore", PhifitWarning)
    # Ending by an exception removes the draft of an output file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.unraisablehook = _pass_on_stop
    try:
        app(prog_name="phifit")
    except (PhifitError, OSError) as error:
        from phifit.cli.output import tell

        tell(f"Error: {error}")
        sys.exit(1)
    finally:
        gc.freeze()


def _pass_on_stop(lost: Any) -> None:
    """Python ignores Ctrl-C inside a callback, such as the compiler's. Raise it at the next call instead."""

    def stop(*_: Any) -> NoReturn:
        raise lost.exc_value

    if isinstance(lost.exc_value, KeyboardInterrupt | SystemExit):
        sys.settrace(stop)  # a trace function that raises is removed
    else:
        sys.__unraisablehook__(lost)
