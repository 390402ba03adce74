"""Builds a `Trace` during a run, within a memory limit."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from .result import Trace

MAX_TRACE_BYTES = 16 * 2**20  # for the vectors of one trace


class TraceBuilder:
    """Stores scalars for every iteration, and vectors for every `stride`-th and the last.

    `stride` doubles whenever the vectors exceed `MAX_TRACE_BYTES`. Vectors are stored by reference,
    so the caller must not modify them.
    """

    def __init__(self, column_names: tuple[str, ...], shape: tuple[int, ...]) -> None:
        self.column_names, self.shape = column_names, shape
        self.rows: list[tuple[float, ...]] = []
        self.x: dict[int, np.ndarray] = {}  # by iteration
        # The step info, by name and then by iteration.
        self.scalars: defaultdict[str, dict[int, object]] = defaultdict(dict)
        self.vectors: defaultdict[str, dict[int, np.ndarray]] = defaultdict(dict)
        self.last_x = np.empty(0)
        self.stride, self.byte_count, self.step_count = 1, 0, 0

    def add_point(self, x: np.ndarray, row: tuple[float, ...]) -> None:
        """Add the iterate `x`, with a scalar in `row` for each of `column_names`."""
        if len(self.rows) % self.stride == 0:
            self.x[len(self.rows)] = x
            self.byte_count += x.nbytes
        self.rows.append(row)
        self.last_x = x
        if self.byte_count > MAX_TRACE_BYTES:
            self._downsample_vectors()

    def add_step(self, step_info: Mapping[str, object]) -> None:
        """Add the optimizer's `report` on the step from the latest iterate."""
        step = self.step_count
        for name, value in step_info.items():
            if type(value) is not np.ndarray:
                self.scalars[name][step] = value
            elif step % self.stride == 0:
                self.vectors[name][step] = value
                self.byte_count += value.nbytes
        self.step_count = step + 1

    def add_iterations(
        self, step_info: Mapping[str, np.ndarray], x: np.ndarray, columns: Iterable[np.ndarray]
    ) -> None:
        """`add_step` and `add_point` for each row of the arguments. `add_point` must follow."""
        for name, column in step_info.items():
            if column.ndim == 1:
                self.scalars[name].update(enumerate(column.tolist(), self.step_count))
            else:
                self._add_vectors(self.vectors[name], self.step_count, column)
        self._add_vectors(self.x, len(self.rows), x)
        self.rows += zip(*[column.tolist() for column in columns])
        self.step_count += len(x)

    def _add_vectors(self, stored: dict[int, np.ndarray], start: int, vectors: np.ndarray) -> None:
        offset = -start % self.stride
        vectors = vectors[offset :: self.stride].copy()
        stored.update(zip(itertools.count(start + offset, self.stride), vectors))
        self.byte_count += vectors.nbytes

    def _downsample_vectors(self) -> None:
        while self.byte_count > MAX_TRACE_BYTES and len(self.x) > 1:
            self.stride, self.byte_count = 2 * self.stride, 0
            for stored in self.x, *self.vectors.values():
                for k in list(stored):
                    vector = stored.pop(k)
                    if k % self.stride == 0:  # a view would keep its entire base array alive
                        stored[k] = vector if vector.base is None else vector.copy()
                        self.byte_count += vector.nbytes

    def build_trace(self) -> Trace:
        x = self.x | {len(self.rows) - 1: self.last_x}
        points = np.array(list(x.values())).reshape(len(x), *self.shape)
        trace = Trace(x=points, kept=np.array(list(x)))
        trace.update(zip(self.column_names, map(np.array, zip(*self.rows))))
        for columns, stride in (self.scalars, 1), (self.vectors, self.stride):
            for name, values in columns.items():
                if values:
                    trace.setdefault(name, self._build_column(values, stride))
        return trace

    def _build_column(self, values: Mapping[int, object], stride: int) -> np.ndarray:
        """Return the value of every `stride`-th step, with NaN or False for a missing one."""
        sample, steps = next(iter(values.values())), range(0, self.step_count, stride)
        missing: object = False if isinstance(sample, bool) else np.nan
        if type(sample) is np.ndarray:
            missing = np.full(sample.shape, np.nan)
        column = np.array(list(map(values.get, steps, itertools.repeat(missing))))
        is_like_x = column.shape[1:] == self.last_x.shape
        return column.reshape(len(column), *self.shape) if is_like_x else column
