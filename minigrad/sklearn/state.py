"""The hyperparameters and fitted attributes of an estimator, which the solvers read and update."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from .. import nn, optim
from ..checks import check_choice
from ..optim.registry import METHODS, resolve_method
from .objective import Criterion, Matrix, Samples, create_criterion, get_linear_layers

ACTIVATIONS = {"identity": nn.Identity, "logistic": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU}

# Hyperparameter name -> (type, lower bound, upper bound, which bounds are inclusive).
NUMERIC_CONSTRAINTS: dict[str, tuple[type, float, float, str]] = {
    **dict.fromkeys(["alpha", "power_t", "tol"], (Real, 0, math.inf, "left")),
    **dict.fromkeys(["learning_rate_init", "epsilon"], (Real, 0, math.inf, "neither")),
    **dict.fromkeys(["momentum", "validation_fraction", "beta_1", "beta_2"], (Real, 0, 1, "left")),
    **dict.fromkeys(["max_iter", "max_fun"], (Integral, 1, math.inf, "left")),
    "n_iter_no_change": (Real, 1, math.inf, "both"),
}

type Weights = tuple[list[np.ndarray], list[np.ndarray]]  # `coefs_` and `intercepts_`


@dataclass(repr=False, eq=False)
class MLPState(BaseEstimator):
    """During a fit, `model_` holds the weights. Between fits, `coefs_` and `intercepts_` do:
    predictions and the next fit start from them, so they may be edited or replaced."""

    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str = "relu"
    _: KW_ONLY
    solver: str | type[optim.Optimizer] = "adam"
    alpha: float = 0.0001
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 0.0001
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000

    # Hyperparameters

    def _check_hyperparameters(self) -> None:
        for name, (dtype, low, high, closed) in NUMERIC_CONSTRAINTS.items():
            value = getattr(self, name)
            check_scalar(value, name, dtype, min_val=low, max_val=high, include_boundaries=closed)
            if math.isnan(value):
                raise ValueError(f"{name} must be a number, not NaN")
        for name in "shuffle", "warm_start", "nesterovs_momentum", "early_stopping":
            check_scalar(getattr(self, name), name, (bool, np.bool_))
        for size in self._get_hidden_sizes():
            check_scalar(size, "hidden_layer_sizes", Integral, min_val=1)
        if self.batch_size != "auto":
            check_scalar(self.batch_size, "batch_size", Integral, min_val=1)
        check_choice("activation", self.activation, tuple(ACTIVATIONS))
        check_choice("learning_rate", self.learning_rate, ("constant", "invscaling", "adaptive"))
        self._resolve_solver()

    def _get_hidden_sizes(self) -> list[Any]:
        sizes = self.hidden_layer_sizes
        return list(sizes) if np.iterable(sizes) else [sizes]

    def _resolve_solver(self) -> tuple[type[optim.Optimizer], dict[str, Any]]:
        """Return the optimizer class for `solver`, and the hyperparameters that a name implies."""
        optimizer_class, hyperparameters = resolve_method(self.solver, "solver")
        if not (inspect.isclass(optimizer_class) and issubclass(optimizer_class, optim.Optimizer)):
            raise ValueError(
                f"solver must be an optimizer class or one of {', '.join(METHODS)}, "
                f"not {self.solver!r}"
            )
        return optimizer_class, hyperparameters

    def _is_stochastic(self) -> bool:
        """Return whether `solver` uses mini-batches. An invalid one is reported by `fit`."""
        try:
            return not self._resolve_solver()[0].full_batch
        except TypeError, ValueError:
            return True

    @property
    def _criterion(self) -> Criterion:
        return create_criterion(self.out_activation_, self.n_outputs_)

    # Weights

    def _build_model(self, dtype: np.dtype) -> None:
        layers: list[nn.Module] = []
        for coefs in self.coefs_:
            layers += [_create_zero_layer(*np.shape(coefs)), ACTIVATIONS[self.activation]()]
        self.model_: nn.Sequential = nn.Sequential(*layers[:-1]).to(dtype)

    def _load_weights(self, weights: Weights) -> None:
        """Copy `weights` into `model_`."""
        for layer, coefs, intercepts in zip(get_linear_layers(self.model_), *weights, strict=True):
            layer.load_state_dict({"weight": np.transpose(coefs), "bias": intercepts})

    def _get_weights(self) -> Weights:
        """Return views of the weights of `model_`."""
        layers = get_linear_layers(self.model_)
        intercepts = [layer.bias.array for layer in layers if layer.bias is not None]
        return [layer.weight.array.T for layer in layers], intercepts

    def _copy_weights(self) -> Weights:
        coefs, intercepts = self._get_weights()
        return [w.copy() for w in coefs], [b.copy() for b in intercepts]

    def _compute_outputs(self, X: Matrix, weights: Weights) -> np.ndarray:
        """Return the last layer's values, before the output activation."""
        (coefs, intercepts), activation = weights, ACTIVATIONS[self.activation]()
        z = X @ coefs[0] + intercepts[0]
        for w, b in zip(coefs[1:], intercepts[1:]):
            z = activation(z).array @ w + b
        return z

    # Training curves

    def _reset_curves(self) -> None:
        self.n_iter_, self.t_, self.loss_ = 0, 0, math.nan
        self.loss_curve_: list[float] = []
        self.best_loss_: float | None = None
        self.validation_loss_curve_: Any = None
        self.validation_scores_: Any = None
        self.best_validation_score_: Any = None
        self._bad_epoch_count = 0

    def _log_iteration(self, loss: float, row_count: int) -> None:
        self.n_iter_, self.t_, self.loss_ = self.n_iter_ + 1, self.t_ + row_count, loss
        self.loss_curve_.append(loss)
        if self.verbose:
            print(f"Iteration {self.n_iter_}, loss = {loss:.8f}")

    def _log_validation(self, validation: Samples) -> float:
        """Score `model_` on `validation`, and return the improvement over the best score."""
        z, criterion = self._compute_outputs(validation.X, self._get_weights()), self._criterion
        with np.errstate(all="ignore"):
            score = self._score_outputs(z, validation)
            loss = criterion.compute_loss(z, validation.y, validation.sample_weight).item()
        self.validation_scores_.append(score)
        self.validation_loss_curve_.append(criterion.reported_scale * loss)
        if self.verbose:
            print(f"Validation score: {score:f}")
        if (improvement := score - self.best_validation_score_) > 0:
            self.best_validation_score_ = score
        return improvement

    def _score_outputs(self, z: np.ndarray, samples: Samples) -> float:
        """Return the result of `score`, from the last layer's values. Each estimator defines it."""
        raise NotImplementedError


def _create_zero_layer(in_features: int, out_features: int) -> nn.Linear:
    """Bypass `nn.Linear.__init__`, which draws from minigrad's global generator: `random_state`
    must be the only source of randomness in a fit."""
    layer = nn.Linear.__new__(nn.Linear)
    layer.in_features, layer.out_features = in_features, out_features
    layer.weight = nn.Parameter(np.zeros((out_features, in_features), np.float32))
    layer.bias = nn.Parameter(np.zeros(out_features, np.float32))
    return layer
