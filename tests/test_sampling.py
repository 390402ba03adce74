"""The batch sampler that `minimize`, the Trainer and the estimators use."""

import itertools

import numpy as np
import pytest

from minigrad.sampling import sample_batches, sample_independent_batch, shuffle_rows


def take_batches(count, *arguments, **options):
    return list(itertools.islice(sample_batches(*arguments, **options), count))


def test_shuffle_order_is_that_of_released_checkpoints():
    rows = np.tile(np.arange(10), (2, 1))
    shuffle_rows(rows, 8, seed=7, first_epoch=3)
    assert rows.tolist() == [[1, 7, 2, 0, 5, 6, 3, 4, 8, 9], [6, 0, 7, 5, 1, 2, 3, 4, 8, 9]]


@pytest.mark.parametrize("row_count", [1, 10, 5000])
def test_each_epoch_has_every_row_once(row_count):
    batches = take_batches(3 * -(-row_count // 4), row_count, 4, seed=2**64 - 1)
    epochs = np.concatenate(batches).reshape(3, row_count)
    assert (np.sort(epochs) == np.arange(row_count)).all()


def test_first_epoch_continues_the_sequence():
    expected = take_batches(12, 1500, 500, seed=1)[3:]
    np.testing.assert_array_equal(take_batches(9, 1500, 500, seed=1, first_epoch=1), expected)


@pytest.mark.parametrize(("sampling", "expected_size"), [("shuffle", 5), ("replacement", 9)])
def test_independent_batch_exceeds_row_count_only_with_replacement(sampling, expected_size):
    rows, _ = sample_independent_batch(5, 9, seed=0, index=0, sampling=sampling)
    assert len(rows) == expected_size
