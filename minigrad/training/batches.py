"""The rows of each step. Their order depends only on the seed and the epoch index, so a run can
resume at any step."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..conversion import BYTES_PER_PASS
from ..sampling import shuffle_rows
from .dataset import Dataset

_MAX_SHUFFLED_ROWS = 1 << 16  # short epochs are shuffled several at a time


class StepChunk(NamedTuple):
    """Consecutive steps. Step i uses `rows[i, : sizes[i]]` of the data."""

    data: Dataset
    rows: np.ndarray
    sizes: np.ndarray
    epoch_ends: np.ndarray  # the step counts within the chunk at which an epoch ends
    is_full_batch: bool = False  # every step of the run uses the same rows


class Batches:
    """Mini-batches of arrays. The last of an epoch may be short."""

    def __init__(self, data: Dataset, size: int | None, seed: int | None) -> None:
        """`size=None` is all rows. With `seed=None`, the rows are not shuffled."""
        self.data, self.size = data, min(size or len(data), len(data))
        self.per_epoch: int = -(-len(data) // self.size)
        self.seed = seed if self.per_epoch > 1 else None
        self._first_step = self._stop_step = 0  # the range of steps in `_rows`
        self._max_chunk_steps = _MAX_SHUFFLED_ROWS
        if not data.is_native:  # a chunk's rows will be copied
            self._max_chunk_steps = max(1, BYTES_PER_PASS // (data.row_bytes * self.size))

    def get_chunk(self, epoch: int, position: int, limit: int) -> StepChunk:
        """Return at most `limit` steps, starting at step `position` of `epoch`."""
        step = epoch * self.per_epoch + position
        if not self._first_step <= step < self._stop_step:
            previous_count = (self._stop_step - self._first_step) // self.per_epoch
            self._generate_rows(epoch, max(-(-limit // self.per_epoch), 2 * previous_count))
        start = step - self._first_step
        steps = slice(start, start + min(limit, self._max_chunk_steps))
        sizes = self._sizes[steps]
        ends = np.arange(self.per_epoch - position, len(sizes) + 1, self.per_epoch)
        return StepChunk(self.data, self._rows[steps], sizes, ends, self.per_epoch == 1)

    def _generate_rows(self, epoch: int, epoch_count: int) -> None:
        count = len(self.data)
        epochs = max(1, min(epoch_count, _MAX_SHUFFLED_ROWS // count))
        rows = np.zeros((epochs, self.per_epoch * self.size), np.int64)
        rows[:, :count] = self.data.get_row_indices()
        if self.seed is not None:
            shuffle_rows(rows, count, self.seed, epoch)
        self._rows = rows.reshape(-1, self.size)
        self._sizes = np.full(len(self._rows), self.size)
        self._sizes[self.per_epoch - 1 :: self.per_epoch] -= rows.shape[1] - count
        self._first_step = epoch * self.per_epoch
        self._stop_step = self._first_step + len(self._rows)


class Stream:
    """Batches from an iterable, or from a function that returns one for each epoch."""

    per_epoch = None

    def __init__(self, source: Any, read: Callable[..., Dataset]) -> None:
        self.source, self.read = source, read
        self._prefetched: Dataset | None = None
        self._batches: Iterator[Dataset] = iter(())

    def __iter__(self) -> Iterator[Dataset]:
        index = -1
        for index, batch in enumerate(self.source() if callable(self.source) else self.source):
            try:
                is_sequence = isinstance(batch, tuple | list) and len(batch) <= 3
                yield self.read(*batch) if is_sequence else self.read(batch)
            except (ValueError, TypeError) as error:
                error.add_note(f"This is in batch {index}.")
                raise
        if index < 0:
            raise ValueError(
                "there are no batches. A generator is exhausted after one pass: pass the function "
                "that makes it."
            )

    def get_chunk(self, epoch: int, position: int, limit: int) -> StepChunk:
        if self._prefetched is None:
            self._batches = itertools.islice(self, position, None)
            self._prefetched = next(self._batches)
        # The next batch is prefetched to detect the end of the epoch. The source may reuse its
        # buffers, so the current batch is copied first.
        data = self._prefetched.copy_rows(rows := self._prefetched.get_row_indices())
        self._prefetched = next(self._batches, None)
        ends = np.ones(int(self._prefetched is None), np.int64)
        return StepChunk(data, rows[None], np.array([len(rows)]), ends)
