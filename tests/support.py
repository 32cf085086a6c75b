"""Inputs with right answers, read in place from the shared folder beside the checkout."""

import importlib.util
import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared(relative):
    """A path in the shared folder; skips the test where the folder is absent."""
    if not SHARED.is_dir():
        pytest.skip("the shared folder of reference data is absent")
    return SHARED / relative


def _or_skip(make):
    if SHARED.is_dir():
        return make()
    return [
        pytest.param(None, marks=pytest.mark.skip(reason="the shared folder of reference data is absent"))
    ]


def classic_cases(keep):
    """Parameters for R's fits that `keep(case)` accepts, each with the `path` of its data."""

    def make():
        folder = SHARED / "reference/classic"
        cases = json.loads((folder / "expected.json").read_text())
        return [pytest.param({**c, "path": folder / c["data"]}, id=c["id"]) for c in cases if keep(c)]

    return _or_skip(make)


def nist_cases():
    """Parameters for NIST's certified sets, each with a `path` and a `formula`."""

    def make():
        folder, cases = SHARED / "reference/nist", []
        for name, case in json.loads((folder / "certified.json").read_text()).items():
            model = case["model"]
            right = (
                f"poly(x, {model['degree']})" if (model["degree"] or 1) > 1 else " + ".join(model["columns"])
            )
            formula = f"y ~ {right}" + ("" if model["intercept"] else " - 1")
            cases.append(pytest.param({**case, "path": folder / case["data"], "formula": formula}, id=name))
        return cases

    return _or_skip(make)


def awkward_cases():
    """Parameters for the generators f(n, seed) -> (X, y, tau) of awkward data."""

    def make():
        spec = importlib.util.spec_from_file_location("awkward", SHARED / "cases/awkward.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return [pytest.param(generator, id=name) for name, generator in module.CASES.items()]

    return _or_skip(make)


def in_order(fit, by_name):
    """The values of `by_name` in the order of the fit's coefficients."""
    assert set(by_name) == set(fit.names)
    return [by_name[name] for name in fit.names]
