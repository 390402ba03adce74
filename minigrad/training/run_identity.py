"""`RunIdentity`: the arguments, data, model and loss that a resumed run must not change."""

from collections.abc import Container
from typing import Any

import numpy as np

from ..autodiff import Tensor
from . import model_description as models
from .batches import Batches, Stream
from .data_fingerprint import compute_fingerprints, find_data_differences
from .dataset import Dataset
from .fit_loop import FitLoop
from .snapshots import get_extra_parameters, get_mutable_attributes, set_mutable_attributes

SAMPLE_ROW_COUNT = 16  # a part of the checkpoint format


class RunIdentity:
    """Whatever changes during a run, as in a callback, cannot identify it, and is left out of the
    saved state from then on."""

    def __init__(self, loop: FitLoop) -> None:
        self.trainer, self.model_with_loss = loop.trainer, loop.trainer._model_with_loss
        batches, validation = loop.batches, loop.validation
        training = batches.data if isinstance(batches, Batches) else batches
        is_split = isinstance(validation, Dataset) and validation.rows is not None
        self.config = {  # the saved step within the epoch and the best score depend on these
            "training_row_count": len(training) if isinstance(training, Dataset) else None,
            "batch_size": batches.size if isinstance(batches, Batches) else None,
            "shuffle": bool(loop.trainer.shuffle),
            "validation_row_count": len(validation) if isinstance(validation, Dataset) else None,
            "validation": validation and ("a fraction" if is_split else "separate data"),
            "dtype": self.model_with_loss.dtype.name,
            "monitor": loop.monitor,
            "maximize": bool(loop.maximize),
            "record": sorted(loop.record_collector.names),
        }
        self.fingerprints = {
            "training": compute_fingerprints(training),
            "validation": {} if is_split else compute_fingerprints(validation),
        }
        self.description = models.describe_builtins(self.model_with_loss)
        self.batch = _choose_batch(training) or _choose_batch(validation)
        self.weights = self._copy_weights()
        self.results = self._compute_results(self.weights)

    def get_state(self) -> dict[str, Any]:
        """Return the identity at the current weights, as entries of a checkpoint."""
        current = models.describe_builtins(self.model_with_loss)
        self.description = {k: v for k, v in self.description.items() if current.get(k) == v}
        if self.results:
            old, new = self.results, self._compute_results(self.weights)
            unchanged = [name for name in new if np.array_equal(new[name], old.get(name, ()))]
            self.weights = self._copy_weights()
            self.results = _select_keys(self._compute_results(self.weights), unchanged)
        return {
            "config": self.config,
            "data": self.fingerprints,
            "description": self.description,
            "results": self.results,
        }

    def find_differences(self, saved: dict[str, Any]) -> list[str]:
        """Describe how this run differs from the checkpoint `saved`."""
        differences = [
            f"{name} was {saved['config'][name]!r}, and is now {value!r}"
            for name, value in self.config.items()
            if saved["config"].get(name, value) != value
        ]
        if "description" not in saved:  # version 1
            return differences
        for role, fingerprints in self.fingerprints.items():
            found = find_data_differences(saved["data"][role], fingerprints)
            differences += [f"in the {role} data, {difference}" for difference in found]
        arrays = saved["model"] | dict(enumerate(saved["extra_parameters"]))
        tensors = self._get_tensors()
        unsaved = dict(self.trainer.model.named_buffers()).keys() - self.trainer.model.state_dict()
        arrays |= {key: tensors[key].array for key in unsaved}
        if {k: x.shape for k, x in tensors.items()} != {k: x.shape for k, x in arrays.items()}:
            return differences  # `restore_snapshot` raises an error that lists the shapes
        differences += models.find_builtin_differences(saved["description"], self.description)
        if not differences and self.batch is not None:
            weights = {tensor: arrays[key] for key, tensor in tensors.items()}
            differences += models.find_result_differences(
                saved["results"], self._compute_results, weights
            )
        # What has changed earlier in the run remains excluded.
        self.description = _select_keys(self.description, saved["description"])
        self.results = _select_keys(self.results, saved["results"])
        return differences

    def _get_tensors(self) -> dict[str | int, Tensor]:
        """Return the model's parameters and buffers by name, and the extra parameters by index."""
        model = self.trainer.model
        extras = enumerate(get_extra_parameters(model, self.trainer.optimizer))
        return dict([*model.named_parameters(), *model.named_buffers(), *extras])

    def _copy_weights(self) -> models.Weights:
        return {tensor: tensor.array.copy() for tensor in self._get_tensors().values()}

    def _compute_results(self, weights: models.Weights) -> models.Results:
        if self.batch is None:
            return {}
        attributes = get_mutable_attributes(self.trainer.model)
        results = models.compute_results(self.model_with_loss, self.batch, weights)
        set_mutable_attributes(self.trainer.model, attributes)  # `forward` may count its calls
        return results


def _choose_batch(data: Dataset | Stream | None) -> Dataset | None:
    """Return a few rows that do not depend on the order of the batches, or None if `data` may yield
    different batches each time."""
    if data is None or (isinstance(data, Stream) and not isinstance(data.source, list | tuple)):
        return None
    indices = np.arange(SAMPLE_ROW_COUNT)
    samples = (x.copy_rows(indices * len(x.arrays[0]) // SAMPLE_ROW_COUNT) for x in data)
    return min(samples, key=lambda batch: [x.ravel().tolist() for x in batch.arrays])


def _select_keys[T](values: dict[str, T], keys: Container[str]) -> dict[str, T]:
    return {key: value for key, value in values.items() if key in keys}
