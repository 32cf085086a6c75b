"""The whole command, from start to exit, beside a pandas and statsmodels script."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from harness import Case, Timed

import phifit

SCRIPT = """
import sys, pandas, statsmodels.formula.api as smf
data, formula, loss = pandas.read_csv(sys.argv[1]), *sys.argv[2:]
fit = smf.ols(formula, data).fit() if loss == "l2" else smf.quantreg(formula, data).fit(p_tol=1e-9)
print(fit.summary(), fit.params["area"], sep="\\n")
"""


def output(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | environment, check=True, capture_output=True, text=True
    ).stdout


def whole_command(loss, first_run):
    path, formula = phifit.example("houses"), "price ~ area + age"
    command = ["-m", "phifit", "fit", path, formula, "--loss", loss]
    slope = json.loads(output(*command, "--json"))["coef"]["area"]

    def ours():
        output(*command)
        return slope

    def ours_uncompiled():
        with tempfile.TemporaryDirectory() as empty:
            start = time.perf_counter()
            output(*command, NUMBA_CACHE_DIR=empty)
            return Timed(slope, time.perf_counter() - start)

    if first_run:
        return ours_uncompiled, {"the limit": lambda: Timed(slope, 5.0)}
    return ours, {"statsmodels script": lambda: float(output("-c", SCRIPT, path, formula, loss).split()[-1])}


def cases():
    for loss in "l2", "l1":
        yield Case(f"`phifit fit`, {loss}, 300 rows", partial(whole_command, loss, False), 1 / 0.75, 1e-3)
        yield Case(f"The very first run, {loss}", partial(whole_command, loss, True), 1)
