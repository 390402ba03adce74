"""Isolates an experiment from the calling program's random state and warnings."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..autodiff import random
from ..training.history import History, TrainingWarning
from ..training.trainer import Trainer


@contextmanager
def override_seed(seed: int) -> Iterator[None]:
    """Act as `manual_seed(seed)`, and restore the global generator's state on exit."""
    bit_generator = random.get_generator().bit_generator
    saved_state = bit_generator.state
    bit_generator.state = np.random.default_rng(seed).bit_generator.state
    try:
        yield
    finally:
        bit_generator.state = saved_state


@contextmanager
def suppress_divergence_warnings() -> Iterator[None]:
    """Ignore `TrainingWarning` and floating-point errors: the result reports divergence."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", TrainingWarning)
        yield


def fit_trainer(trainer: Trainer, data: Sequence[Any], **options: Any) -> History:
    """Call `trainer.fit(*data, **options)`, and re-raise Ctrl-C so that it ends the experiment."""
    if isinstance(data[0], Iterator):
        raise ValueError(
            "the data is a generator, which the first run would exhaust: pass the function that "
            "creates it"
        )
    history = trainer.fit(*data, **{"progress": False, **options})
    if history.stop_reason == "interrupted":
        raise KeyboardInterrupt
    return history
