"""The data arguments of `fit` and `evaluate`: their forms, checks and validation split."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..conversion import format_labels, get_column_names
from ..datasets.splitting import split_indices
from ..nn.embedding import EmbeddingIndexError
from ..nn.targets import TargetError
from .batches import Stream
from .category_inference import infer_categories
from .dataset import Dataset, is_array_like
from .dry_run import DryRun
from .encoding import Encoding, has_signed_labels
from .loss_probe import LossProbe, sample_rows
from .model_with_loss import ModelWithLoss
from .task_inference import is_integral

type Data = Any  # an array, a data frame, nested lists, a tuple of those, or an iterable of batches


@dataclass
class DataReader:
    """Converts data with `encoding`, which it completes, and checks it against
    `model_with_loss`."""

    model_with_loss: ModelWithLoss
    encoding: Encoding
    is_training: bool = False

    def read_data(self, X: Data, y: Data = None, weights: Data = None) -> Dataset | Stream:
        """Return arrays as a Dataset, and an iterable as a Stream that checks each batch."""
        is_nested = isinstance(X, list) and X and isinstance(X[0], tuple | list) and X[0]
        is_table = isinstance(X, list | tuple) and not (is_nested and np.ndim(X[0][-1]))
        if y is not None or is_array_like(X) or is_table:
            return self.read_arrays(X, y, weights).select_rows(None)
        if weights is not None:
            raise ValueError("with an iterable, pass sample_weight in its batches: (X, y, weights)")
        return Stream(X, self.read_arrays)

    def read_arrays(self, X: Data, y: Data = None, weights: Data = None) -> Dataset:
        model_with_loss, encoding = self.model_with_loss, self.encoding
        if y is None and model_with_loss.objective is None:
            raise TypeError("the loss needs targets: pass y, or batches that are pairs (X, y)")
        if self.is_training and model_with_loss.has_embedding:
            encoding.categories = infer_categories(model_with_loss, encoding, X, y, weights)
        had_classes = encoding.classes is not None
        dry_run = DryRun(model_with_loss, encoding.encode(model_with_loss, X, y, weights))
        dry_run.check_inputs(with_loss=model_with_loss.objective is not None)
        if (target := dry_run.data.target) is None:
            return dry_run.data
        dry_run.inspect_loss()
        if encoding.classes is not None and not had_classes:
            self._check_inferred_classes(dry_run, encoding.classes, y)
        task = model_with_loss.task
        try:
            dry_run.check_target()
        except (TargetError, IndexError) as error:
            has_labels = (
                task.is_classification and target.size == len(target) and is_integral(target)
            )
            if has_labels and not isinstance(error, EmbeddingIndexError):
                labels = np.unique(target) if encoding.classes is None else encoding.classes
                _append_class_hint(error, labels.tolist(), dry_run.class_count)
            raise
        if self.is_training:
            has_classes = encoding.classes is not None or task.is_classification
            encoding.flat_target = target.ndim == 1 and not has_classes
            encoding.signed_labels |= task.type == "hinge" and has_signed_labels(target)
        return dry_run.data

    def split_validation(
        self, data: Dataset | Stream, validation: Data, seed: int
    ) -> tuple[Dataset | Stream, Dataset | Stream | None]:
        """Return the training data and the validation data, for `fit`'s argument `validation`."""
        if validation is None:
            return data, None
        if isinstance(validation, Real):
            if isinstance(data, Stream):
                raise ValueError("rows cannot be held out of an iterable: pass validation=(X, y)")
            rng, strata = np.random.default_rng(seed), self._get_strata(data.target)
            rows = split_indices(len(data), float(validation), rng, strata)
            return data.select_rows(rows[0]), data.select_rows(rows[1])
        if isinstance(validation, Iterator):
            raise ValueError("a generator lasts one evaluation: pass the function that makes it")
        is_pair = isinstance(validation, tuple) or (
            isinstance(validation, list) and len(validation) == 2 and is_array_like(validation[0])
        )
        reader = DataReader(self.model_with_loss, self.encoding)
        try:
            held_out = (
                reader.read_data(*validation[:3]) if is_pair else reader.read_data(validation)
            )
            # An iterable is read once in full, so that an invalid batch raises before training.
            for part in held_out:
                if isinstance(data, Dataset):
                    self._check_compatible(data, part)
        except (ValueError, TypeError) as error:
            error.add_note("This is in the validation data.")
            raise
        return data, held_out

    def _check_inferred_classes(self, dry_run: DryRun, classes: np.ndarray, y: Data) -> None:
        """Raise unless the sorted distinct labels of `y` can be taken as the model's classes."""
        class_count = dry_run.class_count
        columns = get_column_names(y) or ([y.name] if getattr(y, "name", None) else [])
        name = f"y (column {', '.join(map(repr, columns))})" if columns else "y"
        found = f"{name} has the {len(classes)} distinct label(s) {format_labels(classes.tolist())}"
        if self.model_with_loss.task.type == "regression":
            raise ValueError(
                f"{found}, which are text, but the loss is for regression. Parse them as numbers."
            )
        if class_count is None:
            if LossProbe(self.model_with_loss, sample_rows(dry_run.data)).ignores_label_order():
                return
            raise ValueError(
                f"{found}, but the loss does not appear to use them as classes. If they are "
                "quantities, parse them as numbers. If they are classes, list them in "
                "Trainer(classes=)."
            )
        if len(classes) > class_count:
            raise ValueError(
                f"{found}, but the model's outputs distinguish {class_count} classes. If they are "
                "quantities, parse them as numbers. If they are classes, correct any misspelled "
                "label, give the model an output per class, and list them in Trainer(classes=)."
            )
        if len(classes) < (2 if self.is_training else class_count):
            raise ValueError(
                f"{found}, but the model distinguishes {class_count} classes, and no fit has "
                "defined which output belongs to which. List them all, in the order of the "
                "outputs, in Trainer(classes=)."
            )

    def _get_strata(self, target: np.ndarray | None) -> np.ndarray | None:
        """Return `target` if it has a class for each row. For a hand-written loss, integers
        count."""
        if target is None or target.size != len(target) or not is_integral(target):
            return None
        task, is_user_loss = self.model_with_loss.task, not self.model_with_loss.loss_is_builtin
        uses_dtype = not task.is_builtin or (is_user_loss and self.encoding.has_version_1_split)
        has_classes = target.dtype.kind != "f" if uses_dtype else task.is_classification
        return target if has_classes or self.encoding.classes is not None else None

    def _check_compatible(self, data: Dataset, other: Dataset) -> None:
        if (count := data.input_count) != other.input_count:
            raise ValueError(
                f"the model gets {count} input(s) in training, not {other.input_count}"
            )
        # Other shapes may be valid, such as longer sequences. A built-in loss has been tried.
        shapes = [[x.shape[1:] for x in part.arrays[:count]] for part in (data, other)]
        if not self.model_with_loss.loss_is_builtin and shapes[0] != shapes[1]:
            DryRun(self.model_with_loss, other).compute_loss(np.array([0, len(other) - 1]))


def _append_class_hint(error: Exception, labels: list[object], class_count: int | None) -> None:
    """Add the labels that were found, and the remedy, to an error about a label's range."""
    hint = f"The labels are {(listed := format_labels(labels))}. "
    if len(labels) == class_count:
        hint += f"If these are the classes, in output order, pass Trainer(classes={listed})."
    else:
        hint += (
            f"The model distinguishes {class_count} classes. Correct the labels or the number of "
            "outputs, and list the label of each output in Trainer(classes=)."
        )
    if isinstance(error, TargetError):
        error.problem = f"{error.problem.rstrip('.')}. {hint}"
    else:
        error.args = (f"{error}. {hint}",)
