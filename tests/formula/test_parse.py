"""Reading formulas: what they expand to, and what is refused."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phifit.data.open import open_table
from phifit.data.weighting import Weighting
from phifit.errors import FormulaError, PhifitError
from phifit.expressions.grammar import read_side
from phifit.formula.learn import learn
from phifit.formula.parse import Formula, parse


def spelt(formula):
    terms = [":".join(str(factor.node) for factor in term) for term in formula.terms]
    return " | ".join(["1"] * formula.intercept + terms)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a*b", "1 | a | b | a:b"),
        ("a:b + b:a + c", "1 | c | a:b"),
        ("-1 + a", "a"),
        ("a + 0", "a"),
        ("a - 1 + 1", "1 | a"),
        ("(a + b + c)^2 - a:b", "1 | a | b | c | a:c | b:c"),
        ("(a + b)**1000000", "1 | a | b | a:b"),
        ("a ^ 2 + log(a)**-0.5", "1 | a**2 | log(a)**-0.5"),
        ("a:b**2", "1 | a:b**2"),
        ("I((a-b)-(c-d)/2/(a*b))", "1 | I((a - b) - (c - d)/2/(a*b))"),
        ("`flow rate` + `a``b` + Sepal.Length + größe", "1 | `flow rate` | `a``b` | Sepal.Length | größe"),
        ("sin(2*pi*a)", "1 | sin(2*np.pi*a)"),
        (".", "1 | a | b | c"),
        (". - B", "1 | a | c"),
        (".**2 - 1", "a | b | c | a:b | a:c | b:c"),
    ],
)
def test_expansion(right, terms):
    formula = parse("log(Y) ~ " + right).expand(["y", "a", "b", "c", "w"], ["w", None])
    assert spelt(formula) == terms
    assert spelt(parse(str(formula)).expand(["y"])) == terms


def test_a_column_named_pi_is_that_column():
    assert parse("y ~ I(2*pi)").expand(["y", "pi"]).columns == ("y", "pi")


def test_only_columns_that_are_never_numbers_are_labels():
    assert parse("y ~ C(a) + C(b):b").labels == ("a",)


def test_any_name_survives_as_text():
    formula = Formula.of_columns("y y", ["1", "a`b", "np.pi", "a:b"], intercept=False)
    assert parse(str(formula)).terms == formula.terms


def test_autos_are_chosen_in_order():
    formula = parse("y ~ poly(x, auto)*g + bs(z, df=auto, degree=2)")
    assert [str(factor.node) for factor in formula.autos] == ["poly(x, auto)", "bs(z, df=auto, degree=2)"]
    assert str(formula.choose([2, 5])) == "y ~ poly(x, 2) + g + bs(z, df=5, degree=2) + poly(x, 2):g"


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("y ~ x +▲", "ends too soon"),
        ("y ~ log(x▲", "Close the bracket"),
        ("y ~ flow ▲rate", "backticks"),
        ("y ~ ▲`flow", "never closed"),
        ("y ▲= x", 'no "~"'),
        ("y ~ I(▲print('ran') or x)", "never runs code"),
        ("y ~ ▲__import__('os')", "never runs code"),
        ("y ~ ▲polly(x, 2)", 'Did you mean "poly"'),
        ("y ~ ▲poly(x)", "needs its degree"),
        ("y ~ poly(x, ▲2.5)", "whole number"),
        ("y ~ poly(x, 2, ▲simple=TRUE)", 'has no "simple"'),
        ("y ~ log(▲poly(x, 2))", "makes a term"),
        ("y ~ ▲2*x", r"I\(2\*x\)"),
        ("y ~ (x - ▲1)**2", "uses no column"),
        ("y ~ a▲/2", r"I\(a/2\)"),
        ("y ~ a - ▲b", r"I\(a - b\)"),
        ("a ▲+ b ~ x", "one response"),
        ("y ~ x + ▲y", "is the response"),
        ("y ~ ▲0", "nothing to fit"),
        ("y ~ rbf(x, 3, width=▲0)", "positive"),
        ("y ~ rbf(a, b, centres=[▲1, 2])", "one number per variable"),
    ],
)
def test_errors_point_at_the_faulty_token(marked, message):
    with pytest.raises(FormulaError, match=message) as caught:
        parse(marked.replace("▲", ""))
    assert str(caught.value).splitlines()[-1] == " " * (4 + marked.index("▲")) + "^"


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("log(" * 5000 + "x" + ")" * 5000, "nested"),
        ("-" * 5000 + "x", "nested"),
        ("*".join(f"x{i}" for i in range(60)), "at most 12 factors|5,000 terms"),
        ("(" + "+".join(f"x{i}" for i in range(1000)) + ")**9", "5,000 terms"),
        ("poly(a, b, c, d, e, f, 30)", "limit is 5,000"),
        ("x+" * 200_000 + "x", "characters"),
    ],
    ids=range(6),
)
def test_limits(right, message):
    with pytest.raises(FormulaError, match=message):
        parse("y ~ " + right)


CALLS = ["I", "log", "exp", "C", "poly", "rbf", "bs", "scale", "center", "sqrt"]
KEYWORDS = ["degree", "knots", "centres", "width", "reference", "df"]
ATOMS = ["x", "x", "z", "g", "k", ".", "0", "1", "2", "3", "4", "0.5", "1e300", "auto", "pi", "'a'", "`x`"]
expressions = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(["+", "-", "*", ":", "**", "/", ","]), inner).map(" ".join),
        st.builds("{}({})".format, st.sampled_from([*CALLS, "", "-"]), inner),
        st.builds("{}({}, {})".format, st.sampled_from(["poly", "rbf", "bs"]), inner, st.integers(1, 5)),
        st.builds("{}(x, {}={})".format, st.sampled_from(CALLS), st.sampled_from(KEYWORDS), inner),
        st.builds("[{}]".format, inner),
    ),
    max_leaves=6,
)
X = np.linspace(0.25, 4, 12)
DATA = {"y": X**2, "x": X, "z": np.cos(X), "g": list("abc") * 4, "k": [1, 2] * 6}


@settings(max_examples=600, deadline=None, derandomize=True)
@given(
    st.one_of(st.text(), st.text("xy~+-*:^()[]`'.,=1 ").map("y~{}".format), expressions.map("y~{}".format))
)
def test_any_text_gives_a_design_or_an_error_of_ours(text):
    with contextlib.suppress(PhifitError):
        formula = parse(text).expand(tuple(DATA))
        source = open_table(DATA).select(formula.columns, labels=formula.labels)
        design = learn(formula, source, Weighting())
        design.columns(source.preview())
        assert len(design.precision) == len(set(design.names))
        assert design.to_user is None or np.isfinite(design.to_user).all()


@settings(max_examples=200, deadline=None, derandomize=True)
@given(expressions)
def test_a_tree_reads_back_from_its_text(text):
    with contextlib.suppress(PhifitError):
        tree = parse(f"y ~ . + I({text})").right
        assert read_side(str(tree)) == tree
