"""Dask arrays and files on workers as sources. Rows stay on the workers; only a sweep's results travel.

Each partition is opened on its worker as data in memory would be, so the rules are the same.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import partial, reduce
from itertools import accumulate
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback
from dask.utils import key_split

from phifit import progress
from phifit.arrays import Ints
from phifit.data.alignment import misaligned
from phifit.data.expected import values_in
from phifit.data.files.agreement import agree, disagreement
from phifit.data.files.origin import Origin
from phifit.data.memory import spread
from phifit.data.source import PREVIEW_ROWS, Chunk, ColumnType, Source, T, Table, add
from phifit.errors import DataError
from phifit.notes import Note

#: Results that one task merges.
FAN_IN = 16
#: The tasks that mark a shuffle. On disk, it keeps no row order.
_DISK_SHUFFLE, _CLUSTER_SHUFFLE = "barrier", "shuffle-barrier"


class DaskFiles(Table):
    """The files of `table`, which the workers can all reach, each a partition. `open_files` makes a table."""

    def __init__(
        self, table: Table, origins: Sequence[Origin], open_files: Callable[[Sequence[Origin]], Table]
    ) -> None:
        self._table, self._open_files = table, open_files
        self._files = [partial(Origin, os.path.abspath(each.name), None, each.folders) for each in origins]

    @property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._table.names

    def having(self, names: Sequence[str]) -> Self:
        files = copy(self)
        files._table = self._table.having(names)
        return files

    def select(
        self,
        names: Sequence[str],
        *,
        labels: Sequence[str] = (),
        extra: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> Source:
        assert not extra, "the command line has no arrays to add"
        seen = self._table.select(names, labels=labels)
        texts = (*labels, *(name for name, kind in seen.types.items() if kind.kind == "label"))
        opener = partial(_open_file, self._open_files, dict(seen.types), threads or 1, texts)
        survey = dask.delayed(partial(_survey_file, opener))
        sizes, notes = zip(*compute([survey(file) for file in self._files]), strict=True)
        source = DaskSource(opener, zip(self._files), sizes, seen, None, tuple(dict.fromkeys(sum(notes, ()))))
        source.sweeps = 1
        return source


def dask_arrays(
    arrays: Mapping[str, Any], open_arrays: Callable[[Mapping[str, Any]], Source]
) -> tuple[Source, Mapping[str, Any]]:
    """Arrays of which some are Dask's, cut as the first of those is, and a few rows of each.

    `open_arrays` opens a part of each.
    """
    check_pairing(arrays)
    arrays = {
        name: _sized(values) if dask.is_dask_collection(values) else values for name, values in arrays.items()
    }
    sizes = next(values for values in arrays.values() if isinstance(values, da.Array)).chunks[0]
    positions = spread(sum(sizes), PREVIEW_ROWS)
    parts, few = cut_arrays(arrays, sizes, positions)
    return DaskSource(open_arrays, zip(parts), sizes, open_arrays(few), positions), few


class DaskSource(Source):
    """`opener` takes the items of each of `parts`, and opens that partition.

    `seen` holds the rows at `positions`, or else the first ones. It gives the types and the preview.
    """

    def __init__(
        self,
        opener: Callable[..., Source],
        parts: Iterable[tuple[object, ...]],
        sizes: Sequence[int],
        seen: Source,
        positions: Ints | None,
        notes: tuple[Note, ...] = (),
    ) -> None:
        self._opener, self._seen, self._positions, self._notes = opener, seen, positions, notes
        self.types, self.size = seen.types, int(sum(sizes))
        placed = zip(accumulate(map(int, sizes), initial=0), sizes, parts, strict=False)
        self._parts = [(start, *part) for start, size, part in placed if size]

    def sweep(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T] = add, width: int = 0) -> T:
        self.sweeps += 1
        if not self._parts:
            return self._seen.sweep(function, merge, width)
        visit = dask.delayed(partial(_sweep_part, self._opener, dict(self.types), function, merge, width))
        level, combine = [visit(*part) for part in self._parts], dask.delayed(partial(reduce, merge))
        while len(level) > FAN_IN:
            level = [combine(level[k : k + FAN_IN]) for k in range(0, len(level), FAN_IN)]
        return reduce(merge, compute(level))

    def preview(self) -> Chunk:
        chunk = self._seen.preview()
        return chunk if self._positions is None else chunk._replace(rows=self._positions[chunk.positions()])

    def notes(self) -> tuple[Note, ...]:
        return self._notes


def compute(tasks: list[Any]) -> Sequence[Any]:
    """The tasks' results, from the current client if there is one, with progress reported."""
    progress.report(0, len(tasks))
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    if not hasattr(client, "gather"):
        return _compute_here(tasks)
    from distributed import as_completed

    futures = client.compute(tasks, optimize_graph=False)
    try:
        for done, future in enumerate(as_completed(futures), 1):
            if future.status == "error":
                future.result()
            progress.report(done, len(futures))
        return client.gather(futures)
    finally:
        for future in futures:
            future.release()


def _compute_here(tasks: list[Any]) -> Sequence[Any]:
    waiting = {task.key for task in tasks}

    def finished(key: Any, *_: Any) -> None:
        if key in waiting:
            waiting.remove(key)
            progress.report(len(tasks) - len(waiting), len(tasks))

    callbacks = [*Callback.active, (None, None, None, finished, None)]
    return dask.compute(*tasks, optimize_graph=False, callbacks=callbacks)


