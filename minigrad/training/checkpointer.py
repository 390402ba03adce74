"""Saving a `FitLoop` to a checkpoint, and resuming it after checking that it is the same run."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..serialization import FilePath, lock_path
from .checkpoint import read_checkpoint, write_checkpoint
from .divergence import DivergenceDetector
from .early_stopping import EarlyStopping
from .encoding import Encoding
from .fit_loop import FitLoop
from .history import History
from .run_identity import RunIdentity
from .snapshots import (
    create_snapshot,
    get_mutable_attributes,
    restore_snapshot,
    set_mutable_attributes,
)

_ENCODING_FIELDS = ("columns", "flat_target", "has_version_1_split")
_HISTORY_SERIES = ("loss", "epoch_steps", "seconds", "work", "val_loss", "val_steps")
_HISTORY_SCALARS = ("steps", "best_step", "compiled")


@contextmanager
def open_checkpoint(path: FilePath, resume: bool) -> Iterator[Checkpointer]:
    """Lock the file for one run, and read it if it exists.

    Raises:
        FileExistsError: Another run holds the lock, or the file exists and `resume` is false.
    """
    path = Path(path).expanduser().resolve()
    if not os.access(path.parent, os.W_OK):
        raise OSError(
            f"checkpoint={str(path)!r}: the directory {path.parent} does not exist or is not "
            "writable"
        )
    with lock_path(path):
        if path.exists() and not resume:
            raise FileExistsError(
                f"checkpoint={str(path)!r} exists. Pass resume=True to continue that run, or "
                "choose another path to start a new one."
            )
        yield Checkpointer(path, read_checkpoint(path) if path.exists() else None)


class Checkpointer:
    """Saves a run to `path`. `saved` is the state that the run resumes, or None for a new run."""

    def __init__(self, path: Path, saved: dict[str, Any] | None) -> None:
        self.path, self.saved = path, saved

    def get_seed_and_encoding(self) -> tuple[int, Encoding] | None:
        """Return the saved values that are needed to read the data, or None for a new run."""
        if (saved := self.saved) is None:
            return None
        classes = None if saved["classes"] is None else np.array(saved["classes"])
        fields = {name: saved[name] for name in _ENCODING_FIELDS}
        categories = dict(saved.get("categories", ()))  # earlier files have no such key
        return saved["seed"], Encoding(classes, categories=categories, **fields)

    def attach(self, loop: FitLoop) -> None:
        """Make `loop` save to the file, and load any saved state into it and its trainer.

        Raises:
            ValueError: The checkpoint is from a different run. Nothing has changed.
        """
        groups = loop.trainer.optimizer.param_groups
        self._identity, loop.save_checkpoint = RunIdentity(loop), self._save
        # These are the script's values. Whatever differs from them later is an override.
        self._initial_attributes = get_mutable_attributes(loop.trainer.model)
        self._scheduled = {(i, k) for i, g in enumerate(groups) for k in g if callable(g[k])}
        if self.saved is not None:
            self._resume(loop, self.saved)

    def _resume(self, loop: FitLoop, saved: dict[str, Any]) -> None:
        trainer = loop.trainer
        if differences := self._identity.find_differences(saved):
            raise ValueError(
                f"checkpoint={str(self.path)!r} is from a different run:\n  "
                + "\n  ".join(differences)
                + "\nTo resume it, undo these changes. To start a new run from its weights, call "
                "model.load_state_dict(mg.load(path)) and pass another checkpoint path."
            )
        restore_snapshot(trainer.model, trainer.optimizer, saved, strict=True)
        set_mutable_attributes(trainer.model, saved["attribute_overrides"])
        # No current value equals None, so these are saved as overrides again.
        self._initial_attributes |= dict.fromkeys(saved["attribute_overrides"])
        groups = trainer.optimizer.param_groups
        for index, name in saved["replaced_schedules"]:
            groups[index][name] = saved["optimizer"]["param_groups"][index][name]
            self._scheduled.add((index, name))
        trainer.epoch, trainer.steps = saved["epoch"], saved["steps"]
        loop.epoch_losses = [saved["epoch_losses"]]
        loop.epoch_batch_sizes = [saved["epoch_batch_sizes"]]
        loop.step_in_epoch, loop.seconds = len(saved["epoch_losses"]), saved["seconds"]
        loop.derivative_evaluation_count = saved["derivative_evaluation_count"]
        loop.history = History(
            **{name: series.tolist() for name, series in saved["history"].items()},
            val_metrics={name: series.tolist() for name, series in saved["val_metrics"].items()},
            **saved["history_scalars"],
        )
        if saved["divergence"] is not None:
            loop.divergence = DivergenceDetector(**saved["divergence"])
        # A run without `patience` saved no best weights, so the search for them restarts.
        if loop.patience is not None and saved["best"] is None and loop.history.best_step:
            loop.history.best_step = None
        else:
            loop.best_snapshot = None if loop.patience is None else saved["best"]
            state = saved["early_stopping"] | {"min_delta": loop.min_delta}
            loop.early_stopping = EarlyStopping(**state)
        for name, callback in _get_stateful_callbacks(loop):
            if name in saved["callbacks"]:
                callback.load_state_dict(saved["callbacks"][name])
        loop.record_collector.load_state_dict(saved["recording"])

    def _save(self, loop: FitLoop) -> None:
        trainer, history, encoding = loop.trainer, loop.history, loop.trainer._encoding
        state = create_snapshot(trainer.model, trainer.optimizer)
        with loop.sigint.defer_interrupts():  # it substitutes other weights temporarily
            state |= self._identity.get_state()
        state |= {
            "best": loop.best_snapshot,
            "early_stopping": asdict(loop.early_stopping),
            "divergence": asdict(loop.divergence),
            "seed": trainer.seed,
            "epoch": trainer.epoch,
            "steps": trainer.steps,
            "epoch_losses": np.concatenate(loop.epoch_losses),
            "epoch_batch_sizes": np.concatenate(loop.epoch_batch_sizes),
            "classes": None if encoding.classes is None else encoding.classes.tolist(),
            "categories": list(map(list, (encoding.categories or {}).items())),
            **{name: getattr(encoding, name) for name in _ENCODING_FIELDS},
            "history": {name: np.array(getattr(history, name)) for name in _HISTORY_SERIES},
            "val_metrics": {name: np.array(x) for name, x in history.val_metrics.items()},
            "history_scalars": {name: getattr(history, name) for name in _HISTORY_SCALARS},
            "derivative_evaluation_count": loop.derivative_evaluation_count,
            "seconds": loop.seconds,
            "callbacks": {name: c.state_dict() for name, c in _get_stateful_callbacks(loop)},
            "attribute_overrides": {
                name: value
                for name, value in get_mutable_attributes(trainer.model).items()
                if value != self._initial_attributes.get(name, value)
            },
            "replaced_schedules": [
                [index, name]
                for index, constants in enumerate(state["optimizer"].get("param_groups", ()))
                for name in constants
                if (index, name) in self._scheduled
            ],
            "recording": loop.record_collector.state_dict(),
        }
        write_checkpoint(self.path, state)


def _get_stateful_callbacks(loop: FitLoop) -> Iterator[tuple[str, Any]]:
    """Yield each callback that has `state_dict`, keyed by its class name and occurrence count."""
    counts: Counter[str] = Counter()
    for callback in loop.callbacks:
        if hasattr(callback, "state_dict"):
            counts[class_name := type(callback).__name__] += 1
            yield f"{class_name}.{counts[class_name]}", callback
