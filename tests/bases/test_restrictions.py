"""A design passes on its bases' penalties and constraints, and says which columns are indicators."""

from dataclasses import replace

import numpy as np
import pytest

import phifit
from phifit.bases.spline import Spline

DATA = {"x": np.arange(60.0), "g": list("abc") * 20, "y": np.sin(np.arange(60.0))}


class Increasing(Spline):
    def penalty(self):
        return np.diff(np.eye(self.width), axis=0)

    def constraints(self):
        return [(-row, 0.0, False) for row in self.penalty()]


@pytest.mark.parametrize("term", ["bs(x, 4):g", "g:bs(x, 4)"])
def test_each_level_gets_the_penalty_and_constraints_of_the_basis(term):
    design = phifit.fit(f"y ~ g + {term}", DATA).model.basis.design
    assert design.blocks == design.constraints == ()
    families = (f if f.basis.levels else f._replace(basis=Increasing(f.basis.knots)) for f in design.families)
    design = replace(design, families=tuple(families))
    found = [[set(design.names[j].split(":")) for j in block.columns] for block in design.blocks]
    assert found == [[{f"g[{level}]", f"bs(x, 4)[{k}]"} for k in range(1, 5)] for level in "abc"]
    first, second = design.blocks[-1].columns[-2:]
    assert len(design.constraints) == 9
    assert {j: m for j, m in design.constraints[-1].multipliers.items() if m} == {first: 1, second: -1}


def test_indicators_are_the_columns_of_categories_alone():
    design = phifit.fit("y ~ x*g + bs(x, 4)", DATA).model.basis.design
    assert [[design.names[j] for j in span] for span in design.indicators] == [["g[T.b]", "g[T.c]"]]
