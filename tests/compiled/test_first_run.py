"""A small first command compiles nothing and has the same answer; `warmup` leaves nothing to compile."""

import io
import json
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from kernels import all_kernels

import phifit
from phifit import progress
from phifit.api.warmup import warm_up
from phifit.compiled import fast_s, hashing, interpreted, jit, machine
from phifit.compiled.compensated import add_pairs, two_sum
from phifit.compiled.interpreted import Interpreter
from phifit.rows import keys

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")


def command(*arguments, then, **environment):
    """What the command prints, and the value of the expression `then` once it has ended."""
    code = f"import sys, phifit.cli\ntry: phifit.cli.main()\nfinally: print({then}, end='', file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | environment,
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


def test_a_small_first_command_needs_no_compiler(tmp_path):
    path, formula = phifit.example("houses"), "price ~ area + age"
    arguments = "fit", path, formula, "--loss", "mm", "--json"
    printed, imported = command(*arguments, then="'numba' in sys.modules", NUMBA_CACHE_DIR=str(tmp_path))
    assert imported == "False"
    expected = phifit.fit(formula, path, loss="mm").coef
    assert list(json.loads(printed)["coef"].values()) == pytest.approx(expected, rel=1e-9)


def test_machine_code_on_disk_is_found_without_numba():
    hashing.uniform(np.arange(3), 0)
    assert Path(hashing._fill.compiled._cache.cache_path) in jit._cache_folders()


def test_warmup_reaches_every_kernel():
    """If this names a kernel, add a fit that needs it to `api/warmup.py`."""
    missed = "[k.__qualname__ for k in __import__('kernels').all_kernels() if not k.compiled.signatures]"
    assert command("warmup", then=missed) == ("", "[]")


def test_warmup_is_refused_where_nothing_could_be_kept(monkeypatch):
    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", lambda _: os.stat(""))
    with pytest.raises(phifit.PhifitError, match="set NUMBA_CACHE_DIR"):
        warm_up()


class Comparing(Interpreter):
    """Runs each call both ways, from the same arguments."""

    def __init__(self):
        super().__init__(np.inf)
        self.compared = set()

    def run(self, kernel, arguments):
        written = [each for each in arguments if isinstance(each, np.ndarray) and each.flags.writeable]
        if kernel in self.compared or not kernel.interpretable:
            return kernel.compiled(*arguments)
        before = [each.copy() for each in written]
        result, after = super().run(kernel, arguments), [each.copy() for each in written]
        for array, values in zip(written, before, strict=True):
            array[...] = values
        expected = kernel.compiled(*arguments)
        if result is not NotImplemented:
            self.compared.add(kernel)
            assert type(result) is type(expected)
            assert result == expected or result == pytest.approx(expected, rel=1e-9, abs=0), kernel.__name__
            for ours, theirs in zip(after, written, strict=True):
                # Scratch holds whatever was in memory, alike on both sides. Rounding goes by the rest.
                differ = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
                size = max(np.abs(theirs[differ]).max(initial=0), 1)
                assert (np.abs(ours[differ] - theirs[differ]) <= 1e-9 * size).all(), kernel.__name__
        return expected


def table(size=90):
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, size))
    return {"x": x, "z": z, "y": x + rng.standard_t(2, size), "g": rng.integers(5, size=size)}


def test_every_interpretable_kernel_matches_its_machine_code(monkeypatch):
    monkeypatch.setattr(jit, "_interpreter", both := Comparing())
    data, rng = table(), np.random.default_rng(2)
    phifit.fit(rng.normal(size=(90, 5))[::-1], data["y"], loss="mm", weights=rng.uniform(1, 2, 90)).summary()
    phifit.fit("y ~ poly(x, 2) + C(g)", data, loss="huber").rows()
    phifit.fit("y ~ x", data, loss="l1").summary()
    for options in {"se": "bootstrap"}, {"cluster": "g"}, {"cluster": "g", "se": "CR2"}:
        phifit.fit("y ~ x + z", data, **options).summary()
    phifit.fit("y ~ s(x)", data)
    phifit.fit("y ~ x + z", data, constraints="x == z")
    fast_s.m_scale(data["y"], np.ones(90), 1.5, 45.0, 0.0, 9.0, 1e-9)
    fast_s.scale_step(1.0, 3.0, -0.5, 1.0)
    add_pairs(*rng.normal(size=(2, 2, 9)))
    keys._add_at(np.zeros((2, 3)), np.array([1, 0, 1]), rng.normal(size=(3, 3)))
    assert [k.__name__ for k in all_kernels() if k.interpretable and k not in both.compared] == []


@pytest.mark.parametrize("budget", [0, 300, 3000, 30_000, np.inf])
@pytest.mark.parametrize("loss", ["l1", "mm"])
def test_the_compiler_may_take_over_at_any_point(monkeypatch, loss, budget):
    expected = phifit.fit("y ~ x + z", table(), loss=loss)
    monkeypatch.setattr(jit, "_interpreter", Interpreter(budget))
    fit = phifit.fit("y ~ x + z", table(), loss=loss)
    assert fit.coef == pytest.approx(expected.coef, rel=1e-8)
    assert fit.se == pytest.approx(expected.se, rel=1e-7)
    assert jit.interpreting() == (budget == np.inf) or budget > 300


@np.errstate(all="ignore")
def test_the_interpreted_fma_gives_a_products_exact_error():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 200)) * np.array([[1e305], [1e-200]])
    exact = [float(Fraction(x) * Fraction(y) - Fraction(x * y)) for x, y in zip(a, b, strict=True)]
    assert interpreted.fma(a, b, -a * b).tolist() == exact
    assert interpreted.fma(np.float64(1e300), 1e300, 1.0) == np.inf


@pytest.mark.parametrize(
    ("terminal", "wanted", "lines"), [(True, None, 1), (True, False, 0), (False, None, 0)]
)
def test_compiling_is_announced_once_in_a_terminal(monkeypatch, terminal, wanted, lines):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    monkeypatch.setattr(stream, "isatty", lambda: terminal)
    hashing.uniform(np.arange(3), 0)
    stream.truncate(0)
    monkeypatch.setattr(progress, "_announced", set())
    hashing.uniform(np.arange(3), 0)
    assert not stream.getvalue()
    with progress.showing(wanted):
        for _ in range(2):
            jit.helper(two_sum.__wrapped__).compiled.compile("float64, float64")
    assert stream.getvalue().count("phifit warmup") == lines


def test_a_warmup_does_not_advise_itself(monkeypatch):
    monkeypatch.setattr(machine, "announce", (said := []).append)
    monkeypatch.setattr(machine._Announcer, "wanted", True)
    machine.expect_warmup()
    jit.helper(two_sum.__wrapped__).compiled.compile("float64, float64")
    assert not said
