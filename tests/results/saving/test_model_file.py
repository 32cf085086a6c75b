"""Saved models: the same answers after loading, old files kept readable, and damage refused."""

import contextlib
import copy
import json
import warnings
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import phifit
from phifit.errors import ModelFileError, PhifitError
from phifit.files import replacing

KEPT = Path(__file__).parent / "saved"


def sample(n, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(2000, 2020, n), rng.normal(size=n)
    return {
        "x": x,
        "z": z,
        "g": np.array(["a", "b", 'c "é"'])[np.arange(n) % 3],
        "day": np.datetime64("2024-01-01") + rng.integers(0, 300, n),
        "block": np.arange(n) // 2,
        "y": 5 + np.sin(x / 4) + z + 0.3 * rng.normal(size=n),
    }


def inputs(data):
    return np.column_stack([data["x"], data["z"]])


RICH = "log(y) ~ poly(x, 2)*g + bs(z, 4) + rbf(x, z, 3) + scale(day)"
MAKERS = {
    "rich": lambda d: phifit.fit(RICH, d),
    "redundant": lambda d: phifit.fit("y ~ x*z + I(2*x)", d),
    "no intercept": lambda d: phifit.fit("y ~ z - 1", d, se=None),
    "mean": lambda d: phifit.fit("y ~ 1", d),
    "clustered": lambda d: phifit.fit("y ~ x + z", d, cluster="block"),
    "bootstrap": lambda d: phifit.fit("y ~ z", d, se="bootstrap"),
    "quantile": lambda d: phifit.fit("y ~ x + z", d, loss="q0.8"),
    "linf": lambda d: phifit.fit("y ~ z", d, loss="linf"),
    "huber": lambda d: phifit.fit("y ~ z", d, loss=phifit.Huber(2, "mad")),
    "mm": lambda d: phifit.fit("y ~ z", d, loss=phifit.MM(0.9)),
    "tuned": lambda d: phifit.fit("y ~ poly(x, auto) + z", d, penalty=phifit.ElasticNet(factors={"z": 0})),
    "constrained": lambda d: phifit.fit("y ~ x + z", d, constraints=["z <= 0.5"]),
    "descent": lambda d: phifit.fit("y ~ z", d, solver=phifit.GradientDescent(step=1e-5, iterations=3)),
    "arrays": lambda d: phifit.fit(inputs(d), d["y"]),
    "arrays, two responses": lambda d: phifit.fit(inputs(d), np.column_stack([d["y"], d["y"] ** 2])),
    "quantiles": lambda d: phifit.fit_quantiles("y ~ x + g", d, [0.25, 0.75]),
    "kernel": lambda d: phifit.fit_kernel("y ~ x + g", d),
    "arrays, kernel": lambda d: phifit.fit_kernel(inputs(d), d["y"], kernel="linear", strength=0.1),
    "groups": lambda d: phifit.fit_groups("y ~ x + z", d, by="g"),
}


def saved(name, n, path):
    with warnings.catch_warnings(action="ignore", category=phifit.PhifitWarning):
        result = MAKERS[name](sample(n))
    result.save(path)
    return result


@pytest.mark.parametrize("name", MAKERS)
def test_a_loaded_model_gives_identical_answers(name, tmp_path):
    result, loaded = saved(name, 60, tmp_path / "m.json"), phifit.load(tmp_path / "m.json")
    new = inputs(sample(9, 1)) if name.startswith("arrays") else sample(9, 1)
    np.testing.assert_array_equal(loaded.predict(new), result.predict(new))
    assert loaded.notes == result.notes
    if result.kind == "fit":
        np.testing.assert_array_equal(loaded.coef, result.coef)
        assert loaded.equation() == result.equation()
        assert (loaded.loss, loaded.penalty, loaded.selection) == (
            result.loss,
            result.penalty,
            result.selection,
        )
        assert result.se is None or np.allclose(loaded.se, result.se, rtol=1e-14, atol=0, equal_nan=True)
        for kind in filter(result.has_interval, ["confidence", "prediction"]):
            assert loaded.interval(new, kind).equals(result.interval(new, kind))
    assert repr(loaded).splitlines()[0] == repr(result).splitlines()[0]
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "m.json").read_bytes()


@pytest.mark.parametrize("name", ["rich", "clustered", "bootstrap", "quantile", "mm", "quantiles", "groups"])
def test_the_file_does_not_grow_with_the_rows(name, tmp_path):
    def numbers(n):
        saved(name, n, tmp_path / "m.json")
        found = []
        json.loads((tmp_path / "m.json").read_text("utf-8"), parse_float=found.append)
        return len(found)

    assert numbers(3000) <= 1.1 * numbers(100)


