"""A result for each row of a lazy frame pairs with the rows that the caller collects, or is refused."""

import numpy as np
import polars as pl
import pytest

import phifit
from phifit.data.files import table
from phifit.errors import DataError

RNG = np.random.default_rng(0)
SIZE = 200
X = RNG.normal(size=SIZE)
FRAME = pl.DataFrame(
    {"id": RNG.permutation(SIZE), "k": np.arange(SIZE) % 4, "x": X, "y": 2 * X + RNG.normal(size=SIZE)}
)
LAZY, LOOKUP = FRAME.lazy(), pl.LazyFrame({"k": [3, 1, 0, 2], "z": [1.0, 2, 3, 4]})
GROUPED = LAZY.group_by("id").agg(pl.all().first())
FIT = phifit.fit("y ~ x", FRAME)

OPEN = {
    "group_by": GROUPED,
    "steps after group_by": GROUPED.filter(pl.col("x") > -1).with_columns(z=pl.col("x") * 2).with_row_index(),
    "map_groups": LAZY.group_by("k").map_groups(lambda group: group, FRAME.schema),
    "map_batches after group_by": GROUPED.map_batches(lambda rows: rows),
    "unique": LAZY.unique(),
    "ordered unique after group_by": GROUPED.unique(maintain_order=True),
    "join": LAZY.join(LOOKUP, on="k"),
    "left join": LAZY.join(LOOKUP, on="k", how="left"),
    "ordered join after group_by": GROUPED.join(LOOKUP, on="k", maintain_order="left"),
    "concat with group_by": pl.concat([LAZY, GROUPED]),
    "unpivot": LAZY.unpivot(["x", "id"], index="y").rename({"value": "x"}),
    "ties": GROUPED.sort("k"),
    "stable ties after group_by": GROUPED.sort("k", maintain_order=True),
    "ties in a renamed key": GROUPED.sort("k").select("x", "y", id="k"),
    "ties in a dropped key": GROUPED.sort("k").drop("k"),
    "ties in a replaced key": GROUPED.sort("k").with_columns(k=pl.col("id")),
    "unique values": LAZY.select(pl.col("x").unique() + 1, "y"),
    "shuffle": LAZY.select(pl.col("x", "y").shuffle()),
}
DEFINITE = {
    "plain": LAZY,
    "steps": LAZY.filter(pl.col("x") > -1).with_columns(z=pl.col("x").mean().over("k")).head(90),
    "functions": LAZY.map_batches(lambda rows: rows).with_columns(pl.col("x").map_elements(abs, pl.Float64)),
    "concat": pl.concat([LAZY, LAZY]),
    "ordered group_by": LAZY.group_by("id", maintain_order=True).agg(pl.all().first()),
    "ordered unique": LAZY.unique(maintain_order=True),
    "ordered join": LAZY.join(LOOKUP.unique(), on="k", how="left", maintain_order="left"),
    "asof join": LAZY.sort("id").join_asof(LOOKUP.sort("k").select("z", id="k"), on="id"),
    "sorted": GROUPED.sort("id"),
    "sorted by two keys": LAZY.join(LOOKUP, on="k").sort("k", "id"),
    "sorted by a dropped key": GROUPED.sort("id").select("x", "y"),
    "sorted by an expression": GROUPED.sort(-pl.col("id")).head(50),
    "sorted by an expression, then extended": GROUPED.sort(-pl.col("id")).with_columns(z=pl.col("k") * 2),
    "stable ties": LAZY.sort("k", maintain_order=True),
    "seeded shuffle": LAZY.select(pl.col("x", "y").shuffle(0)),
    "count of unique values": LAZY.select("y", pl.col("x") + pl.col("k").unique().len()),
}


@pytest.fixture(params=["gathered", "streamed"])
def either_size(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(table, "RESIDENT_BYTES", 0)


def refused(call, *arguments, **options):
    with pytest.raises(DataError, match=r"Call collect\(\)") as caught:
        call(*arguments, **options)
    assert caught.value.code == "unstable_order"


@pytest.mark.parametrize("name", OPEN)
def test_an_open_order_is_fitted_but_gives_no_result_per_row(name, either_size):
    query = OPEN[name]
    fit = phifit.fit("y ~ x", query)
    assert "x" in str(fit)
    if name not in ("unique values", "shuffle"):
        np.testing.assert_allclose(fit.coef, phifit.fit("y ~ x", query.collect()).coef)
    refused(fit.rows)
    refused(fit.outliers)
    refused(FIT.predict, query)
    refused(FIT.interval, query)


@pytest.mark.parametrize("name", DEFINITE)
def test_a_definite_order_is_that_of_the_collected_frame(name, either_size):
    query = DEFINITE[name]
    rows = query.collect()
    np.testing.assert_allclose(FIT.predict(query), FIT.coef[0] + FIT.coef[1] * rows["x"].to_numpy())
    np.testing.assert_allclose(phifit.fit("y ~ x", query).rows()["observed"], rows["y"])


def test_separate_arrays_need_a_definite_order():
    refused(phifit.fit, GROUPED.select("x"), FRAME["y"])
    refused(phifit.fit, "y ~ x", GROUPED, weights=np.arange(1.0, SIZE + 1))
    np.testing.assert_allclose(phifit.fit(LAZY.select("x"), FRAME["y"]).coef, FIT.coef)


def test_every_kind_of_result_refuses(either_size):
    groups, both = phifit.fit_groups("y ~ x", GROUPED, by="k"), phifit.compare("y ~ x", GROUPED)
    kernel = phifit.fit_kernel("y ~ x", GROUPED)
    for result in groups, both, kernel, phifit.fit_quantiles("y ~ x", GROUPED, [0.25, 0.75]):
        refused(result.predict, GROUPED)
    for call in next(iter(groups.values())).rows, both.outliers, kernel.rows:
        refused(call)
