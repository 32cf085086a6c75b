"""Design matrices, against Formulaic and against exact fractions."""

import pickle
from fractions import Fraction

import formulaic
import numpy as np
import pandas as pd
import pytest

import phifit
from phifit.data import memory
from phifit.data.open import open_table
from phifit.data.weighting import Weighting
from phifit.errors import DataError, FormulaError
from phifit.formula.learn import learn
from phifit.formula.parse import parse


def frame(n=200, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.uniform(3, 9, n),
            "z": rng.normal(-5, 1, n),
            "g": rng.choice(list("abc"), n),
            "h": rng.choice(["u", "v", "w", "NA"], n),
            "f": rng.choice(["p", "q"], n),
            "k": rng.choice([2, 10, 4], n),
        }
    )


def learnt(text, data, weighting=None, **options):
    weighting, table = weighting or Weighting(), open_table(data)
    formula = parse(text).expand(table.names, weighting)
    source = table.select([*formula.columns, *filter(None, weighting)], labels=formula.labels)
    return learn(formula, source, weighting, **options), source


def matrix(design, data):
    """Φ in the design's own basis."""

    def dense(chunk):
        columns, out = design.columns(chunk), np.zeros((chunk.size, len(design.names)))
        out[:, : design.intercept] = 1
        for start, values in columns.dense:
            values = values[:, None] if values.ndim == 1 else values
            out[:, start : start + values.shape[1]] = values
        if columns.sparse:
            rows = np.repeat(np.arange(chunk.size), np.diff(columns.sparse.starts))
            np.add.at(out, (rows, columns.sparse.columns), columns.sparse.values)
        if columns.missing is not None:
            out[columns.missing] = np.nan
        return [out]

    return np.vstack(design.open(data).sweep(dense))


SHARED = [
    "1", "x", "x + z - 1", "g", "g - 1", "0 + g + h", "x*z", "x*g", "x:g", "g + x:g", "0 + g + x:g", "g*h",
    "g:h", "g + g:h", "h + g:h", "0 + g:h", "g:h:f", "g*h*f", "f + g:h:f", "x:g:h", "x*g*h", "g:h + x*g:h",
    "x*z*g", "(x + z + g)**2", "(x + z + f)**3 - x:z", "(x + g):(z + h)", "C(k)", "C(k)*x", ".", ". - g",
    "np.log(x) + I(x + z)", "np.exp(z):g", "center(x) + scale(z)", "scale(np.log(x)):g", "0 + g + x*z",
    "z + x:z", "0 + x*z",
]  # fmt: skip


@pytest.mark.parametrize("right", SHARED)
def test_names_and_values_match_formulaic(right):
    data = frame()
    expected = formulaic.model_matrix("y ~ " + right, data).rhs
    plain, _ = learnt("y ~ " + right, data, centre_products=False)
    assert plain.names == tuple(expected.columns)
    assert plain.to_user is None
    np.testing.assert_allclose(matrix(plain, data), expected.to_numpy(float), atol=1e-12)
    design, _ = learnt("y ~ " + right, data)
    to_user = np.eye(len(design.names)) if design.to_user is None else design.to_user[0]
    np.testing.assert_allclose(matrix(design, data), expected.to_numpy(float) @ to_user, atol=1e-11)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("bs(x, 8)", "bs(x, df=8)"),
        ("bs(x, 3)", "bs(x, df=3)"),
        ("bs(x, 5, degree=1)", "bs(x, df=5, degree=1)"),
        ("bs(x, knots=[4, 6.5], degree=2)", "bs(x, knots=[4, 6.5], degree=2)"),
        ("bs(x, 5)*g", "bs(x, df=5)*g"),
        ("bs(x, 4):bs(z, 5)", "bs(x, df=4):bs(z, df=5)"),
        ("z:bs(x, 4)", "z:bs(x, df=4)"),
    ],
)
def test_splines_match_formulaic(ours, theirs):
    data = frame()
    expected = formulaic.model_matrix(theirs, data).to_numpy(float)
    np.testing.assert_allclose(
        matrix(learnt("y ~ " + ours, data, centre_products=False)[0], data), expected, atol=1e-12
    )


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("poly(x, 3)", "Intercept x x**2 x**3"),
        ("poly(x, 3) - 1", "x x**2 x**3"),
        ("poly(x, z, 2)", "Intercept x z x**2 x:z z**2"),
        ("x^2 + x + I(x**3)", "Intercept x**2 x I(x**3)"),
        ("x + poly(x, 2)", "Intercept x x**2"),
        ("x**2 + x**3 + z", "Intercept x**2 x**3 z"),
        ("x + z + I(x*z) + I(x**2*z)", "Intercept x z I(x*z) I(x**2*z)"),
        ("poly(x, 2)*f", "Intercept x x**2 f[T.q] x:f[T.q] x**2:f[T.q]"),
        ("0 + f + poly(x, 2):f", "f[p] f[q] x:f[p] x:f[q] x**2:f[p] x**2:f[q]"),
        ("I(x*z) + x*z", "Intercept I(x*z) x z x:z"),
        ("x*poly(x, 2)", "Intercept x x**2 x:x x:x**2"),
        ("poly(log(x), 2)", "Intercept log(x) log(x)**2"),
    ],
)
@pytest.mark.parametrize("centre_products", [True, False])
def test_centred_powers_convert_to_what_their_names_say(right, names, centre_products):
    data = frame()
    design, _ = learnt("y ~ " + right, data, centre_products=centre_products)
    assert design.names == tuple(names.split())
    scope = {"x": data.x, "z": data.z, "p": data.f == "p", "q": data.f == "q", "Intercept": data.x * 0 + 1}
    scope |= {"I": lambda value: value, "log": np.log}
    code = [
        name.replace(":", "*").replace("f[T.", "(").replace("f[", "(").replace("]", ")")
        for name in design.names
    ]
    raw = np.column_stack([eval(each, scope) for each in code]).astype(float)
    to_user = np.eye(len(code)) if design.to_user is None else design.to_user[0]
    np.testing.assert_allclose(matrix(design, data), raw @ to_user, atol=1e-10)


