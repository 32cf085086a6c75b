"""Formulas as R's users write them, and seeded data for each. Run this file, with R installed, to store
R's fitted values in r_formulas.json.
"""

import json
import re
import subprocess
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).with_suffix(".json")
ROWS = 40
#: From the examples on R's help pages: the page, the formula, and the columns that "." stands for.
MANUAL = [
    ("stats::add1", "Fertility ~ .", "Agriculture Examination Education Catholic Infant.Mortality"),
    ("stats::alias", "yield ~ block + N * P * K", ""),
    ("stats::anova.lm", "sr ~ .", "pop15 pop75 dpi ddpi"),
    ("stats::anova.lm", "sr ~ 1", ""),
    ("stats::aov", "yield ~ block + N * P + K", ""),
    ("stats::checkMFClasses", "Sepal.Width ~ Species", ""),
    ("stats::checkMFClasses", "Sepal.Width ~ Sepal.Length", ""),
    ("stats::confint", "100/mpg ~ disp + hp + wt + am", ""),
    ("stats::expand.model.frame", "log(Volume) ~ log(Girth) + log(Height)", ""),
    ("stats::influence.measures", "sr ~ pop15 + pop75 + dpi + ddpi", ""),
    ("stats::logLik", "rating ~ .", "complaints privileges learning raises critical advance"),
    ("stats::makepredictcall", "weight ~ poly(height, 2)", ""),
    ("stats::model.extract", "ncases/(ncases + ncontrols) ~ agegp + tobgp + alcgp", ""),
    ("stats::model.frame", "dist ~ speed", ""),
    ("stats::oneway.test", "extra ~ group", ""),
    ("stats::relevel", "breaks ~ wool + tension", ""),
    ("stats::se.contrast", "yield ~ block + N + K", ""),
    ("stats::termplot", "log(time) ~ log(climb) + log(dist)", ""),
    ("splines::bs", "weight ~ bs(height, df = 5)", ""),
    ("splines::ns", "weight ~ ns(height, df = 5)", ""),
    ("datasets::attitude", "rating ~ complaints", ""),
    ("datasets::cars", "log(dist) ~ log(speed)", ""),
    ("datasets::chickwts", "weight ~ feed", ""),
    ("datasets::Formaldehyde", "optden ~ carb", ""),
    ("datasets::freeny", "y ~ .", "lag.quarterly.revenue price.index income.level market.potential"),
    ("datasets::InsectSprays", "count ~ spray", ""),
    ("datasets::InsectSprays", "sqrt(count) ~ spray", ""),
    ("datasets::longley", "Employed ~ .", "GNP.deflator GNP Unemployed Armed.Forces Population Year"),
    ("datasets::morley", "Speed ~ Run + Expt", ""),
    ("datasets::PlantGrowth", "weight ~ group", ""),
    ("datasets::trees", "log(Volume) ~ log(Girth)", ""),
    ("datasets::warpbreaks", "breaks ~ wool * tension", ""),
    ("MASS::addterm", "log(Days + 2.5) ~ .^4", "Eth Sex Age Lrn"),
    ("MASS::addterm", "log(Days + 2.5) ~ 1", ""),
    ("MASS::boxcox", "Volume ~ log(Height) + log(Girth)", ""),
    ("MASS::cement", "y ~ x1 + x2 + x3 + x4", ""),
    ("MASS::immer", "(Y1 + Y2)/2 ~ Var + Loc", ""),
    ("MASS::lqs", "stack.loss ~ .", "Air.Flow Water.Temp Acid.Conc."),
    ("MASS::whiteside", "Gas ~ Temp", ""),
    ("MASS::whiteside", "Gas ~ Insul/Temp - 1", ""),
    ("MASS::whiteside", "Gas ~ Insul/(Temp + I(Temp^2)) - 1", ""),
    ("MASS::whiteside", "Gas ~ Insul + Temp", ""),
    ("MASS::whiteside", "Gas ~ Insul * Temp", ""),
]
#: Spellings that those pages happen not to use.
IDIOMS = [
    "y ~ x + I(x > 2) + I((x - 2) * (x > 2))",
    "y ~ x * (z > 2)",
    "y ~ x:I(z > 2)",
    "y ~ 0 + I(x > 2) + z",
    "y ~ group:I(z > 2)",
    "y ~ I(x > 2 & z < 3) + I(!(x > 3) | group == 'a')",
    "I(y > 2) ~ I(group %in% c('a', 'c')) + I(group != 'b'):x",
    "y ~ ifelse(x > 2, log(x - 2), z) + pmax(x - 3, 0) + pmin(z, 2)",
    "y ~ factor(round(x)) + as.factor(z > 2)",
    "y ~ relevel(factor(group), ref = 'b') * x",
    "y ~ factor(group, levels = c('c', 'a', 'b')) - 1",
    "y ~ cut(x, c(0, 2, 3, Inf)) + cut(z, 3)",
    "y ~ cut(round(x), breaks = c(1, 2, 3), include.lowest = TRUE)",
    "y ~ cut(round(x), c(1, 2, 4), right = FALSE) * z",
    "y ~ poly(x, 3, raw = TRUE) + offset(2 * z)",
    "log(y) ~ group + offset(log(x)) + offset(z) - 1",
    "y ~ scale(x) + scale(z, scale = FALSE):group",
    "y ~ I((x - mean(x))^2) + I(z / sd(z)) + I(z > median(z)) + I(log(x / min(x))) - 1",
    "y ~ asinh(x) + acosh(z + 1) + atanh(x / 5) + qlogis(z / 5)",
    "y ~ log(x, 2) + log(z, base = 3) + sign(x - 2) + ceiling(z)",
    "y ~ I(x %% 1) + factor(z %/% 2)",
    "y ~ group/wool/x",
    "y ~ (group + wool)/x",
    "y ~ group + x %in% group",
    "y ~ splines::ns(x, knots = c(2, 3)) + splines::bs(z, knots = c(2.5), degree = 1)",
]
CASES = {formula: others for _, formula, others in MANUAL} | dict.fromkeys(IDIOMS, "")
LEVELS = dict.fromkeys("N P K wool Insul Eth Sex Lrn".split(), 2) | dict.fromkeys(  # noqa: SIM905
    "block Species agegp tobgp alcgp group tension feed spray Run Expt Age Var Loc".split(),  # noqa: SIM905
    3,
)


