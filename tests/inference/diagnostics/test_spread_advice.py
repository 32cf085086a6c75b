"""The check of the spread and `weights="auto"` agree, and a flexible curve does not mislead the check."""

import numpy as np
import pytest
from support import shared

import phifit


def codes(fit):
    return {note.code for note in fit.notes}


def advises_auto(fit):
    return any(note.fields.get("weights") == "auto" for note in fit.notes)


@pytest.mark.parametrize("loss", ["l2", "huber", "mm", "l1"])
def test_auto_finds_a_spread_wherever_it_is_advised(loss):
    x, followed = np.linspace(0.5, 10, 30), []
    for seed in range(60):
        y = (1 + 2 * x) * (1 + 0.1 * np.random.default_rng(seed).standard_t(3, x.size))
        if advises_auto(phifit.fit(x, y, loss=loss)):
            followed.append("estimated_spread" in codes(phifit.fit(x, y, loss=loss, weights="auto")))
    assert len(followed) >= 5
    assert all(followed)


def test_the_check_and_auto_agree_on_an_assay_in_duplicate():
    model = "density = logistic4(conc)", shared("reference/bench/elisa.csv")
    found = "estimated_spread" in codes(phifit.fit(*model, weights="auto"))
    assert found or not advises_auto(phifit.fit(*model))


def test_auto_is_not_advised_for_several_responses_which_it_refuses():
    x = np.linspace(0.5, 10, 200)
    y = (x * (1 + 0.1 * np.random.default_rng(0).standard_normal((2, x.size)))).T
    assert advises_auto(phifit.fit(x, y[:, 0]))
    assert "unequal_spread" in codes(both := phifit.fit(x, y))
    assert not advises_auto(both)


def test_a_smooth_through_few_rows_seldom_gets_a_false_note():
    x = np.linspace(0.5, 10, 30)
    draws = (np.sin(x) + 0.2 * np.random.default_rng(seed).standard_normal(30) for seed in range(400))
    assert sum("unequal_spread" in codes(phifit.fit("y ~ s(x)", {"x": x, "y": y})) for y in draws) <= 8


def test_an_outlier_that_stiffens_a_smooth_is_the_only_finding_and_mm_is_the_cure():
    x = np.linspace(0, 10, 140)
    y = 2 * x + np.sin(2 * x) + 0.2 * np.random.default_rng(0).standard_normal(x.size)
    y[60] += 40
    (note,) = phifit.fit("y ~ s(x)", {"x": x, "y": y}).check()
    assert note.code == "influential_rows"
    assert 'loss="mm"' in note
    assert not phifit.fit("y ~ s(x)", {"x": x, "y": y}, loss="mm").check()


def test_a_comparison_says_which_loss_its_advice_is_for():
    x = np.linspace(0.5, 10, 200)
    y = x * (1 + 0.1 * np.random.default_rng(0).standard_normal(x.size))
    (note,) = phifit.compare(x, y, losses=["huber", "l2"]).check()
    assert 'se="HC3"' in note
    assert "That advice is for l2;" in note
