"""Runs a function of a batch over a data set, in evaluation mode: compiled if that is allowed."""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

import numpy as np

from ..autodiff import Tensor, as_tensor
from ..autodiff.ops.sparse import SparseShapeError
from ..compiler import CompiledFunction, CompileOptions, ExecutionError, TracedFunction, Tracer
from ..compiler.executable import KernelExecutable, run_concurrently, run_steps
from ..compiler.purity import Guard, trace_pure
from ..conversion import BYTES_PER_PASS
from ..kernels.host import get_thread_count
from .batch_arguments import get_batch_bindings, trace_batch
from .dataset import Dataset
from .model_with_loss import ModelWithLoss

MIN_BATCHES_FOR_THREADS = 64  # from so many on, each thread takes whole batches
MAX_CYCLES_PER_CALL = 100_000_000  # then Python is back, for Ctrl-C

type BatchFunction = Callable[[Sequence[Tensor]], object]


def choose_batch_size(data: Dataset) -> int:
    """Few enough rows that a layer's values stay in the cache. Images and sequences grow most."""
    return 256 if all(x.ndim <= 2 for x in data.arrays) else 64


class ForwardRunner:
    """Evaluates the model's "output" or the objective's "loss". One thread may use it at a time.

    fast_path  repeats the last call of `predict` on another array, or is None.
    """

    def __init__(self, model_with_loss: ModelWithLoss) -> None:
        self.model_with_loss = model_with_loss
        self.fast_path: FastPath | None = None
        self.fuses = False  # whether to compile kernels that are particular to a user's model
        self._functions: dict[str, CompiledFunction] = {
            name: CompiledFunction(is_required=model_with_loss.compile != "auto")
            for name in ("output", "loss")
        }
        self._output_shapes: dict[Hashable, tuple[int, ...]] = {}

    def map_batches(
        self, name: str, data: Dataset, rows: np.ndarray
    ) -> list[tuple[int, np.ndarray]]:
        """Return (batch size, stacked results) for the whole batches of `rows` and the
        remainder."""
        size = min(len(rows), choose_batch_size(data))
        end = len(rows) // size * size
        groups = [rows[:end].reshape(-1, size), rows[None, end:]]
        try:
            return [(x.shape[1], self._map(name, data, x)) for x in groups if x.size]
        except SparseShapeError:  # a graph network runs only on all of its nodes
            return [(len(rows), self._map(name, data, rows[None]))]

    def enable_fast_path(self, data: Dataset) -> None:
        """Prepare for more calls like the last one, if that was a single compiled batch."""
        variant, function = (
            self._get_variant("output", data, 1, len(data)),
            self._functions["output"],
        )
        if data.is_native and (executable := function.find_executable(variant)):
            dtype, shape = self.model_with_loss.input_dtype, self._output_shapes[variant]
            replica, guard = executable.get_replicas(2)[1], function.get_guard(variant)
            assert guard is not None
            self.fast_path = FastPath(replica, guard, data.arrays[0], shape, dtype)

    def _get_variant(
        self, name: str, data: Dataset, batch_count: int, batch_size: int
    ) -> tuple[CompileOptions, Hashable]:
        is_large, model_with_loss = batch_count >= MIN_BATCHES_FOR_THREADS, self.model_with_loss
        is_builtin = model_with_loss.model_is_builtin and name == "output"
        options = CompileOptions(
            hoist=True,
            shard=False,
            fuse=self.fuses or is_large or is_builtin or model_with_loss.compile != "auto",
            thread_count=1 if is_large else 0,  # for each executable
        )
        return options, (name, batch_size, *data.signature)

    def _map(self, name: str, data: Dataset, rows: np.ndarray) -> np.ndarray:
        model_with_loss, function = self.model_with_loss, self._functions[name]
        if not function.check_guards():
            self.fast_path = None
        if model_with_loss.may_compile():
            variant = self._get_variant(name, data, *rows.shape)
            trace = functools.partial(self._trace, variant, name, data, rows.shape[1])
            roots = model_with_loss.roots if name == "loss" else {"model": model_with_loss.model}
            trace = functools.partial(trace_pure, trace, roots, function.is_required)
            if executable := function.get_executable(variant, trace, options := variant[0]):
                is_replicated = options.thread_count == 1 and executable.is_serial
                replicas = executable.get_replicas(get_thread_count() if is_replicated else 1)
                with suppress(ExecutionError):  # Python raises the error, with its details
                    return _run_replicas(replicas, data, rows, self._output_shapes[variant])
        with model_with_loss.evaluating():
            return np.stack([self._call(name, data, data.gather_tensors(x)).array for x in rows])

    def _trace(
        self, variant: Hashable, name: str, data: Dataset, batch_size: int
    ) -> TracedFunction:
        with Tracer().activate() as tracer, self.model_with_loss.evaluating():
            output = self._call(name, data, trace_batch(tracer, data, batch_size))
            self._output_shapes[variant] = output.shape
            return tracer.finish([output])

    def _call(self, name: str, data: Dataset, batch: Sequence[Tensor]) -> Tensor:
        if name == "loss":
            return as_tensor(
                self.model_with_loss.batch_loss(batch, data.input_count, data.weighted)
            )
        if isinstance(output := self.model_with_loss.compute_output(batch), tuple | dict):
            raise TypeError(
                "predict and evaluate need a model that returns one Tensor. After a recurrent "
                "layer, put nn.LastOutput() or nn.AllOutputs(); for several outputs, use "
                "objective=."
            )
        return as_tensor(output)