def data_for(formula):
    """A column for each name that is neither a function's nor a keyword's."""
    bare = re.sub(r"'.*?'|%in%|\w+::", " ", formula)
    names = re.findall(r"(?<![\w.])[A-Za-z][\w.]*+(?!\(| = )", f"{bare} {CASES[formula]}")
    columns = {}
    for name in (name for name in names if name not in ("TRUE", "FALSE", "Inf")):
        draws = np.random.RandomState(zlib.crc32(name.encode())).rand(ROWS)
        labels = name in LEVELS and np.array(list("abc"))[(draws * LEVELS[name]).astype(int)]
        columns[name] = labels if name in LEVELS else (1 + 3 * draws).round(3)
    return pd.DataFrame(columns)


def fitted_by_r(formula):
    with tempfile.TemporaryDirectory() as folder:
        data_for(formula).to_csv(path := f"{folder}/data.csv", index=False)
        model = f"lm({formula}, read.csv('{path}'), na.action = na.exclude)"
        script = f"library(splines); cat(sprintf('%.11g', fitted({model})))"
        words = subprocess.run(["Rscript", "-e", script], capture_output=True, check=True, text=True).stdout
    return [None if word == "NA" else float(word) for word in words.split()]


if __name__ == "__main__":
    lines = (f"{json.dumps(x)}: {json.dumps(fitted_by_r(x), separators=(',', ':'))}" for x in CASES)
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
