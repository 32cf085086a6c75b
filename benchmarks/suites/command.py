"""The whole command, from start to exit, beside a pandas and statsmodels script."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial

from harness import Case

import phifit
from phifit.losses.registry import EXAMPLES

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
    output("-m", "phifit", "warmup")
    slope, summary = json.loads(output(*command, "--json"))["coef"]["area"], output(*command)

    def ours():
        with tempfile.TemporaryDirectory() as empty:
            assert output(*command, **({"NUMBA_CACHE_DIR": empty} if first_run else {})) == summary
        return slope

    def script(loss):
        return float(output("-c", SCRIPT, path, formula, loss).split()[-1])

    if loss in ("l2", "l1"):
        return ours, {"statsmodels script": partial(script, loss)}
    # The quickest script sets the time for the other losses, and has no answer to compare.
    return ours, {"statsmodels script for least squares": lambda: (script("l2"), slope)[1]}


def cases():
    for loss in "l2", "l1":
        yield Case(f"`phifit fit`, {loss}, 300 rows", partial(whole_command, loss, False), 1 / 0.75, 1e-3)
    for loss in EXAMPLES:
        target = 1 / 1.5 if loss == "l2" else 1 / 2
        yield Case(f"The very first run, {loss}", partial(whole_command, loss, True), target, 1e-3)