@pytest.mark.parametrize(
    "right", ["poly(t, 3)", "t + t**2 + I(t**3)", "t*g", "g + t:g", "0 + g + g:t", "0 + g + t", "t*x"]
)
def test_timestamps_give_a_well_conditioned_design(right):
    data = frame().assign(t=lambda d: 1.7e9 + 100 * d.z)
    design, _ = learnt("y ~ " + right, data)
    assert np.linalg.cond(matrix(design, data)) < 100
    assert design.precision.max() > 1e-9


def test_exact_columns_hold_thirty_digits():
    data = frame(20)
    design, source = learnt("y ~ poly(x, 10)", data)
    columns = design.columns(source.preview(), exact=True)
    high, low = design.to_user
    for position, values in columns.dense:
        _, centre, scale, *_ = design.products[position - 1].monomial[0]
        for x, value, rest in zip(data.x, values, columns.low[position], strict=True):
            exact = ((Fraction(x) - Fraction(centre)) / Fraction(scale)) ** position
            assert abs(Fraction(value) + Fraction(rest) - exact) <= 1e-29 * abs(exact)
        terms = [
            (Fraction(high[k, position]) + Fraction(low[k, position])) * Fraction(x) ** k for k in range(11)
        ]
        assert abs(sum(terms) - exact) <= 1e-30 * max(map(abs, terms))


@pytest.mark.parametrize(
    ("right", "sweeps"),
    [
        ("x + log(x)", 0),
        ("poly(x, 3) + x*z", 0),
        ("g*h + scale(x) + center(z)", 1),
        ("center(scale(x)**2)", 2),
    ],
)
def test_sweeps_are_made_only_as_needed(right, sweeps):
    assert learnt("y ~ " + right, frame(1000))[1].sweeps == sweeps


def test_plain_columns_are_views_and_categories_are_sparse():
    data = {"y": np.zeros(2000), "x": np.arange(2000.0), "g": [f"g{i % 500}" for i in range(2000)]}
    design, source = learnt("y ~ x + g", data)
    columns = source.sweep(design.columns)
    assert [np.shares_memory(values, data["x"]) for _, values in columns.dense] == [True]
    assert len(design.names) == 501
    assert len(columns.sparse.values) == 2000


RICH = "y ~ bs(x, 6) + rbf(z, 5) + scale(x):g + rbf(x, z, 7) + poly(z, 2)"


