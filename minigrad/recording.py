"""Collection of the per-step quantities that `record=` selects in `Trainer.fit` and `minimize`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from . import schedules
from .autodiff import Tensor
from .checks import check_count
from .optim import Objective, Optimizer
from .optim.result import Records
from .sampling import sample_independent_batch

RECORD_BYTES = 64 * 2**20  # above this size, every second row is dropped
NOISE_BATCH_COUNT = 8

NORM_NAMES = ("grad_norm", "update_norm")
KERNEL_COMPUTED_NAMES = ("loss", "lr", *NORM_NAMES, "layer_norms")  # need no return to Python
PROBE_NAMES = ("gradient_noise", "top_eigenvalue")
SCALAR_NAMES = (*KERNEL_COMPUTED_NAMES, *PROBE_NAMES)
VECTOR_NAMES = ("weights", "effective_step", "state")  # and the optimizer's state, by its names

type Probes = Mapping[str, Callable[[], float]]


class RecordCollector:
    """Collects `Records`. The driver calls `begin_chunk` and `end_chunk` around each chunk of
    steps, whose length is at most `count_steps_until_record`.

    Args:
        names: The quantities to record.
        every: The number of steps between rows.
        optimizer: Returns the current optimizer, which a callback may replace.
        labels: The name of each parameter, for column names.
    """

    def __init__(
        self,
        names: str | Iterable[str],
        every: int,
        optimizer: Callable[[], Optimizer],
        labels: Mapping[Tensor, str],
    ) -> None:
        check_count("record_every", every)
        self.names = [names] if isinstance(names, str) else list(names)
        self.every, self.optimizer, self.labels = every, optimizer, labels
        self.vector_names = self._get_vector_names() if self.names else []
        self.needs_norms = not set(self.names).isdisjoint((*NORM_NAMES, "layer_norms"))
        self.needs_python = not set(self.names).issubset(KERNEL_COMPUTED_NAMES)
        self.chunks: list[dict[str, np.ndarray]] = []
        self.byte_count = 0

    def _get_vector_names(self) -> list[str]:
        optimizer = self.optimizer()
        state = [name for states in optimizer.state.values() for name in states if name != "step"]
        has_rule = optimizer.rule is not None
        if has_rule:
            state += [n for g in optimizer.param_groups for n in optimizer.get_rule(g)[0].state]
        valid_names = [*SCALAR_NAMES, *VECTOR_NAMES, *dict.fromkeys(state)]
        for name in self.names:
            # The state names of an optimizer without a rule are unknown until its first step.
            if name not in valid_names and (has_rule or optimizer.full_batch):
                raise ValueError(
                    f"cannot record {name!r}; the valid names for this optimizer are {valid_names}"
                )
        names = [name for name in self.names if name not in SCALAR_NAMES]
        if len(names) * sum(p.array.nbytes for p in optimizer.params) > RECORD_BYTES // 2:
            raise ValueError(f"two rows of {names} would exceed the limit of {RECORD_BYTES} bytes")
        return names

    def count_steps_until_record(self, step: int) -> float:
        """Return the maximum length of the chunk that starts at `step`. A recorded step that needs
        probes or vectors is a chunk of length 1."""
        return (-step % self.every or 1) if self.needs_python else math.inf

    def begin_chunk(self, step: int, count: int, probes: Probes) -> None:
        """Read the learning rates of `count` steps from `step` on, and evaluate any probes."""
        self._row: dict[str, Any] = {}
        if "lr" in self.names:
            optimizer = self.optimizer()
            lr = optimizer.param_groups[0].get("lr")
            self._row["lr"] = schedules.values(np.nan if lr is None else lr, optimizer.steps, count)
        if self.needs_python and step % self.every == 0:
            with np.errstate(all="ignore"):
                self._row |= {name: [probes[name]()] for name in PROBE_NAMES if name in self.names}

    @np.errstate(all="ignore")  # the driver reports divergence
    def end_chunk(self, step: int, losses: np.ndarray, squared_norms: np.ndarray | None) -> None:
        """Append the chunk's rows. `squared_norms[i, p]` is (‖g‖², ‖Δθ‖²) of parameter p in its
        i-th step."""
        if not self.names or (first := -step % self.every) >= len(losses):
            return
        row, selected = self._row, np.arange(first, len(losses), self.every)
        if "loss" in self.names:
            row["loss"] = losses
        if squared_norms is not None:
            row |= self._compute_norms(squared_norms)
        if self.vector_names:
            row |= self._read_vectors()
        columns = {name: np.asarray(x)[selected] for name, x in row.items()}
        self._append_chunk({"step": step + selected, **columns})

    def _compute_norms(self, squared_norms: np.ndarray) -> dict[str, np.ndarray]:
        columns = {}
        for name, squares in zip(NORM_NAMES, squared_norms.T):  # by parameter, and then by step
            if name in self.names:
                columns[name] = np.sqrt(squares.sum(0))
            if "layer_norms" in self.names:
                for label, norms in zip(self._get_parameter_labels(), np.sqrt(squares)):
                    columns[f"{name}/{label}"] = norms
        return columns

    def _get_parameter_labels(self) -> list[str]:
        return [self.labels.get(p, str(i)) for i, p in enumerate(self.optimizer().params)]

    def _read_vectors(self) -> dict[str, Any]:
        optimizer = self.optimizer()
        row: dict[str, Any] = {}
        params, names = optimizer.params, [name for name in self.vector_names if name != "state"]
        if "state" in self.vector_names:
            names += [name for p in params for name in optimizer.state.get(p, ()) if name != "step"]
        readers = {"weights": optimizer.iterate, "effective_step": optimizer.effective_step}
        for name in dict.fromkeys(names):
            parts = []
            for p, label in zip(params, self._get_parameter_labels()):
                x = readers[name](p) if name in readers else optimizer.state.get(p, {}).get(name)
                x = np.nan if x is None else x.array if isinstance(x, Tensor) else x
                x = np.asarray(x, p.dtype)
                parts.append(np.broadcast_to(x, p.shape).ravel() if x.ndim == 0 else x.ravel())
                row[f"{name}/{label}"] = [math.sqrt(np.square(x, dtype=np.float64).mean())]
            row[name] = [np.concatenate(parts)]
        return row

    def _append_chunk(self, chunk: dict[str, np.ndarray]) -> None:
        self.chunks.append(chunk)
        self.byte_count += sum(x.nbytes for x in chunk.values())
        if len(self.chunks) >= 256 and len(self.chunks[-256]["step"]) < 256:  # limit the overhead
            self.chunks[-256:] = [_concatenate_chunks(self.chunks[-256:])]
        while self.byte_count > RECORD_BYTES:
            self.every *= 2
            columns = _concatenate_chunks(self.chunks)
            selected = columns["step"] % self.every == 0
            self.chunks = [{name: x[selected] for name, x in columns.items()}]
            self.byte_count = sum(x.nbytes for x in self.chunks[0].values())

    def get_records(self) -> Records:
        records = Records()
        for name, column in _concatenate_chunks(self.chunks).items():
            (records if column.ndim == 1 else records.vectors)[name] = column
        return records

    def state_dict(self) -> dict[str, Any]:
        return {"every": self.every, "columns": _concatenate_chunks(self.chunks)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.every = state["every"]
        if state["columns"]:
            self._append_chunk(state["columns"])


def _concatenate_chunks(chunks: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenate the rows. A column is NaN in the rows of a chunk that lacks it."""
    samples = {name: x for chunk in chunks for name, x in chunk.items()}

    def get_column(chunk: dict[str, np.ndarray], name: str) -> np.ndarray:
        shape = len(chunk["step"]), *samples[name].shape[1:]
        is_present = name in chunk and chunk[name].shape == shape
        return chunk[name] if is_present else np.full(shape, np.nan)

    return {name: np.concatenate([get_column(chunk, name) for chunk in chunks]) for name in samples}


def estimate_gradient_noise(
    create_objective: Callable[[np.ndarray, np.ndarray], Objective],
    row_count: int,
    batch_size: int,
    seed: int,
    step: int,
    sampling: str = "shuffle",
) -> float:
    """Estimate √E‖g - ḡ‖² at the current parameters, from `NOISE_BATCH_COUNT` batches.

    Args:
        create_objective: Returns the objective for the given row indices and random key.
        row_count, batch_size, seed, sampling: The run's arguments of `sample_batches`.
        step: The index of the step. Each step has other batches; sample 0 is never used.
    """
    gradients = []
    for index in range(1 + step * NOISE_BATCH_COUNT, 1 + (step + 1) * NOISE_BATCH_COUNT):
        rows, key = sample_independent_batch(row_count, batch_size, seed, index, sampling)
        gradients.append(create_objective(rows, key).value_and_gradient()[1])
    return math.sqrt(np.var(gradients, axis=0, ddof=1).sum())
