"""The tables of cases, and the decorators that fill them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import minigrad as mg

CALL_COUNT = 30

STATEFUL, NONDETERMINISTIC, SIDE_EFFECTS, MUTATIONS, MODELS = {}, {}, {}, {}, {}


def register_in(table):
    def register(factory):
        name = factory.__name__.removeprefix("create_")
        assert name not in table, name
        table[name] = factory
        return factory

    return register


@dataclass(frozen=True)
class ModelCase:
    """A pure model. The shapes are those of one row, and the output has `target_shape`, so the
    mean squared error suits every case. With a `vocabulary_size`, the inputs are token indices."""

    model_class: Callable
    input_shape: tuple[int, ...]
    target_shape: tuple[int, ...]
    vocabulary_size: int | None = None

    def __call__(self):
        mg.manual_seed(0)
        return self.model_class()

    def create_data(self, row_count=16):
        rng, shape = np.random.default_rng(0), (row_count, *self.input_shape)
        targets = rng.standard_normal((row_count, *self.target_shape), np.float32)
        if self.vocabulary_size is None:
            return rng.standard_normal(shape, np.float32), targets
        return rng.integers(self.vocabulary_size, size=shape), targets


def register_model(input_shape, target_shape, vocabulary_size=None):
    def register(model_class):
        case = ModelCase(model_class, input_shape, target_shape, vocabulary_size)
        MODELS[model_class.__name__] = case
        return model_class

    return register
