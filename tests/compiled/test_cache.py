"""Machine code is never stale, a bad cache costs only time, and no kernel reads past an array."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from kernels import all_kernels
from scipy import sparse

import phifit
from phifit.compiled.cache import ingredients

CONSTANTS = """
from phifit.compiled.jit import helper
STEP = {step}
@helper
def moved(x):
    return x {sign} STEP
"""
KERNEL = """
from phifit import shifts
from phifit.compiled.jit import kernel
from phifit.shifts import moved
@kernel
def probe(x):
    return moved(x) * shifts.STEP
"""
PROBE = "from phifit.probe import probe; print(probe(10), sum(probe.compiled.stats.cache_hits.values()))"


def python(code, path=None, **environment):
    search = {"PYTHONPATH": str(path)} if path else {}
    environment = os.environ | search | {"PYTHONDONTWRITEBYTECODE": "1"} | environment
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A package of the same name with one kernel, whose helper and constant are in another file."""
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    folder = shutil.copytree(phifit.__path__[0], tmp_path / "phifit", ignore=lambda *_: ["__pycache__"])
    (folder / "probe.py").write_text(KERNEL)
    (folder / "shifts.py").write_text(CONSTANTS.format(step=1, sign="+"))
    return folder


def probed(package, before=""):
    """The kernel's answer, and whether it came from the cache."""
    done = python(before + PROBE, package.parent)
    assert done.returncode == 0, done.stderr
    value, hits = map(int, done.stdout.split())
    return value, bool(hits)


def test_a_change_in_another_file_is_compiled(package):
    assert [probed(package), probed(package)] == [(11, False), (11, True)]
    (package / "shifts.py").write_text(CONSTANTS.format(step=2, sign="+"))
    assert probed(package) == (24, False)
    (package / "shifts.py").write_text(CONSTANTS.format(step=2, sign="-"))
    assert probed(package) == (16, False)
    assert len(list(package.glob("__pycache__/*.kernel"))) == 1


def test_what_numbas_own_cache_left_is_not_loaded(package):
    own = "import numba, phifit.compiled.machine as m; m.kernel = numba.njit(cache=True); "
    assert probed(package, own)[0] == 11
    assert list(package.glob("__pycache__/*.nbc"))
    (package / "shifts.py").write_text(CONSTANTS.format(step=2, sign="+"))
    assert probed(package) == (24, False)


def test_a_damaged_file_is_replaced(package):
    probed(package)
    (file,) = package.glob("__pycache__/*.kernel")
    whole = file.read_bytes()
    for damaged in b"", whole[:200] + bytes(400) + whole[600:]:
        file.write_bytes(damaged)
        assert probed(package) == (11, False)
    assert probed(package) == (11, True)


@pytest.mark.skipif(os.name != "posix", reason="the size of files is limited through POSIX")
def test_a_full_disk_costs_only_the_cache(package):
    assert probed(package, "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (100, 100)); ") == (11, False)
    assert not list(package.glob("__pycache__/*"))


def test_no_kernels_digest_holds_an_address():
    """One would differ in every process, and so defeat the cache."""
    for kernel in (found := all_kernels()):
        assert " at 0x" not in "".join(map(str, ingredients(kernel, set()))), kernel.__name__
    assert len(found) > 20


def test_disabled_compilation_is_refused():
    done = python("import phifit; phifit.fit([1, 2, 3], [1, 2, 4])", NUMBA_DISABLE_JIT="1")
    assert "phifit.errors.OptionError: NUMBA_DISABLE_JIT is set" in done.stderr


@pytest.mark.parametrize("changed", ["X", "y", "weights"])
@pytest.mark.parametrize("change", ["f4", "c16", "shape"])
@pytest.mark.filterwarnings("ignore")
def test_an_array_recast_after_the_fit_never_gives_other_rows(changed, change):
    rng = np.random.default_rng(0)
    arrays = {"X": rng.normal(size=(40, 4)), "y": rng.normal(size=40), "weights": rng.uniform(1, 2, 40)}
    fit = phifit.fit(arrays["X"], arrays["y"], weights=arrays["weights"])
    expected = phifit.fit(*(arrays[name].copy() for name in "Xy"), weights=arrays["weights"].copy()).rows()
    if change == "shape":
        arrays[changed].shape = (20, -1)
    else:
        arrays[changed].dtype = change
    with suppress(phifit.PhifitError):  # an array that was viewed, not held, is as it was
        assert fit.rows().equals(expected)


@pytest.mark.parametrize("column", [3, 10**9, -5])
def test_a_sparse_entry_outside_the_matrix_is_refused(column):
    X = sparse.csr_array(np.random.default_rng(0).normal(size=(9, 3)))
    X.indices[4] = column
    with pytest.raises(phifit.PhifitError, match="outside its shape"):
        phifit.fit(X, np.arange(9.0))


def test_a_fit_may_outlive_the_main_thread(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("x,y\n" + "".join(f"{k},{2 * k + 1}\n" for k in range(400_000)))
    done = python(
        "import threading, phifit\n"
        "def late():\n"
        "    threading.main_thread().join()\n"
        f"    print(phifit.fit('y ~ x', {str(path)!r}, threads=2).coef.round(6))\n"
        "threading.Thread(target=late).start()"
    )
    assert (done.stdout, done.stderr) == ("[1. 2.]\n", "")
