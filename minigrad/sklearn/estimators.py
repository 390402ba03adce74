"""The two estimators: their target encodings and predictions."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from ..checks import check_choice
from .base import BaseMLP
from .objective import Samples
from .validation import check_arguments, convert_labels


class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multi-layer perceptron with the arguments and fitted attributes of scikit-learn's.

    `solver` may also be any of `minimize`'s method names, or an optimizer class. `fit` also takes
    a validation set, whose loss after each epoch is appended to `validation_loss_curve_`. `model_`
    is the trained network, which outputs logits.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["even", "odd", "odd", "even"]
    >>> MLPClassifier(solver="lbfgs", random_state=0).fit(X, y).predict([[0, 1]]).tolist()
    ['odd']
    """

    classes_: np.ndarray

    @available_if(BaseMLP._is_stochastic)
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch, continuing from the optimizer's state, and return the estimator.

        Args:
            X, y, sample_weight: as in `fit`.
            classes: the labels of all calls. Required in the first call.

        Raises:
            ValueError: if `classes` is missing or has changed, or `y` has a label outside it.
        """
        classes = convert_labels(classes)
        if not hasattr(self, "coefs_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit")
            self.classes_ = unique_labels(classes)
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes={classes!r} differs from the earlier {self.classes_!r}")
        return self._fit((X, y, sample_weight), partial=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the label of each row of `X`, or an indicator matrix for multi-label targets."""
        indices = self._select_classes(self._predict_outputs(X))
        if self._is_multilabel:
            return indices.astype(np.int64)
        # With a single class, index 1 does not exist.
        return self.classes_.take(indices.ravel().astype(np.intp), mode="clip")

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return probabilities, with a row for each row of `X` and a column for each class."""
        z = self._predict_outputs(X)
        if self.out_activation_ == "softmax":
            return special.softmax(z, 1)
        return special.expit(z if self._is_multilabel else np.hstack([-z, z]))

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the logarithm of `predict_proba(X)`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of `predict(X)` against `y`, weighted by `sample_weight`."""
        check_arguments({"X": X, "y": y, "sample_weight": sample_weight})
        return super().score(X, convert_labels(y), sample_weight)

    def _fit_target_encoding(self, y: np.ndarray, reset: bool, partial: bool) -> None:
        classes = unique_labels(y)
        if reset:
            self._is_multilabel = y.ndim == 2
            if not partial or self._is_multilabel:
                self.classes_ = classes
            is_multiclass = len(self.classes_) > 2 and not self._is_multilabel
            self.out_activation_ = "softmax" if is_multiclass else "logistic"
            self.n_outputs_ = len(self.classes_) if is_multiclass or self._is_multilabel else 1
        elif not partial and not np.array_equal(classes, self.classes_):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {self.classes_}, `y` has {classes}"
            )

    def _encode_target(self, y: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Return class indices for a softmax, and otherwise a 0/1 column for each output."""
        if self._is_multilabel or y.ndim == 2:
            if y.shape[1:] != (self.n_outputs_,) or not self._is_multilabel:
                expected = f"{self.n_outputs_} columns" if self._is_multilabel else "one dimension"
                raise ValueError(f"y has shape {y.shape}, but had {expected} in the first fit")
            return (y > 0).astype(dtype)
        labels, inverse = np.unique(y, return_inverse=True)
        index_by_label = {label: i for i, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in labels.tolist() if label not in index_by_label]:
            raise ValueError(f"y has the labels {unknown}, which are not in {self.classes_}")
        indices = np.array([index_by_label[label] for label in labels.tolist()])[inverse]
        return indices if self.out_activation_ == "softmax" else indices[:, None].astype(dtype)

    def _select_classes(self, z: np.ndarray) -> np.ndarray:
        return z.argmax(1) if self.out_activation_ == "softmax" else z > 0

    def _score_outputs(self, z: np.ndarray, samples: Samples) -> float:
        is_correct = (self._select_classes(z) == samples.y).reshape(len(z), -1).all(1)
        return float(np.average(is_correct, weights=samples.sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(repr=False, eq=False)
class _LossField:
    """A dataclass takes the fields of its last base first, so this puts `loss` at position 0."""

    loss: str = "squared_error"


def _make_loss_optional[T](cls: type[T]) -> type[T]:
    """Start the positional arguments at `hidden_layer_sizes` if the first is not a string."""
    initialize: Callable[..., None] = cls.__init__

    @functools.wraps(initialize)
    def __init__(self: T, *args: Any, **kwargs: Any) -> None:
        if args and not isinstance(args[0], str):
            args = kwargs.pop("loss", _LossField.loss), *args
        initialize(self, *args, **kwargs)

    cls.__init__ = __init__  # type: ignore[method-assign, assignment]
    return cls


@_make_loss_optional
@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, BaseMLP, _LossField):
    """The counterpart of `MLPClassifier` for one or several real targets.

    `loss` is "squared_error" or, for counts, "poisson"; `model_` then outputs the logarithm of the
    prediction. It is the first positional argument, as in scikit-learn, and may be omitted:

    >>> MLPRegressor("poisson", (10,), "tanh")
    MLPRegressor(activation='tanh', hidden_layer_sizes=(10,), loss='poisson')
    >>> MLPRegressor((10,), "tanh")
    MLPRegressor(activation='tanh', hidden_layer_sizes=(10,))
    """

    @available_if(BaseMLP._is_stochastic)
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch, continuing from the optimizer's state, and return the estimator.

        Args:
            X, y, sample_weight: as in `fit`.
        """
        return self._fit((X, y, sample_weight), partial=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return predictions of shape (n_samples,), or (n_samples, n_outputs) for several."""
        y = self._apply_output_activation(self._predict_outputs(X))
        return y[:, 0] if y.shape[1] == 1 else y

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the R² of `predict(X)` against `y`, weighted by `sample_weight`."""
        check_arguments({"X": X, "y": y, "sample_weight": sample_weight})
        return super().score(X, y, sample_weight)

    def _fit_target_encoding(self, y: np.ndarray, reset: bool, partial: bool) -> None:
        check_choice("loss", self.loss, ("squared_error", "poisson"))
        if reset:
            self.n_outputs_ = y[0].size if y.ndim == 2 else 1
            self.out_activation_ = "exp" if self.loss == "poisson" else "identity"

    def _encode_target(self, y: np.ndarray, dtype: np.dtype) -> np.ndarray:
        target = y.reshape(len(y), -1).astype(dtype)
        if target.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {target.shape[1]} columns, but n_outputs_={self.n_outputs_}")
        if self.out_activation_ == "exp" and target.min() < 0:
            raise ValueError(
                f"loss='poisson' needs non-negative counts, but y, row {target.min(1).argmin()}, "
                f"is {target.min()}"
            )
        return target

    def _apply_output_activation(self, z: np.ndarray) -> np.ndarray:
        return np.exp(z) if self.out_activation_ == "exp" else z

    def _score_outputs(self, z: np.ndarray, samples: Samples) -> float:
        """Return R², as `r2_score` does. Its input validation takes longer than a small epoch."""
        _, target, sample_weight = samples
        residuals = target - self._apply_output_activation(z)
        error = np.average(np.square(residuals, dtype=float), 0, sample_weight)
        deviations = target - np.average(target, 0, sample_weight)
        variance = np.average(np.square(deviations), 0, sample_weight)
        unexplained = np.divide(error, variance, out=np.sign(error), where=variance > 0)
        return float(1 - unexplained.mean())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
