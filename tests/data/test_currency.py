"""A model remembers the currency sign of its inputs."""

import json

import pytest

import phifit
from phifit.errors import DataError

SPELLINGS = ["${}", "{} €", "£{}", "¥{}"]


def written(path, spelling, prices=(1, 2, 3, 5, 8)):
    path.write_text("price,y\n" + "".join(f"{spelling.format(p)},{3 * p + 1}\n" for p in prices), "utf-8")
    return path


@pytest.mark.parametrize("own", SPELLINGS)
def test_only_the_same_sign_or_none_is_read(own, tmp_path):
    fit = phifit.fit("y ~ price", written(tmp_path / "fit.csv", own))
    fit.save(tmp_path / "model.json")
    for model in fit, phifit.load(tmp_path / "model.json"):
        assert model.predict({"price": [12]}) == pytest.approx([37])
        for spelling in [*SPELLINGS, "{}", "{}%"]:
            new = written(tmp_path / "new.csv", spelling, [12, 20])
            if spelling in (own, "{}"):
                assert model.predict(new) == pytest.approx([37, 61])
                continue
            with pytest.raises(DataError, match="but the model was fitted to") as caught:
                model.predict(new)
            assert caught.value.code == "type_mismatch"


def test_money_is_no_fraction_of_a_percentage(tmp_path):
    fit = phifit.fit("y ~ price", written(tmp_path / "fit.csv", "{}%"))
    assert fit.predict(written(tmp_path / "plain.csv", "{}", [0.04])) == pytest.approx([13])
    with pytest.raises(DataError, match="fitted to percentages"):
        fit.predict(written(tmp_path / "money.csv", "${}", [0.04]))


def test_a_model_file_without_a_currency_takes_any(tmp_path):
    path = tmp_path / "model.json"
    phifit.fit("y ~ price", written(tmp_path / "fit.csv", "${}")).save(path)
    text = path.read_text("utf-8")
    assert '"currency"' in text
    older = json.loads(text, object_hook=lambda fields: {k: v for k, v in fields.items() if k != "currency"})
    path.write_text(json.dumps(older))
    assert phifit.load(path).predict(written(tmp_path / "new.csv", "€{}", [12])) == pytest.approx([37])
