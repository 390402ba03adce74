"""Datasets and batches for a hand-written training loop, as in `torch.utils.data`.

`Trainer.fit` takes the arrays themselves, and needs none of this.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.missing import define_module_getattr, expand_names
from ..autodiff.random import Generator
from ..autodiff.spellings import randperm
from ..checks import check_count

__all__ = ["DataLoader", "Dataset", "Subset", "TensorDataset", "default_collate", "random_split"]
__getattr__ = define_module_getattr(
    __name__,
    expand_names(
        {
            "Sampler RandomSampler SubsetRandomSampler WeightedRandomSampler": (
                "pass the indices as DataLoader(sampler=...), from mg.randperm or mg.multinomial"
            ),
            "ConcatDataset": "join the Tensors with mg.cat",
            "IterableDataset": "iterate over a generator of batches",
        }
    ),
)


class Dataset:
    """The base class of a sequence of examples. A subclass defines `__len__` and `__getitem__`."""


class TensorDataset(Dataset):
    """The examples `(a[i], b[i], ...)` of the Tensors or arrays `a, b, ...`.

    Raises:
        ValueError: `tensors` differ in length.
    """

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(map(as_tensor, tensors))
        if len({len(x) for x in self.tensors}) != 1:
            raise ValueError(f"tensors must have one length, not {list(map(len, self.tensors))}")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([x[index] for x in self.tensors])


class Subset(Dataset):
    """The examples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[int(self.indices[index])]


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset]:
    """Split `dataset` at random into parts of `lengths`: counts, or fractions that sum to 1.

    Raises:
        ValueError: `lengths` do not add up to the whole.
    """
    counts = list(lengths)
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(fraction * len(dataset)) for fraction in lengths]
        remainder = len(dataset) - sum(counts)
        counts = [count + (i < remainder) for i, count in enumerate(counts)]
    if sum(counts) != len(dataset) or min(counts) < 0:
        raise ValueError(f"lengths={lengths} must sum to 1 or to len(dataset)={len(dataset)}")
    order = randperm(len(dataset), generator=generator).tolist()
    bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [Subset(dataset, order[start:end]) for start, end in bounds]


def default_collate(examples: Sequence[Any]) -> Any:
    """Stack `examples` into a batch. Tuples, lists and dicts are collated by item."""
    match first := examples[0]:
        case str():
            return examples
        case Mapping():
            return {key: default_collate([x[key] for x in examples]) for key in first}
        case tuple() | list():
            items = [default_collate(items) for items in zip(*examples, strict=True)]
            return type(first)(*items) if hasattr(first, "_fields") else items
        case Tensor():
            return ops.stack(examples)
    return as_tensor(np.stack(examples))


def _read_batch(dataset: Any, indices: Sequence[int]) -> Any:
    """Return the collated examples at `indices`. Built-in datasets read them all at once."""
    if type(dataset) is Subset:
        return _read_batch(dataset.dataset, [int(dataset.indices[i]) for i in indices])
    if type(dataset) is TensorDataset:
        return list(dataset[as_tensor(np.array(indices))])
    return default_collate([dataset[i] for i in indices])


class DataLoader:
    """An iterable over the batches of one epoch.

    Args:
        dataset: Any object with `__len__` and `__getitem__`.
        batch_size: The number of examples in a batch.
        shuffle: Whether each epoch has a new random order.
        sampler: The indices of an epoch, in order; by default, all.
        collate_fn: Maps a list of examples to a batch; by default `default_collate`.
        drop_last: Whether to omit a last batch that is smaller.
        generator: The random stream of `shuffle`.
        num_workers, pin_memory: Have no effect: batches are read in the calling thread.

    Raises:
        ValueError: Both `shuffle` and `sampler` are given.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        sampler: Any = None,
        *,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        generator: Generator | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        check_count("batch_size", batch_size)
        if shuffle and sampler is not None:
            raise ValueError("shuffle=True and sampler both set the order: pass only one")
        self.dataset, self.batch_size, self.shuffle = dataset, batch_size, shuffle
        self.sampler = sampler
        self.collate_fn, self.drop_last, self.generator = collate_fn, drop_last, generator

    def _get_indices(self) -> Any:
        return range(len(self.dataset)) if self.sampler is None else self.sampler

    def __len__(self) -> int:
        batch_count, remainder = divmod(len(self._get_indices()), self.batch_size)
        return batch_count + (remainder > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        if self.shuffle:
            order = randperm(len(self.dataset), generator=self.generator).tolist()
        else:
            order = map(int, self._get_indices())
        batches = itertools.batched(order, self.batch_size, strict=False)
        for indices in itertools.islice(batches, len(self)):
            if self.collate_fn is None:
                yield _read_batch(self.dataset, indices)
            else:
                yield self.collate_fn([self.dataset[i] for i in indices])