def kept_files():
    return sorted(KEPT.glob("v*.json"))


@pytest.mark.parametrize("path", kept_files(), ids=lambda path: path.stem)
def test_files_of_every_version_still_predict_as_they_did(path):
    expected = json.loads((KEPT / "predictions.json").read_text("utf-8"))
    new = expected["new"] | {"day": np.array(expected["new"]["day"], "M8[D]")}
    predicted = phifit.load(path).predict(inputs(new) if "arrays" in path.stem else new)
    np.testing.assert_allclose(predicted, expected[path.stem], rtol=1e-11)


def test_every_truncation_is_refused(tmp_path):
    text = (KEPT / "v1-rich.json").read_bytes().rstrip()
    for length in [*range(40), *range(40, len(text), 97)]:
        (tmp_path / "m.json").write_bytes(text[:length])
        with pytest.raises(ModelFileError, match="cut short"):
            phifit.load(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": "phifit-model", "version": 3, "new": []}', "version 3.*Upgrade"),
        ('{"coef": {"x": 1}}', "not a phifit model"),
        ("x,y\n1,2\n", "not a phifit model"),
        ('{"format": ' + "[" * 100_000, "not a phifit model|cut short"),
        ('{"format": "phifit-model", "version": 1}', "missing required field"),
    ],
    ids=range(5),
)
def test_other_files_are_refused(text, message, tmp_path):
    (tmp_path / "m.json").write_text(text)
    with pytest.raises(ModelFileError, match=message):
        phifit.load(tmp_path / "m.json")


def test_a_variable_is_arithmetic_and_never_code(tmp_path):
    document = json.loads((KEPT / "v1-rich.json").read_text("utf-8"))
    document["result"]["model"]["basis"]["design"]["variables"][0] = "print(x)"
    (tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(ModelFileError, match='No function "print"'):
        phifit.load(tmp_path / "m.json")


REPLACEMENTS = [
    None,
    True,
    False,
    0,
    1,
    2,
    -1,
    7,
    10**9,
    0.5,
    1e308,
    "",
    "nan",
    "x",
    "g",
    "label",
    [],
    [[]],
    [0],
    {},
]


def damage(node, random):
    """Replace, remove or repeat one item, somewhere below `node`."""
    key = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if isinstance(node[key], dict | list) and node[key] and random.random() < 0.9:
        return damage(node[key], random)
    action = random.random()
    if action < 0.2:
        del node[key]
    elif action < 0.35 and isinstance(node, list):
        node.append(node[key])
    else:
        node[key] = copy.deepcopy(random.choice(REPLACEMENTS))
    return None


@pytest.mark.parametrize("path", kept_files(), ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
def test_a_damaged_file_gives_a_model_that_predicts_or_an_error_of_ours(path, tmp_path):
    random, text, refused = Random(0), path.read_text("utf-8"), 0
    new = inputs(sample(5)) if "arrays" in path.stem else sample(5)
    for _ in range(250):
        document = json.loads(text)
        damage(document["result"], random)
        (tmp_path / "m.json").write_text(json.dumps(document))
        try:
            with np.errstate(all="ignore"):
                assert len(phifit.load(tmp_path / "m.json").predict(new)) == 5
        except PhifitError:
            refused += 1
    assert 100 < refused < 250


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.binary(), st.integers(0, 3000))
def test_any_bytes_give_a_model_or_a_refusal(tmp_path_factory, noise, at):
    path, text = tmp_path_factory.getbasetemp() / "noise.json", (KEPT / "v1-rich.json").read_bytes()
    for content in noise, text[:at] + noise + text[at:]:
        path.write_bytes(content)
        with contextlib.suppress(ModelFileError):
            assert phifit.load(path).kind == "fit"


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    (path := tmp_path / "m.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_statistic_that_is_no_number_is_not_printed(tmp_path):
    path = tmp_path / "model.json"
    phifit.fit("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]}).save(path)
    record = json.loads(path.read_text())
    record["result"]["stored"]["stats"]["f_df1"] = "nan"
    path.write_text(json.dumps(record))
    assert "R²" in (summary := str(phifit.load(path))) and "F(" not in summary


def test_missing_paths_are_named(tmp_path):
    with pytest.raises(PhifitError, match=r"Cannot write.*absent"):
        saved("mean", 10, tmp_path / "absent" / "m.json")
    with pytest.raises(ModelFileError, match=r"Cannot read.*absent"):
        phifit.load(tmp_path / "absent")
