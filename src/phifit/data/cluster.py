"""Dask DataFrames and arrays as sources. Rows stay on the workers; only a sweep's results travel.

Each partition is opened on its worker as data in memory would be, so the rules are the same.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import attrgetter
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback
from dask.utils import key_split

from phifit import progress
from phifit.data.names import find_column
from phifit.data.source import GLIMPSE_ROWS, Chunk, ColumnType, Source, T, Table, add
from phifit.errors import DataError

#: Results that one task merges.
FAN_IN = 16
#: The tasks that mark a shuffle. It is too slow to repeat for each sweep, and on disk keeps no row order.
_DISK_SHUFFLE, _CLUSTER_SHUFFLE = "barrier", "shuffle-barrier"

#: Opens a partition, given as (the frame's part or None, the other columns' parts by name).
Opener = Callable[[Any, Mapping[str, Any]], Source]


class DaskTable(Table):
    """A Dask DataFrame. `open_frame` opens one of its pandas partitions."""

    def __init__(self, frame: Any, open_frame: Callable[[Any], Table]) -> None:
        self._frame, self._open_frame = frame, open_frame
        self.names = tuple(map(str, frame.columns))

    def select(
        self,
        names: Sequence[str],
        *,
        labels: Sequence[str] = (),
        extra: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> Source:
        import pandas as pd

        used = sorted({find_column(name, self.names) for name in names}) or [0]
        parts = self._frame[[self._frame.columns[j] for j in used]].to_delayed()
        if extra:
            _check_order("The frame", parts[0])
        if _steps(parts[0]) & {_DISK_SHUFFLE, _CLUSTER_SHUFFLE}:
            parts = list(dask.persist(*parts, optimize_graph=False))
        share = -(-GLIMPSE_ROWS // len(parts))
        sizes, samples = zip(*_compute([dask.delayed(_survey)(part, share) for part in parts]), strict=True)
        starts = np.cumsum([0, *sizes])
        positions = np.concatenate([starts[k] + _spread(size, share) for k, size in enumerate(sizes)])
        sample = pd.concat([sample for sample in samples if len(sample)] or samples[:1], ignore_index=True)
        arrays = {name: _partitioned(name, values, sizes) for name, values in (extra or {}).items()}
        opener = partial(_open_frame, self._open_frame, tuple(names), threads or 1)
        seen = opener(tuple(labels), sample, _rows_at(arrays, positions))
        texts = [name for name, kind in seen.types.items() if kind.kind == "label"]
        source = DaskSource(partial(opener, (*labels, *texts)), parts, arrays, sizes, seen, positions)
        source.pandas, source.sweeps = True, 1
        return source


class DaskFiles(Table):
    """Files that the workers can all reach, each file a partition. `open_file` opens a path."""

    def __init__(self, paths: Sequence[str], open_file: Callable[[str], Table]) -> None:
        self._paths, self._open_file, self._first = paths, open_file, open_file(paths[0])
        self.names = self._first.names

    def select(
        self,
        names: Sequence[str],
        *,
        labels: Sequence[str] = (),
        extra: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> Source:
        assert not extra, "the command line has no arrays to add"
        seen = self._first.select(names, labels=labels)
        texts = (*labels, *(name for name, kind in seen.types.items() if kind.kind == "label"))
        opener = partial(_open_frame, self._open_file, tuple(names), threads or 1, texts)
        survey = dask.delayed(partial(_survey_file, opener))
        sizes, notes = zip(*_compute([survey(path) for path in self._paths]), strict=True)
        source = DaskSource(opener, self._paths, {}, sizes, seen, None, tuple(dict.fromkeys(sum(notes, ()))))
        source.sweeps = 1
        return source


def dask_arrays(
    arrays: Mapping[str, Any], open_arrays: Callable[[Mapping[str, Any]], Source]
) -> tuple[Source, Mapping[str, Any]]:
    """Arrays of which some are Dask's, cut as the first of those is, and a few rows of each.

    `open_arrays` opens a part of each.
    """
    arrays = {
        name: _sized(name, values) if dask.is_dask_collection(values) else values
        for name, values in arrays.items()
    }
    sizes = next(values for values in arrays.values() if isinstance(values, da.Array)).chunks[0]
    arrays = {name: _partitioned(name, values, sizes) for name, values in arrays.items()}
    positions = _spread(sum(sizes), GLIMPSE_ROWS)
    few, opener = _rows_at(arrays, positions), partial(_open_arrays, open_arrays)
    return DaskSource(opener, [None] * len(sizes), arrays, sizes, open_arrays(few), positions), few


class DaskSource(Source):
    """`seen` holds the rows at `positions`, or else the first ones. It gives the types and the glimpse."""

    size: int

    def __init__(
        self,
        opener: Opener,
        frames: Sequence[Any],
        arrays: Mapping[str, Any],
        sizes: Sequence[int],
        seen: Source,
        positions: np.ndarray | None,
        notes: tuple[str, ...] = (),
    ) -> None:
        self._opener, self._seen, self._positions, self._notes = opener, seen, positions, notes
        self.types, self.size = seen.types, int(sum(sizes))
        pieces = {name: array.to_delayed().ravel() for name, array in arrays.items()}
        self._parts = [
            (frames[k], {name: piece[k] for name, piece in pieces.items()}, int(start))
            for k, (start, stop) in enumerate(pairwise(np.cumsum([0, *sizes])))
            if stop > start
        ]

    def sweep(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T] = add, width: int = 0) -> T:
        self.sweeps += 1
        if not self._parts:
            return self._seen.sweep(function, merge, width)
        visit = dask.delayed(partial(_sweep_part, self._opener, dict(self.types), function, merge, width))
        level = [visit(*part) for part in self._parts]
        while len(level) > FAN_IN:
            combine = dask.delayed(partial(_merge_all, merge))
            level = [combine(*level[k : k + FAN_IN]) for k in range(0, len(level), FAN_IN)]
        return reduce(merge, _compute(level))

    def glimpse(self) -> Chunk:
        chunk = self._seen.glimpse()
        return chunk if self._positions is None else chunk._replace(rows=self._positions[chunk.positions()])

    def notes(self) -> tuple[str, ...]:
        return self._notes


def _compute(tasks: list[Any]) -> Sequence[Any]:
    """The tasks' results, from the current client if there is one, with progress reported."""
    progress.report(0, len(tasks))
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    if not hasattr(client, "gather"):
        return _compute_here(tasks)
    from distributed import as_completed

    assert client is not None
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
    results: Sequence[Any] = dask.compute(*tasks, optimize_graph=False, callbacks=callbacks)
    return results