def _run_replicas(
    replicas: Sequence[KernelExecutable], data: Dataset, rows: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the output of each batch `rows[i]`. Several replicas share the batches."""
    output = np.empty((len(rows), *shape), replicas[0].output_dtype)
    max_batches = MAX_CYCLES_PER_CALL // (replicas[0].cycles + 1)
    if not data.is_native:  # the rows are copied
        max_batches = min(
            max_batches, BYTES_PER_PASS // (len(replicas) * rows.shape[1] * data.row_bytes)
        )
    chunk_length = len(replicas) * max(1, int(max_batches))
    for replica in replicas:
        replica.run_prologue()
    for start in range(0, len(rows), chunk_length):
        arrays, chunk = get_batch_bindings(data, rows[start : start + chunk_length])
        for replica in replicas:
            replica.bind(arrays, {"rows": chunk, "output": output[start:]})
        if len(replicas) > 1:
            run_concurrently(replicas, len(chunk))
        elif error := run_steps(replicas, np.zeros(len(chunk), np.uint8))[1]:
            raise error
    return output


class FastPath:
    """Repeats a call of `predict` on a small array with two copies and one compiled call."""

    def __init__(
        self,
        executable: KernelExecutable,
        guard: Guard,
        X: np.ndarray,
        shape: tuple[int, ...],
        dtype: np.dtype,
    ) -> None:
        self.executable, self.guard = executable, guard
        self.input, self.rows = np.zeros(X.shape, X.dtype), np.arange(len(X))
        self.output = np.zeros(shape, executable.output_dtype)
        self.flat_input, self.max_value = self.input.ravel(), float(np.finfo(dtype).max)
        executable.bind({"array 0": self.input, "rows": self.rows, "output": self.output}, {})

    def __call__(self, X: np.ndarray) -> np.ndarray | None:
        """Return the model's output, or None if a guard fails and the general path must run."""
        if X.shape != self.input.shape or X.dtype != self.input.dtype or not self.guard.holds():
            return None
        self.input[...] = X
        if not abs(float(np.vdot(self.flat_input, self.flat_input))) < self.max_value:
            return None
        try:
            self.executable.run(with_prologue=True)
        except ExecutionError:
            return None
        return self.output.copy()
