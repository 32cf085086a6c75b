"""The pivots of the Gauss-Jordan elimination that `solvers.qp.echelon` describes."""

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.jit import interpretable

#: A sum below this share of its parts is zero.
CANCELLED = 64 * EPS
#: Along a chain of rows the parts compound as the roundings do not, and would come to hide real entries.
_MOST_GROWTH = 1e6


@interpretable
def reduce_rows(table: Floats, parts: Floats, lengths: Ints, pivots: Ints) -> int:
    """Reduce `table`, the rows beside an identity matrix, and return the rank.

    `parts` holds the size of what was summed into each entry, and `lengths` the entries left in each row
    that is still waiting. `pivots` receives the row and the column of each pivot.
    """
    count, total = table.shape
    width = total - count
    for rank in range(count):
        # The shortest row first keeps a triangular system exact.
        row, column = -1, 0
        for i in range(count):
            if lengths[i] and (row < 0 or lengths[i] < lengths[row]):
                row = i
        if row < 0:
            return rank
        for j in range(width):
            if abs(table[row, j]) > abs(table[row, column]):
                column = j
        pivot, lengths[row], pivots[0, rank], pivots[1, rank] = table[row, column], 0, row, column
        for j in range(total):
            table[row, j] /= pivot
            parts[row, j] = min(parts[row, j] / abs(pivot), _MOST_GROWTH * max(abs(table[row, j]), 1.0))
        for i in range(count):
            factor, entries = table[i, column], 0
            if factor == 0 or i == row:
                continue
            for j in range(total):
                parts[i, j] += abs(factor) * parts[row, j]
                left = table[i, j] - factor * table[row, j]
                table[i, j] = left = 0.0 if abs(left) <= CANCELLED * parts[i, j] else left
                entries += (left != 0) & (j < width)
            lengths[i] = entries if lengths[i] else 0
    return count