def _spread(size: int, count: int) -> np.ndarray:
    count = min(size, count)
    return (2 * np.arange(count) + 1) * size // max(2 * count, 1)


def _survey(frame: Any, share: int) -> tuple[int, Any]:
    return len(frame), frame.iloc[_spread(len(frame), share)].copy()


def _survey_file(opener: Opener, path: str) -> tuple[int, tuple[str, ...]]:
    source = opener(path, {})
    return source.sweep(attrgetter("size")) if source.size is None else source.size, source.notes()


def _steps(collection: Any) -> set[str]:
    """The kinds of task that computing it would run."""
    return set(map(key_split, collection.__dask_graph__()))


def _check_order(name: str, collection: Any) -> None:
    if _DISK_SHUFFLE in _steps(collection):
        raise DataError(
            f"{name} comes from a shuffle, merge or sort, whose rows arrive in another order each time, so "
            "they cannot be matched with separate arrays. Call persist() on the frame before taking its "
            "columns, or give the frame with a formula and the names of its columns."
        )


def _sized(name: str, values: Any) -> Any:
    """A Dask collection as an array whose chunks have known sizes. The caller's object is left as it is."""
    array = values.copy() if isinstance(values, da.Array) else values.to_dask_array()
    _check_order(name, array)
    return array.compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _partitioned(name: str, values: Any, sizes: Sequence[int]) -> Any:
    array = _sized(name, values) if dask.is_dask_collection(values) else np.asarray(values)
    if array.ndim == 0 or len(array) != sum(sizes):
        length = len(array) if array.ndim else 1
        raise DataError(f"{name} has {length:,} values for {sum(sizes):,} rows. Give one value per row.")
    chunks = (tuple(sizes), *((side,) for side in array.shape[1:]))
    return array.rechunk(chunks) if isinstance(array, da.Array) else da.from_array(array, chunks, name=False)


def _rows_at(arrays: Mapping[str, Any], positions: np.ndarray) -> dict[str, Any]:
    """The rows at these ascending positions, picked on the workers."""
    tasks, counts = [], []
    for array in arrays.values():
        starts, pieces = np.cumsum([0, *array.chunks[0]]), array.to_delayed().ravel()
        local = np.split(positions, np.searchsorted(positions, starts[1:-1]))
        wanted = [k for k, index in enumerate(local) if index.size] or [0]
        tasks += [pieces[k][local[k] - starts[k]] for k in wanted]
        counts.append(len(wanted))
    parts = iter(_compute(tasks) if tasks else ())
    return {
        name: np.concatenate([next(parts) for _ in range(count)])
        for name, count in zip(arrays, counts, strict=True)
    }


def _open_frame(
    open_frame: Callable[[Any], Table],
    names: tuple[str, ...],
    threads: int,
    labels: tuple[str, ...],
    frame: Any,
    extra: Mapping[str, Any],
) -> Source:
    return open_frame(frame).select(names, labels=labels, extra=extra, threads=threads)


def _open_arrays(
    open_arrays: Callable[[Mapping[str, Any]], Source], frame: None, arrays: Mapping[str, Any]
) -> Source:
    return open_arrays(arrays)


def _sweep_part(
    opener: Opener,
    types: Mapping[str, ColumnType],
    function: Callable[[Chunk], T],
    merge: Callable[[T, T], T],
    width: int,
    frame: Any,
    arrays: Mapping[str, Any],
    start: int,
) -> T:
    source = opener(frame, arrays)
    for name, kind in source.types.items():
        if (kind.kind == "label") != (types[name].kind == "label"):
            raise DataError(
                f'"{name}" holds {kind.kind}s in the partition that starts at row {start:,}, but '
                f"{types[name].kind}s elsewhere. Give the column one type."
            )
    return source.sweep(partial(_moved, function, start), merge, width)


def _moved(function: Callable[[Chunk], T], start: int, chunk: Chunk) -> T:
    return function(chunk._replace(rows=chunk.rows + start))


def _merge_all(merge: Callable[[T, T], T], *results: T) -> T:
    return reduce(merge, results)
