"""The fused loop around an optimizer's elementwise update rule. `step()`, `minimize` and compiled
training all use this kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from . import simd
from .calls import NONFINITE, KernelCall, split_range
from .compilation import compile_kernel
from .host import get_lane_count
from .simd import BOOL, FLOAT64, Arguments, Variable, as_simd


@dataclass(frozen=True)
class UpdateRule:
    """`rule(theta, g, *state, **hyperparameters)` returns the new theta and the new state."""

    rule: Callable[..., Any]
    state_count: int  # the number of state arrays
    hyperparameter_names: tuple[str, ...]  # the names of the rule's hyperparameters

    @cached_property
    def argument_names(self) -> tuple[str, ...]:
        """The hyperparameters that the kernel reads, in order. If "skip_nonfinite" is 1, an
        element whose update is not finite stays unchanged, and the kernel returns NONFINITE."""
        return tuple(dict.fromkeys((*self.hyperparameter_names, "weight_decay", "skip_nonfinite")))

    def apply(
        self, call: Callable, old: Sequence[Any], g: Any, hyperparameters: Mapping[str, Any]
    ) -> tuple[list[Any], Any]:
        """Apply the rule through `call` to `old` = (theta, *state) and the gradient `g`, which are
        SimdValues or arrays. Return the new (theta, *state), and the mask of nonfinite elements."""
        theta, *state = old
        if "weight_decay" not in self.hyperparameter_names:
            g = g + hyperparameters["weight_decay"] * theta  # the gradient of the penalty (λ/2)‖θ‖²
        keywords = {name: hyperparameters[name] for name in self.hyperparameter_names}
        new = call(self.rule, theta, g, *state, **keywords)
        if len(new) != len(old) or any(x is None for x in new):
            raise TypeError(
                f"the rule must return theta and then its {self.state_count} state value(s)"
            )
        return list(new), ~np.isfinite(sum(new[1:], new[0]))


def emit_update(args: Arguments, update: UpdateRule, dtype: np.dtype, compute_norms: bool) -> None:
    simd.codegen_context.float_dtype, lane_count = dtype, get_lane_count(dtype)
    table = args.read_pointer(FLOAT64)
    hyperparameters = {name: table[i] for i, name in enumerate(update.argument_names)}
    skip_index = update.argument_names.index("skip_nonfinite")
    found_nonfinite = Variable(as_simd(False, BOOL))
    with simd.flush_subnormals():  # an inactive unit's moments decay to subnormal numbers
        for p in simd.for_range(args.read_integer()):
            fields = Arguments(args.cursor + p * (4 + update.state_count))
            length = fields.read_integer()
            squared_norms, gradient = fields.read_pointer(FLOAT64), fields.read_pointer(dtype)
            arrays = [fields.read_pointer(dtype) for _ in range(1 + update.state_count)]
            accumulators = [
                Variable(as_simd(0, dtype, lane_count)) for _ in range(2 * compute_norms)
            ]
            for i, count in simd.for_each_vector(length, lane_count):
                g, *old = [(x + i).load(lane_count, count) for x in (gradient, *arrays)]
                new, is_nonfinite = update.apply(simd.predicate_branches, old, g, hyperparameters)
                for x, result in zip(arrays, new):
                    (x + i).store(result, count)
                is_active: Any = True if count is None else simd.make_prefix_mask(count, lane_count)
                any_nonfinite = (is_nonfinite & is_active).any()
                with simd.if_then(any_nonfinite), simd.if_then(table[skip_index] != 0):
                    found_nonfinite.set(True)
                    for x, before, after in zip(arrays, old, new):
                        (x + i).store(np.where(is_nonfinite, before, after), count)  # type: ignore[arg-type]
                for total, v in zip(accumulators, (g, new[0] - old[0])):
                    previous, square = total.get(), v * v
                    square = square if count is None else np.where(is_active, square, 0)
                    total.set(previous + square)
            for j, total in enumerate(accumulators):
                squared_norms[j] = total.get().reduce_lanes(np.add)
    simd.return_status_if(found_nonfinite.get(), NONFINITE)


def make_update_call(
    rule: UpdateRule,
    hyperparameters: np.ndarray,
    parameters: Sequence[Sequence[np.ndarray]],
    squared_norms: Sequence[np.ndarray] | None = None,
    thread_count: int = 1,
) -> KernelCall:
    """Return the call that applies `rule` to each parameter, in place.

    Args:
        rule: The update rule.
        hyperparameters: The float64 values of `rule.argument_names`, which the kernel reads at run
        time.
        parameters: For each parameter, the contiguous arrays (g, theta, *state) of one dtype.
        squared_norms: For each parameter, a float64 output of shape (thread_count, 2), whose
        columns sum to
            ‖g‖² and ‖Δθ‖². If None, the norms are not computed.
        thread_count: The maximum number of tasks.
    """
    dtype = parameters[0][0].dtype
    cycles = 12 * sum(arrays[0].size for arrays in parameters) / get_lane_count(dtype)
    task_count = len(split_range(thread_count, cycles, thread_count))
    tasks: list[list[Any]] = [[hyperparameters, len(parameters)] for _ in range(task_count)]
    for p, arrays in enumerate(parameters):
        chunk_size = -(-arrays[0].size // (16 * task_count)) * 16
        for task_index, task in enumerate(tasks):
            start = task_index * chunk_size
            chunks = [x.reshape(-1)[start : start + chunk_size] for x in arrays]
            norms = 0 if squared_norms is None else squared_norms[p][task_index]
            task += [chunks[0].size, norms, *chunks]
    kernel = compile_kernel(emit_update, rule, dtype, squared_norms is not None)
    return KernelCall(kernel, tasks, cycles, f"update by {rule.rule.__name__}")
