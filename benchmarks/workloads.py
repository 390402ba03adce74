"""The sizes and data of the models in user_models.py. This module imports neither baseline.

workload = create_workload("transformer")
trainer = workload.create_trainer()
trainer.fit(*workload.data, epochs=2)
"""

import functools
import math
import sys
import types
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import user_models

import minigrad as mg

LR = 1e-3
CLASS_COUNT = 10


@dataclass
class Workload:
    title: str
    model_name: str  # a class or a function in user_models
    arguments: tuple  # of that class or function
    objective_name: str  # in user_models
    data: tuple[np.ndarray, ...]  # the objective's arguments after the model
    batch_size: int
    flops: int = 0  # in the matrix products of one step, where they dominate it

    @property
    def step_count(self):
        """The steps in one epoch."""
        return len(self.data[0]) // self.batch_size

    def create_model(self, module=user_models):
        return getattr(module, self.model_name)(*self.arguments)

    def get_objective(self, module=user_models):
        return getattr(module, self.objective_name)

    def create_trainer(self, model=None, optimizer_class=mg.optim.Adam, **options):
        model = self.create_model() if model is None else model
        if self.objective_name != "compute_cross_entropy":  # which is the Trainer's default loss
            options.setdefault("objective", self.get_objective())
        optimizer = optimizer_class(model.parameters(), lr=LR)
        return mg.Trainer(model, optimizer, batch_size=self.batch_size, **options)


@functools.cache
def import_for_pytorch():
    """Return a second instance of the module `user_models`, which imports PyTorch instead."""
    source = Path(user_models.__file__).read_text(encoding="utf-8")
    source = source.replace("import minigrad as torch", "import torch")
    source = source.replace("from minigrad import nn", "from torch import nn")
    module = sys.modules["pytorch_user_models"] = types.ModuleType("pytorch_user_models")
    exec(compile(source, user_models.__file__, "exec"), vars(module))
    return module


def create_classification_data(row_count, *shape, class_count=CLASS_COUNT, dtype="float32"):
    rng = np.random.default_rng(0)
    return rng.standard_normal((row_count, *shape), dtype), rng.integers(
        class_count, size=row_count
    )


def create_mlp(widths, activation, batch_size, step_count=500, dtype="float32"):
    weight_counts = list(map(math.prod, pairwise(widths)))
    flops = 2 * batch_size * (3 * sum(weight_counts) - weight_counts[0])
    return Workload(
        f"{'-'.join(map(str, widths))} {activation}, batch {batch_size}"
        + ", float64" * (dtype == "float64"),
        "create_mlp",
        (widths, activation, dtype),
        "compute_cross_entropy",
        create_classification_data(
            step_count * batch_size, widths[0], class_count=widths[-1], dtype=dtype
        ),
        batch_size,
        flops if flops > 1e7 and dtype == "float32" else 0,
    )


def draw_mlp(rng, min_width, max_width, step_count=500):
    """Return an MLP of random shape, for which no implementation was tuned."""
    widths = rng.integers(min_width, max_width + 1, rng.integers(2, 5)).tolist()
    activation, batch_size = str(rng.choice(["ReLU", "Tanh"])), int(rng.integers(8, 101))
    return create_mlp((*widths, int(rng.integers(2, 21))), activation, batch_size, step_count)


def create_lenet():
    data = create_classification_data(10 * 64, 1, 28, 28)
    return Workload("LeNet, batch 64", "create_lenet", (), "compute_cross_entropy", data, 64)


# The user-written models. Each function takes `draw_size(low, high)`, which returns an integer
# in that closed interval.


def create_residual_mlp(draw_size):
    feature_count, width, batch_size = draw_size(8, 40), draw_size(24, 56), draw_size(16, 48)
    return Workload(
        f"residual MLP, {width} wide, batch {batch_size}",
        "ResidualMLP",
        (feature_count, width, 3, CLASS_COUNT),
        "compute_cross_entropy",
        create_classification_data(250 * batch_size, feature_count),
        batch_size,
    )


def create_transformer(draw_size):
    vocabulary_size, length, width = draw_size(40, 90), draw_size(16, 32), 4 * draw_size(8, 16)
    tokens = np.random.default_rng(0).integers(vocabulary_size, size=(30 * 16, length + 1))
    return Workload(
        f"transformer, {width} wide, {length} tokens, batch 16",
        "Transformer",
        (vocabulary_size, length, width, 4),
        "compute_token_loss",
        (tokens[:, :-1].copy(), tokens[:, 1:].copy()),
        16,
    )


def create_pinn(draw_size):
    width, batch_size = draw_size(20, 44), draw_size(64, 192)
    x = np.random.default_rng(0).random((150 * batch_size, 1), np.float32)
    return Workload(
        f"PINN, {width} wide, batch {batch_size}",
        "PINN",
        (width, 3),
        "compute_poisson_loss",
        (x, np.sin(3 * np.pi * x)),
        batch_size,
    )


def create_lstm(draw_size):
    feature_count, width, length = draw_size(4, 12), draw_size(24, 56), draw_size(90, 110)
    return Workload(
        f"LSTM, {width} wide, {length} time steps, batch 32",
        "LSTMClassifier",
        (feature_count, width, CLASS_COUNT),
        "compute_cross_entropy",
        create_classification_data(20 * 32, length, feature_count),
        32,
    )


def create_cnn(draw_size):
    channel_counts = [draw_size(24, 40), draw_size(32, 64), draw_size(48, 64)]
    return Workload(
        f"CNN, {'-'.join(map(str, channel_counts))} channels, 16×16 pixels, batch 32",
        "CNN",
        (channel_counts, CLASS_COUNT),
        "compute_cross_entropy",
        create_classification_data(5 * 32, 3, 16, 16),
        32,
    )


def create_vae(draw_size):
    feature_count, width, latent_size = draw_size(64, 192), draw_size(48, 112), draw_size(4, 20)
    return Workload(
        f"VAE, {feature_count}-{width}-{latent_size}, batch 64",
        "VAE",
        (feature_count, width, latent_size),
        "compute_negative_elbo",
        (np.random.default_rng(0).random((150 * 64, feature_count), np.float32),),
        64,
    )


WORKLOAD_FACTORIES = {
    "residual MLP": create_residual_mlp,
    "transformer": create_transformer,
    "PINN": create_pinn,
    "LSTM": create_lstm,
    "CNN": create_cnn,
    "VAE": create_vae,
}


def create_workload(name, rng=None):
    """Return the workload `name`, with sizes drawn from `rng`, or else at their ranges' centers."""

    def draw_size(low, high):
        return (low + high) // 2 if rng is None else int(rng.integers(low, high + 1))

    return WORKLOAD_FACTORIES[name](draw_size)


def build_workload(name, rng=None):
    """Return (model, data, objective, batch_size). The loss is `objective(model, *batch)`."""
    workload = create_workload(name, rng)
    return workload.create_model(), workload.data, workload.get_objective(), workload.batch_size