def test_state_does_not_depend_on_row_order_or_chunks(monkeypatch):
    data = frame(5000)
    expected = matrix(learnt(RICH, data, centre_products=False)[0], data)
    monkeypatch.setattr(memory, "chunk_bounds", lambda size, width: [0, 0, 7, size // 3, size])
    design, _ = learnt(RICH, data.sort_values(["g", "x"]), centre_products=False)
    np.testing.assert_allclose(matrix(pickle.loads(pickle.dumps(design)), data), expected, atol=1e-11)


def test_counts_are_repeats_and_unusable_rows_teach_nothing():
    data = frame().assign(n=np.arange(200) % 4)
    spoilt = pd.concat([data, frame(2).assign(x=1e3, g="new", y=[np.nan, 1], n=[1, 0])])
    design, _ = learnt(RICH, spoilt, Weighting(counts="n"), centre_products=False)
    repeated, _ = learnt(RICH, data.loc[data.index.repeat(data.n)], centre_products=False)
    assert design.names == repeated.names
    np.testing.assert_allclose(matrix(design, data), matrix(repeated, data), atol=1e-11)


@pytest.mark.parametrize("right", ["x", "poly(x, 2)", "bs(x, 5)", "rbf(x, 3)", "g", "x:g", "C(k)", "I(x**0)"])
def test_a_missing_input_marks_its_row(right):
    design, _ = learnt("y ~ " + right, frame())
    new = {"x": [np.nan, 4.0], "g": [None, "a"], "k": [np.nan, 4.0]}
    assert np.isnan(matrix(design, new)).any(axis=1).tolist() == [True, False]


def test_levels_follow_the_declared_order_and_the_reference():
    data = frame().assign(g=lambda d: pd.Categorical(d.g, ["c", "unused", "a", "b"]))
    design, _ = learnt('y ~ g + C(h, reference="v") + C(k, reference=4)', data)
    assert design.levels == {"g": ("c", "a", "b"), "h": ("v", "NA", "u", "w"), "k": ("4", "2", "10")}


def test_a_number_finds_its_level_however_it_is_spelt():
    design, _ = learnt("y ~ C(k)", frame())
    spelt = pd.Categorical(["4.0", None, "10"], ["a", "b", "10", "c", "4.0"])
    np.testing.assert_array_equal(matrix(design, {"k": spelt}), matrix(design, {"k": [4, np.nan, 10]}))


def test_an_unseen_category_is_named():
    design, _ = learnt("y ~ g", frame())
    with pytest.raises(DataError, match=r'"B" at row 1.*"a", "b", "c"'):
        matrix(design, {"g": ["a", "B"]})


def test_tied_knots_are_merged_with_a_note():
    data = frame().assign(x=lambda d: d.x.clip(lower=7))
    design, _ = learnt("y ~ bs(x, 8)", data)
    assert np.linalg.matrix_rank(matrix(design, data)) == len(design.names) < 9
    assert "coincide" in design.notes[0]


@pytest.mark.parametrize(
    ("text", "changes", "error", "message"),
    [
        ("y ~ log(z)", {}, DataError, r'log\(z\) has no finite value at row 0, where "z" is -'),
        ("y ~ I(1/(k - 2))", {}, DataError, '"k" is 2'),
        ("y ~ exp(-x)", {"x": np.inf}, DataError, '"x" is infinite'),
        ("y ~ x:g", {"x": np.inf}, DataError, '"x" is infinite'),
        ("y ~ log(g)", {}, DataError, '"g" holds text'),
        ("g ~ x", {}, DataError, "The response needs numbers"),
        ("y ~ scale(x)", {"x": 2.0}, DataError, "always 2"),
        ("y ~ bs(x, knots=[20])", {}, DataError, "strictly between"),
        ("y ~ poly(x, 2)", {"x": lambda d: d.x * 1e200}, DataError, "beyond the range"),
        ("y ~ g", {"y": np.nan}, DataError, "no rows"),
        ("y ~ C(x)", {}, FormulaError, "identifier"),
        ("y ~ g + C(g)", {}, FormulaError, "two ways"),
        ("y ~ C(g, reference='d')", {}, DataError, 'no level "d"'),
        ("y ~ bs(x, 80):bs(z, 80)", {}, FormulaError, "6,401 columns"),
        ("y ~ Intercept", {"Intercept": 1.0}, FormulaError, "both be named"),
        ("y ~ . - zz", {}, DataError, 'Did you mean "z"'),
    ],
)
def test_bad_input_is_refused_with_its_cause(text, changes, error, message):
    data = frame().assign(**changes)
    with pytest.raises(error, match=message):
        design, _ = learnt(text, data)
        matrix(design, data), design.to_user


def test_numbers_do_not_pass_for_dates():
    days = np.arange("2024-01-01", "2024-01-11", dtype="M8[D]")
    fit = phifit.fit("y ~ day", {"day": days, "y": np.arange(10.0)})
    with pytest.raises(phifit.PhifitError, match='"day" holds numbers, but the model was fitted to dates'):
        fit.predict({"day": [2024, 45300]})
    assert fit.predict({"day": days[3:4]}) == pytest.approx([3])
    assert np.isnan(fit.predict({"day": [np.nan]})).all()
