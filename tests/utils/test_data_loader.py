"""Datasets, splits and batches."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.utils.data import DataLoader, Dataset, TensorDataset, random_split

DATASET = TensorDataset(mg.arange(20.0, dtype=mg.float32).view(10, 2), np.arange(10))


class Records(Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, i):
        return {"x": np.full(2, i, np.float32), "pair": (i, mg.tensor(i / 2)), "name": f"row {i}"}


def read_labels(loader):
    return [y.tolist() for _, y in loader]


@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_are_in_order(drop_last):
    loader = DataLoader(DATASET, batch_size=4, drop_last=drop_last)
    assert read_labels(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]][: 3 - drop_last]
    assert len(loader) == 3 - drop_last


def test_shuffling_keeps_examples_paired_and_changes_each_epoch():
    mg.manual_seed(0)
    loader = DataLoader(DATASET, batch_size=10, shuffle=True)
    [(x, y)], [(_, next_y)] = loader, loader
    assert sorted(y.tolist()) == list(range(10))
    assert x[:, 0].tolist() == (2 * y).tolist()
    assert y.tolist() != next_y.tolist()


def test_sampler_sets_the_order():
    assert read_labels(DataLoader(DATASET, 2, sampler=mg.tensor([7, 7, 1]))) == [[7, 7], [1]]


def test_nested_examples_are_collated_by_item():
    (batch,) = DataLoader(Records(), batch_size=3)
    assert (batch["x"].shape, batch["x"].dtype) == ((3, 2), np.float32)
    assert [part.tolist() for part in batch["pair"]] == [[0, 1, 2], [0, 0.5, 1]]
    assert batch["name"] == ["row 0", "row 1", "row 2"]


def test_collate_fn_receives_the_examples():
    assert list(DataLoader("abc", 2, collate_fn="".join)) == ["ab", "c"]


@pytest.mark.parametrize("lengths", [[8, 2], [0.75, 0.25]])
def test_random_split_partitions_the_examples(lengths):
    parts = random_split(DATASET, lengths, mg.Generator().manual_seed(0))
    [first], [second] = (read_labels(DataLoader(part, 10)) for part in parts)
    assert (len(first), len(second)) == (8, 2)
    assert sorted(first + second) == list(range(10))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("TensorDataset(np.ones(2), np.ones(3))", r"\[2, 3\]"),
        ("random_split(DATASET, [5, 4])", r"lengths=\[5, 4\]"),
        ("DataLoader(DATASET, 0)", "batch_size"),
        ("DataLoader(DATASET, shuffle=True, sampler=[0])", "sampler"),
    ],
)
def test_invalid_argument_raises(expression, message):
    with pytest.raises(ValueError, match=message):
        eval(expression)
