"""A model file keeps how each column was read. Version 1 kept less, and so refuses less."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.cli.app import app
from phifit.errors import DataError

VERSION_1 = Path(__file__).parent / "saved" / "version-1"
NINE_HOURS, NINE_O_CLOCK = np.timedelta64(9, "h"), dt.datetime(2024, 1, 1, 9)


def reloaded(result, folder):
    result.save(folder / "model.json")
    return phifit.load(folder / "model.json")


@pytest.mark.parametrize(
    ("name", "taken", "refused"),
    [
        ("durations", [NINE_HOURS, 9 / 24], NINE_O_CLOCK),
        ("array-of-durations", [NINE_HOURS, 9 / 24], np.datetime64(NINE_O_CLOCK)),
        ("zoned", [NINE_O_CLOCK.replace(tzinfo=dt.UTC), NINE_O_CLOCK], 2024),
        ("array-of-dates", [np.datetime64(NINE_O_CLOCK)], 2024),
        ("percentages", [0.09], NINE_O_CLOCK),
    ],
)
def test_version_1_predicts_as_it_did_even_when_saved_again(name, taken, refused, tmp_path):
    old = phifit.load(VERSION_1 / f"{name}.json")
    for model in old, reloaded(old, tmp_path):
        for value in taken:
            assert_allclose(model.predict([value]), [19])
        with pytest.raises(DataError, match="was fitted to"):
            model.predict([refused])
        assert model.notes == tuple(
            json.loads((VERSION_1 / f"{name}.json").read_text())["result"].get("notes", ())
        )


def test_version_1_takes_a_file_of_percentages(tmp_path):
    (tmp_path / "new.csv").write_text("x\n9%\n10%\n")
    assert_allclose(phifit.load(VERSION_1 / "percentages.json").predict(tmp_path / "new.csv"), [19, 21])


def test_version_1_inverts_a_response_of_dates(tmp_path, capfd):
    path = VERSION_1 / "dated-response.json"
    assert_allclose(phifit.load(path).inverse(np.array(["2024-01-01T03"], "M8[h]"))["x"], [3])
    (tmp_path / "new.csv").write_text("y\n2024-01-01 03:00\n")
    app(["predict", str(path), str(tmp_path / "new.csv"), "--inverse"], standalone_mode=False)
    assert float(capfd.readouterr().out.splitlines()[1].split(",")[1]) == pytest.approx(3)


def test_every_field_of_a_type_is_saved(tmp_path):
    k = np.arange(12)
    data = {
        " X": np.sqrt(k).astype(np.float32),
        "Day": [f"{day}/01/2024 09:00+01:00" for day in 10 + k],
        "wait": (k**2 % 7).astype("m8[h]"),
        "on": k % 3 == 0,
        "G": ["a", "b"] * 6,
        "y": (k**3).astype("m8[s]"),
    }
    fit = phifit.fit("y ~ x + day + wait + on + g", data)
    design, loaded = fit.model.basis.design, reloaded(fit, tmp_path).model.basis.design
    assert [column.heading for column in design.types.values()] == [" X", "Day", None, None, "G"]
    assert (design.types["day"].dates, design.types["day"].zoned) == ("dmy", True)
    assert (loaded.types, loaded.response_types) == (design.types, design.response_types)


X = np.linspace(1, 9, 40)
LINE = {"x": X, "y": 1 + 2 * X + np.cos(7 * X), "g": np.arange(40) % 2}


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: phifit.fit(np.str_("y ~ x"), LINE, constraints=np.array(["x >= 0"])),
        lambda: phifit.fit("y ~ x", LINE, penalty=phifit.Ridge(np.float32(1), factors={np.str_("x"): 2})),
        lambda: phifit.fit("y ~ x", LINE, loss=phifit.Quantile(np.float32(0.25)), se=np.str_("bootstrap")),
        lambda: phifit.fit_groups(np.str_("y ~ x"), LINE, by=np.str_("g")),
        lambda: phifit.fit_kernel(np.str_("y ~ x"), LINE, kernel=np.str_("rbf")),
        lambda: phifit.fit("y ~ x", LINE | {"y": LINE["y"] * 1e100}, penalty=phifit.Lasso("auto")),
        lambda: phifit.fit("y ~ poly(x, auto)", LINE | {"y": LINE["y"] * 1e100}),
        lambda: phifit.fit("y ~ x", LINE | {"y": LINE["y"] * 1e-100}, penalty=phifit.Lasso("auto")),
    ],
)
def test_what_is_saved_loads(make, tmp_path):
    result = make()
    np.testing.assert_array_equal(reloaded(result, tmp_path).predict(LINE), result.predict(LINE))
