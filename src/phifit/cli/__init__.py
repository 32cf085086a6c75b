"""The command line. Results go to standard output, and all else to standard error."""

import gc
import io
import signal
import sys
import warnings
from typing import Any


def main() -> None:
    """Run `phifit`. An error in the input is printed without a traceback."""
    # Imports make some hundred thousand objects and no garbage; searching them takes a fifth of a short run.
    gc.set_threshold(500_000)
    from phifit.cli.app import app
    from phifit.cli.messages import tell
    from phifit.compiled.jit import prefer_interpreting
    from phifit.errors import PhifitError, PhifitWarning
    from phifit.notes import Note

    # Windows would give a redirected stream a code page, which has no Σ and few of the users' letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Whatever the library warns of is in the result's notes as well.
    warnings.simplefilter("ignore", PhifitWarning)
    # Ending by an exception removes the draft of an output file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.unraisablehook = _pass_on_stop
    prefer_interpreting()
    try:
        app(prog_name="phifit")
    except (PhifitError, OSError) as error:
        tell(Note("error", "Error: ", error.note if isinstance(error, PhifitError) else str(error)))
        sys.exit(1)
    finally:
        gc.freeze()


def _pass_on_stop(lost: Any) -> None:
    """Python ignores a signal's exception inside a callback, such as the compiler's. So raise it again.

    In this hook it would be lost too. A profile function raises it at the first call or return after that.
    """

    def again(frame: Any, *_: object) -> None:
        if frame.f_code is not _pass_on_stop.__code__:
            raise stop

    if isinstance(stop := lost.exc_value, KeyboardInterrupt | SystemExit):
        sys.setprofile(again)
    else:
        sys.__unraisablehook__(lost)
