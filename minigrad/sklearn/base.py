"""What the classifier and the regressor share: initialization and `fit`."""

import math
import warnings
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
lazy from sklearn.model_selection import train_test_split

from .full_batch import fit_full_batch
from .objective import Matrix, Samples
from .state import MLPState
from .stochastic import StochasticSolver, get_optimizer_config
from .validation import X_OPTIONS, FitData, check_arguments, validate_samples


class BaseMLP(MLPState):
    coefs_: list[np.ndarray]
    intercepts_: list[np.ndarray]
    _solver: StochasticSolver | None  # None for a full-batch solver

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train for at most `max_iter` epochs, or iterations of a full-batch solver.

        Args:
            X: features of shape (n_samples, n_features), dense or sparse.
            y: targets of shape (n_samples,) or (n_samples, n_outputs).
            sample_weight: a non-negative weight for each row. The loss and the L2 penalty of a
                batch are divided by the sum of its weights.
            X_val, y_val, sample_weight_val: a validation set that is scored after each epoch. With
                `early_stopping`, it replaces the split by `validation_fraction`.

        Returns:
            The fitted estimator.

        Raises:
            ValueError: if a hyperparameter or the data is invalid, or the solver diverges.
        """
        if X_val is None and y_val is None and sample_weight_val is None:
            return self._fit((X, y, sample_weight))
        if X_val is None or y_val is None:
            raise ValueError("a validation set needs both X_val and y_val")
        return self._fit((X, y, sample_weight), (X_val, y_val, sample_weight_val))

    def _fit(self, data: FitData, data_val: FitData | None = None, partial: bool = False) -> Self:
        self._check_hyperparameters()
        if partial and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        reset = not hasattr(self, "coefs_") or not (self.warm_start or partial)
        rng = check_random_state(self.random_state)

        training = validate_samples(self, data, reset)
        self._fit_target_encoding(training.y, reset, partial)
        dtype = training.X.dtype if reset else self.model_[0].weight.dtype
        training, validation = self._encode_samples(training, dtype), None
        if data_val is not None:
            validation = validate_samples(self, data_val, reset=False, suffix="_val")
            validation = self._encode_samples(validation, dtype)
        if reset:
            self._initialize_weights(training.X.shape[1], dtype, rng)
            self._reset_curves()
        if self.early_stopping and self._is_stochastic() and validation is None:
            training, validation = self._split_samples(training, rng)

        self.n_iter_ = 0
        if validation is not None:
            self.validation_scores_ = self.validation_scores_ or []
            self.validation_loss_curve_ = self.validation_loss_curve_ or []
            self.best_validation_score_ = -math.inf  # an earlier fit may have scored other rows
        solver = self._solver if partial and not reset else None
        if solver is None or solver.config != get_optimizer_config(self):
            self._build_model(dtype)
            seed = int(rng.randint(2**31 - 1))
            self._solver = StochasticSolver(self, seed) if self._is_stochastic() else None
        self._run_solver(training, validation, partial)
        return self

    def _run_solver(self, training: Samples, validation: Samples | None, partial: bool) -> None:
        self._load_weights((self.coefs_, self.intercepts_))
        if self._solver is None:
            status = fit_full_batch(self, training, validation)
        else:
            status = self._solver.fit(self, training, validation, 1 if partial else self.max_iter)
        if status == "diverged":
            raise ValueError(
                f"solver={self.solver!r} diverged: the loss is non-finite or keeps growing. "
                "Scale the data, with StandardScaler for instance, or lower "
                f"learning_rate_init={self.learning_rate_init}."
            )
        self.coefs_, self.intercepts_ = self._copy_weights()
        if status == "interrupted":
            warnings.warn("Training interrupted by user.", stacklevel=4)
        elif status != "converged" and not partial:
            # Both messages start as scikit-learn's do, so existing warning filters match them.
            if self._solver is None:
                message = (
                    f"{self.solver} failed to converge after {self.n_iter_} iteration(s): it "
                    f"reached {status}={getattr(self, status)}. Increase it, or scale the data."
                )
            else:
                message = (
                    f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached and the "
                    "optimization hasn't converged yet."
                )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _encode_samples(self, samples: Samples, dtype: np.dtype) -> Samples:
        X, y = samples.X.astype(dtype, copy=False), self._encode_target(samples.y, dtype)
        return Samples(X, y, samples.sample_weight)

    def _split_samples(
        self, samples: Samples, rng: np.random.RandomState
    ) -> tuple[Samples, Samples]:
        """Return scikit-learn's training and validation sets. It stratifies only binary targets."""
        is_binary = is_classifier(self) and self.n_outputs_ == 1
        indices = train_test_split(
            np.arange(len(samples.y)),
            test_size=self.validation_fraction,
            random_state=rng,
            stratify=samples.y[:, 0] if is_binary else None,
        )
        training, validation = map(samples.take, indices)
        if len(validation.y) < 2:
            raise ValueError(
                f"The validation set is too small: validation_fraction={self.validation_fraction} "
                f"of {len(samples.y)} rows is 1 row. Increase it, or use more rows."
            )
        for name, subset in ("training", training), ("validation", validation):
            if subset.sample_weight is not None and not subset.sample_weight.any():
                raise ValueError(
                    f"sample_weight is all zero in the {name} set that early_stopping selected. "
                    "Drop the rows of weight 0, or pass X_val and y_val."
                )
        return training, validation

    def _initialize_weights(
        self, feature_count: int, dtype: np.dtype, rng: np.random.RandomState
    ) -> None:
        """Draw the weights and the biases from Glorot's uniform distribution, as scikit-learn."""
        self.coefs_, self.intercepts_ = [], []
        for shape in pairwise([feature_count, *self._get_hidden_sizes(), self.n_outputs_]):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / sum(shape))
            self.coefs_.append(rng.uniform(-bound, bound, shape).astype(dtype))
            self.intercepts_.append(rng.uniform(-bound, bound, shape[1]).astype(dtype))
        self.n_layers_ = len(self.coefs_) + 1

    def _predict_outputs(self, X: ArrayLike) -> np.ndarray:
        """Validate `X`, and return the last layer's values."""
        check_is_fitted(self)
        check_arguments({"X": X})
        features: Matrix = validate_data(self, X, reset=False, **X_OPTIONS)
        return self._compute_outputs(features, (self.coefs_, self.intercepts_))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_multilabel" in state:  # this key and the next were pickled by 0.1.0
            self._is_multilabel = self.__dict__.pop("_multilabel")
        if "_epochs_without_gain" in state:
            self._bad_epoch_count, self._solver = self.__dict__.pop("_epochs_without_gain"), None
            if state["_solver"] and not (old := state["_solver"].trainer).optimizer.full_batch:
                self._solver = StochasticSolver(self, old.seed)
                self._solver.continue_from(old)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    # Implemented by each estimator

    def _fit_target_encoding(self, y: np.ndarray, reset: bool, partial: bool) -> None:
        """Set `n_outputs_` and `out_activation_` if `reset`, and otherwise check `y`."""
        raise NotImplementedError

    def _encode_target(self, y: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Return `y` in the format that the loss takes."""
        raise NotImplementedError