def _survey_file(opener: Callable[..., Source], file: Callable[[], Origin]) -> tuple[int, tuple[Note, ...]]:
    source = opener(file)
    return source.input_size(), source.notes()


def _steps(collection: Any) -> set[str]:
    """The kinds of task that computing it would run."""
    return set(map(key_split, collection.__dask_graph__()))


def is_shuffled(collection: Any) -> bool:
    """Whether computing it runs a shuffle, which is too slow to repeat for each sweep."""
    return bool(_steps(collection) & {_DISK_SHUFFLE, _CLUSTER_SHUFFLE})


def check_order(name: str, collection: Any) -> None:
    """Refuse a collection whose rows cannot be matched with anything by their position."""
    if _DISK_SHUFFLE in _steps(collection):
        raise DataError(
            "unstable_order",
            f"{name} comes from a shuffle, merge or sort, whose rows arrive in another order each time, so "
            "they cannot be matched with separate arrays or with a result for each row. Call persist() on "
            "the frame first, and use what that returns throughout.",
        )


def check_pairing(columns: Mapping[str, Any]) -> None:
    """Refuse columns whose rows, paired by position, may not belong together."""
    for name, values in columns.items():
        if dask.is_dask_collection(values):
            check_order(name, values if isinstance(values, da.Array) else values.to_delayed()[0])
    indexed = {name: values for name, values in columns.items() if hasattr(values, "loc")}
    seen: dict[tuple[int, int], tuple[str, int]] = {}
    for name, values in indexed.items() if len(indexed) > 1 else ():
        parts = values.to_delayed() if dask.is_dask_collection(values) else None
        size = labels = sequence = 0
        for count, plain, ordered in (
            compute(list(map(dask.delayed(_hashes), parts))) if parts else [_hashes(values)]
        ):
            size, labels, sequence = size + count, labels + plain, sequence + ordered + size * plain
        earlier, usual = seen.setdefault((size, labels % 2**64), (name, sequence % 2**64))
        if usual != sequence % 2**64:
            raise misaligned(earlier, name)


def _hashes(part: Any) -> tuple[int, int, int]:
    """The rows, and sums of the hashes of their labels: one that ignores the order, and one that does not."""
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(part.index).to_numpy()
    return len(part), int(hashes.sum()), int(hashes @ np.arange(len(part), dtype=np.uint64))


def _sized(values: Any) -> Any:
    """A Dask collection as an array whose chunks have known sizes. The caller's object is left as it is."""
    if not isinstance(values, da.Array):
        dtypes = [values.dtype] if values.ndim == 1 else values.dtypes
        zoned = any(getattr(each, "tz", None) for each in dtypes)  # NumPy's dates have no zone
        values = (values.astype(object) if zoned else values).to_dask_array()
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values


def cut_arrays(
    arrays: Mapping[str, Any], sizes: Sequence[int], positions: Ints
) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
    """The arrays in parts of these sizes, and their rows at `positions`."""
    pieces, few = {}, {}
    for name, values in arrays.items():
        array = _sized(values) if dask.is_dask_collection(values) else _array(values)
        if array.ndim == 0 or len(array) != sum(sizes):
            found = f"{name} has {len(array) if array.ndim else 1:,} values for {sum(sizes):,} rows"
            raise DataError("unequal_lengths", f"{found}. Give one value per row.")
        chunks = (tuple(sizes), *((side,) for side in array.shape[1:]))
        cut = da.rechunk if isinstance(array, da.Array) else partial(da.from_array, name=False)
        pieces[name] = cut(array, chunks).to_delayed().ravel()
        rows = picked(pieces[name], sizes, positions)
        few[name] = np.ma.concatenate(rows) if any(map(np.ma.is_masked, rows)) else np.concatenate(rows)
    return [{name: pieces[name][k] for name in arrays} for k in range(len(sizes))], few


def _array(values: Any) -> np.ndarray:
    """An array that keeps the values' mask or time zone."""
    if getattr(getattr(values, "dtype", None), "time_zone", None):
        return np.array(values.to_list())
    return values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)


def picked(parts: Sequence[Any], sizes: Sequence[int], positions: Ints) -> Sequence[Any]:
    """The rows at these ascending positions, picked on the workers, in one piece or more."""
    starts = np.cumsum([0, *sizes])
    local = np.split(positions, np.searchsorted(positions, starts[1:-1]))
    wanted = [k for k, index in enumerate(local) if index.size] or [0]
    return compute([parts[k][local[k] - starts[k]] for k in wanted])


def _open_file(
    open_files: Callable[[Sequence[Origin]], Table],
    types: Mapping[str, ColumnType],
    threads: int,
    labels: tuple[str, ...],
    file: Callable[[], Origin],
) -> Source:
    return open_files([file()]).expecting(types).select(list(types), labels=labels, threads=threads)


def _sweep_part(
    opener: Callable[..., Source],
    types: Mapping[str, ColumnType],
    function: Callable[[Chunk], T],
    merge: Callable[[T, T], T],
    width: int,
    start: int,
    *part: object,
) -> T:
    source = opener(*part)
    for name, kind in source.types.items():
        usual = types[name]
        if not agree(kind, usual) and source.sweep(partial(values_in, name)):
            raise disagreement(name, usual, kind, f"the partition that starts at row {start:,}")
    return source.sweep(lambda chunk: function(chunk._replace(rows=chunk.rows + start)), merge, width)
