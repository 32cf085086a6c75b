"""What R, patsy, Formulaic, NumPy and pandas call things, where a name has one meaning in all of them."""

#: Modules whose names may stand before a function's.
PREFIXES = ("np.", "numpy.", "math.", "pd.", "pandas.", "scipy.special.", "special.")

_OTHER_NAMES = {
    "I": "identity as.numeric as.double float",
    "C": "factor as.factor relevel Categorical",
    "Treatment": "contr.treatment",
    "poly": "polym",
    "where": "ifelse if_else fifelse",
    "maximum": "pmax",
    "minimum": "pmin",
    "log": "ln",
    "abs": "absolute fabs",
    "pow": "np.power numpy.power",
    "ceil": "ceiling",
    "round": "rint around",
    "trunc": "fix int as.integer",
    "mod": "remainder",
    "logit": "qlogis",
    "expit": "plogis",
    "pnorm": "ndtr",
    "radians": "deg2rad",
    "degrees": "rad2deg",
    "center": "centre",
    "isna": "is.na isnan isnull",
    "notna": "notnull",
    "isfinite": "is.finite",
    "date": "as.Date Timestamp datetime64 to_datetime",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
#: The name that phifit knows each spelling by.
SAME = {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}

#: Functions of x, or of x and y, or of x, y and z, that are arithmetic on simpler ones.
DEFINED = {
    "square": "x**2",
    "pow": "x**y",
    "reciprocal": "1/x",
    "exp2": "2**x",
    "cbrt": "sign(x)*abs(x)**(1/3)",
    "hypot": "sqrt(x**2 + y**2)",
    "arccosh": "log(x + sqrt(x - 1)*sqrt(x + 1))",
    "arctanh": "(log1p(x) - log1p(-x))/2",
    "logit": "log(x/(1 - x))",
    "expit": "1/(1 + exp(-x))",
    "pnorm": "erfc(-x/sqrt(2))/2",
    "radians": "x*(np.pi/180)",
    "degrees": "x*(180/np.pi)",
    "clip": "minimum(maximum(x, y), z)",
    "sign": "(x > 0) - (x < 0)",
    "ceil": "0 - floor(-x)",
    "trunc": "sign(x)*floor(abs(x))",
    # A half goes to the even neighbour, as in R and NumPy.
    "round": "floor(x) + (x - floor(x) > 0.5 or x - 2*floor(x/2) == 1.5)",
    "mod": "x - y*floor(x/y)",
}

TRUTHS = {"TRUE": True, "True": True, "true": True, "FALSE": False, "False": False, "false": False}
INFINITIES = ("Inf", "inf", "np.inf", "numpy.inf", "math.inf")
PIS = ("np.pi", "numpy.pi", "math.pi")

_ADVICE = {
    "lag lead diff shift L d cumsum cumprod cummax cummin rank rolling pct_change ave": (
        "reads other rows, and a term is computed from its own row alone. Compute it as a column"
    ),
    "Sum Helmert Poly Diff ContrastMatrix contr.sum contr.helmert contr.poly contr.diff contr.SAS ordered": (
        "codes a category by other contrasts than differences from a reference. C(g) gives the same fitted "
        "values, and estimate() any contrast"
    ),
    "interaction": "is not supported. Write a:b",
    "cbind": "would make several responses. Fit them one by one, or pass arrays: fit(X, Y)",
    "cr": "is not supported. ns(x, 4) is a natural cubic spline",
    "cc": "is not supported. For a cycle write s(x, period=24) or fourier(x, 2, period=24)",
    "te ti t2 lo": "is not supported. For a smooth surface write s(a, b)",
    "Error": "is for mixed models, which phifit does not fit. Absorb the groups: y ~ x | g",
    "Surv": "is for censored responses, which phifit does not fit",
    "i": 'is not supported. Write C(g, reference="b"), or x:C(g)',
    "qcut quantile percentile": "is not supported. Give the values, as in cut(x, [0, 10, 50])",
    "sum var len length": "is not supported. mean, median, sd, std, min and max summarise a column",
    "isna notna isfinite fillna nan_to_num coalesce": (
        "has no use in a term: a row with a missing value is left out. Fill the gaps in the data first"
    ),
    "gamma lgamma gammaln beta factorial arctan2 atan2 sinc qnorm boxcox": (
        "is not supported. Compute it as a column"
    ),
}
#: What is known elsewhere and not supported, and what to say of it.
UNSUPPORTED = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def known_as(name: str) -> str:
    """A function's name without its module, and as phifit spells it.

    >>> known_as("np.asinh"), known_as("as.factor")
    ('arcsinh', 'C')
    """
    if name not in SAME and name.startswith(PREFIXES):
        name = name.rpartition(".")[2]
    return SAME.get(name, name)
