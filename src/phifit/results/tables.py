"""Tables for the caller: pandas where pandas went in, else Polars."""

from collections.abc import Mapping
from typing import Any


def frame(columns: Mapping[str, Any], pandas: bool) -> Any:
    """A table of equal-length arrays or lists."""
    if pandas:
        import pandas as pd

        return pd.DataFrame(columns, copy=False)
    import polars as pl

    return pl.DataFrame(dict(columns))
