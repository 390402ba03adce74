"""Mini-batch sampling. The order of an epoch depends only on the seed and the epoch's index, so a
run can resume at any step."""

import itertools
from collections.abc import Iterator

import numpy as np

from .autodiff.random import derive_keys
from .kernels.compilation import njit_cached

SAMPLINGS = ("shuffle", "replacement")
_ROWS_PER_SHUFFLE = 4096  # short epochs are shuffled several at a time


def shuffle_rows(rows: np.ndarray, row_count: int, seed: int, first_epoch: int) -> None:
    """Permute each `rows[i, :row_count]`, in place, into the order of epoch `first_epoch + i`.

    Checkpoints depend on this order: a change would break bit-identical resuming.
    """
    with np.errstate(over="ignore"):  # without the JIT, the generator's wraparound would warn
        _apply_fisher_yates(rows, row_count, derive_keys(seed, first_epoch, len(rows)))


@njit_cached
def _apply_fisher_yates(rows: np.ndarray, row_count: int, keys: np.ndarray) -> None:
    for epoch in range(len(rows)):
        row, state = rows[epoch], keys[epoch]
        for i in range(1, row_count):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            j = ((state >> np.uint64(32)) * np.uint64(i + 1)) >> np.uint64(32)
            row[i], row[j] = row[j], row[i]


def sample_batches(
    row_count: int, batch_size: int, seed: int, sampling: str = "shuffle", first_epoch: int = 0
) -> Iterator[np.ndarray]:
    """Yield the row indices of each step, indefinitely.

    Args:
        row_count: the number of rows to sample from.
        batch_size: the number of rows in a batch.
        seed: a 64-bit unsigned integer.
        sampling: "shuffle" yields every row once per epoch, so an epoch may end with a smaller
            batch. "replacement" draws each row independently, as the convergence proofs assume.
        first_epoch: the index of the epoch to start at.
    """
    if sampling == "replacement":
        rng = np.random.default_rng([seed, first_epoch])
        while True:
            yield from rng.integers(row_count, size=(64, batch_size))
    epoch_count = max(1, _ROWS_PER_SHUFFLE // row_count)
    for epoch in itertools.count(first_epoch, epoch_count):
        orders = np.tile(np.arange(row_count), (epoch_count, 1))
        shuffle_rows(orders, row_count, seed, epoch)
        for order in orders:
            for start in range(0, row_count, batch_size):
                yield order[start : start + batch_size]


def sample_independent_batch(
    row_count: int, batch_size: int, seed: int, index: int, sampling: str = "shuffle"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted rows and the random key of sample number `index`, for a measurement.

    The rows have the distribution of a full batch of `sample_batches`, but are independent of the
    run and of the other samples, and need no pass over all rows.
    """
    rng, replace = np.random.default_rng([seed, index]), sampling == "replacement"
    rows = rng.choice(row_count, batch_size if replace else min(batch_size, row_count), replace)
    return np.sort(rows), rng.integers(2**64, size=1, dtype=np.uint64)
