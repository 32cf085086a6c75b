"""A kernel fit's figures for each of its rows, and the note on those that are flagged."""

from typing import Any, NamedTuple

import numpy as np

from phifit.inference.diagnostics.per_row import places
from phifit.inference.kernel.outliers import Flags
from phifit.linalg.whitening import weighted_residuals
from phifit.models.kernel import KernelModel
from phifit.notes import Note, Option
from phifit.rows.block import Block

NAMED_ROWS = 3


class Measures(NamedTuple):
    model: KernelModel
    flags: Flags

    def of(self, block: Block) -> dict[str, Any]:
        fitted = self.model.fitted(block)
        residuals = block.design.response(block.chunk) - fitted
        weighted = weighted_residuals(block, residuals)
        outlier = self.flags(block.positions(), weighted if self.flags.weighted else residuals)
        found = {"fitted": fitted, "residual": residuals, "outlier": outlier}
        return found if block.weights is None else found | {"weighted": weighted}

    def table(self, flagged: bool, block: Block) -> list[dict[str, Any]]:
        table: dict[str, Any] = (
            places(block) | {"observed": block.design.response(block.chunk)} | self.of(block)
        )
        table.pop("weighted", None)
        return [{name: values[table["outlier"]] for name, values in table.items()} if flagged else table]


def outlier_notes(flagged: dict[str, Any]) -> tuple[Note, ...]:
    if not (total := len(flagged["row"])):
        return ()
    worst = np.sort(np.argsort(-np.abs(flagged["residual"]), kind="stable")[:NAMED_ROWS])
    place, rest = "line" if "line" in flagged else "row", total - worst.size
    names = ", ".join(f"{place} {at}" for at in flagged[place][worst]) + f" and {rest:,} more" * (rest > 0)
    advice = (
        f"Far from the other rows and pulling on the fit: {names}. Compare with ",
        Option("loss", "huber"),
    )
    return (Note("influential_rows", *advice, ".", rows=flagged["row"][worst].tolist(), count=total),)
