"""How a checkpoint recognizes the model and the loss that it has trained.

User code is compared by its results on a few rows under the saved weights, so it may be rewritten
freely. Built-in layers and losses are also compared by their public names and arguments, which
gives a precise message, and covers what evaluation mode hides, such as `Dropout.p`. Changing the
sampled rows or outputs requires a new checkpoint format version.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from .. import nn
from ..autodiff import Tensor
from .builtins import find_builtin_loss
from .dataset import Dataset
from .loss_probe import LossProbe
from .model_with_loss import ModelWithLoss, get_loss_options

MAX_OUTPUT_VALUES = 256
RELATIVE_TOLERANCE = 1e-5
PERTURBATION_COUNT, PERTURBATION_SIZE = 8, 1e-5  # the size is relative to each weight

type Results = dict[str, np.ndarray]  # "output" and "loss", unless they could not be computed
type Weights = Mapping[Tensor, np.ndarray]


def describe_builtins(model_with_loss: ModelWithLoss) -> dict[str, str]:
    """Return the built-in layers, loss and their arguments, by paths such as "model.2.p"."""
    values: dict[str, Any] = {}
    description = {}
    for name, module in model_with_loss.model.named_modules():
        if (module_type := type(module)) is getattr(nn, module_type.__name__, None):
            description[path := f"model.{name}".rstrip(".")] = module_type.__name__
            for key in vars(module).keys() & _get_defaults(module_type):
                values[f"{path}.{key}"] = vars(module)[key]
    if model_with_loss.objective is None and (loss := find_builtin_loss(model_with_loss.loss)):
        description["loss"] = loss.__name__
        options = _get_defaults(loss) | get_loss_options(model_with_loss.loss)
        values |= {f"loss.{key}": value for key, value in options.items()}
    return description | {k: text for k, v in sorted(values.items()) if (text := _format_value(v))}


def find_builtin_differences(saved: dict[str, str], current: dict[str, str]) -> Iterator[str]:
    """Describe each path that both descriptions have, with different values."""
    for path, old in saved.items():
        if (new := current.get(path, old)) != old:
            yield f"{path} was {old:.80}, and is now {new:.80}"


def compute_results(model_with_loss: ModelWithLoss, batch: Dataset, weights: Weights) -> Results:
    """Return some outputs and the loss on `batch`, computed with `weights`."""
    originals = {tensor: tensor.array for tensor in weights}
    try:
        for tensor, array in weights.items():
            tensor.array = np.array(array, tensor.dtype)
        probe = LossProbe(model_with_loss, batch)
    finally:
        for tensor, array in originals.items():
            tensor.array = array
    results = {} if probe.loss is None else {"loss": np.array([probe.get_value()])}
    if (output := probe.output) is not None:
        stride = output.size // MAX_OUTPUT_VALUES + 1
        results["output"] = output.ravel()[::stride].astype(np.float64)
    return results


@np.errstate(all="ignore")
def find_result_differences(
    saved: Results, compute: Callable[[Weights], Results], weights: Weights
) -> list[str]:
    """Describe the first of the `saved` results that `compute` does not reproduce at `weights`.

    Rounding differs between machines and releases. The tolerance therefore includes the change that
    small perturbations of the weights cause, which covers cancellation, and noise in user code.
    """
    params: list[Tensor] = [p for p in weights if isinstance(p, nn.Parameter)]
    rng, samples = np.random.default_rng(0), [compute(weights)]
    for _ in range(PERTURBATION_COUNT):
        factors = {p: rng.normal(1, PERTURBATION_SIZE, p.shape) for p in params}
        samples.append(compute({p: x * factors.get(p, 1) for p, x in weights.items()}))
    for name, cause in ("output", "a layer or `forward`"), ("loss", "the loss or the objective"):
        if name in saved and all(name in sample for sample in samples):
            old, new = saved[name], np.array([sample[name] for sample in samples])
            if old.shape != new[0].shape:
                return [f"the model's output has another shape: {cause} has changed"]
            tolerance = 2 * np.ptp(new, axis=0).max() + RELATIVE_TOLERANCE * np.abs(old)
            if len(indices := np.flatnonzero(np.abs(new[0] - old) > tolerance)):
                change = f"was {old[indices[0]]:.8g}, and is now {new[0, indices[0]]:.8g}"
                return [f"the {name} on a sample of the rows {change}: {cause} has changed"]
    return []


@functools.cache
def _get_defaults(function: Callable[..., object]) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(function).parameters.items()}


@np.errstate(over="ignore")
def _format_value(value: object) -> str:
    """Format a constant independently of its container and dtype. Return "" for anything else."""
    if value is None or isinstance(value, str):
        return repr(value)
    if isinstance(value, Real):
        return f"{np.float32(value):.7g}"
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter | nn.Buffer):
        value = value.array
    if isinstance(value, np.ndarray):
        return _format_value(value.tolist())
    if isinstance(value, list | tuple) and all(items := list(map(_format_value, value))):
        return f"[{', '.join(items)}]"
    return ""
