"""`minimize`: validate the arguments, and set up a `MinimizeLoop`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import problems
from ..autodiff import Tensor, random
from ..autodiff.context import override_context
from ..autodiff.tree import Tree
from ..checks import check_bool_or_auto, check_choice, check_count
from ..objective import CompiledObjective
from ..optim.registry import Method, get_method_name
from ..optim.result import Result
from ..sampling import SAMPLINGS
from ..stopwatch import Stopwatch
from .black_box import Jac
from .loop import Callback, MinimizeLoop
from .methods import make_optimizer
from .objectives import Function, Objectives
from .observer import Observer
from .termination import DEFAULT_TOL
from .variables import Variables


def minimize(
    f: Function,
    x0: Tree = None,
    method: Method = "lbfgs",
    *,
    args: object = (),
    bounds: Any = None,
    jac: Jac | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    callback: Callback | None = None,
    record: Sequence[str] = (),
    record_every: int = 1,
    batch_size: int | None = None,
    sampling: str = "shuffle",
    average: bool | int = False,
    seed: int | None = None,
    compile: bool | str = "auto",
    **options: object,
) -> Result:
    """Find a local minimum of `f(x, *args)` from `x0`, in float64.

    Args:
        f: a function that takes x as a Tensor, and returns a scalar.
        x0: a number, an array of any shape, or a tree of them, in whose structure `f` gets x. The
            default is `f.x0`, which `problems` provide.
        method: a name such as "lbfgs" or "adam", or an optimizer class.
        args: further arguments of `f` and `jac`.
        bounds: a (low, high) pair for each variable, with None for no bound; one pair for all; a
            `scipy.optimize.Bounds`; or such bounds for each leaf, in a tree like `x0`. `x0` is
            projected onto them, and `f` is never evaluated outside them.
        jac: the gradient, for an `f` of plain arrays: a function like `f`, True if `f` returns
            (value, gradient), or "3-point" for finite differences. By default it is autodiff.
        max_iter: the iteration limit; by default 10,000, or 50 per variable if that is more.
        tol: the relative tolerance; by default 1e-8. With 0, all `max_iter` steps run.
        callback: called with each new iterate. It stops the run by returning True or by raising
            StopIteration.
        record: the quantities to store in `result.records`, as in `Trainer.fit`.
        record_every: the number of steps between records.
        batch_size: the number of rows of a `problems.FiniteSum` per step; by default all.
        sampling: how batches are drawn: "shuffle" or "replacement".
        average: report the running mean of the iterates: all (True), or those after that step.
        seed: seeds the batches, and any `mg.rand` in `f`.
        compile: "auto" compiles `f` if it is proven pure, and otherwise runs it in Python. True
            raises `CompilationError` instead. False never compiles.
        **options: the optimizer's hyperparameters, such as `lr`.

    Returns:
        A `Result`. Check its `success` or `status`: a run that fails to converge does not raise.

    Raises:
        TypeError, ValueError: if an argument is invalid.
        GradientError: if `f` computes its result from `x.numpy()`, `x.item()` or the like, or
            if `jac` disagrees with `f`.

    >>> result = minimize(lambda x: (x[0] - 1) ** 2 + np.cosh(x[1] + 2), [0, 0], "newton")
    >>> result.success, result.x.round(6)
    (True, array([ 1., -2.]))
    >>> minimize(lambda p: (p["a"] + 1) ** 2, {"a": 3}, bounds={"a": (0, None)}).fun
    1.0
    """
    if not callable(f):
        raise TypeError(f"f must be a function, not {f!r}")
    if x0 is None and (x0 := getattr(f, "x0", None)) is None:
        raise TypeError("minimize needs a starting point x0")
    variables = Variables(x0)
    bounds = variables.parse_bounds(bounds)
    parameter = Tensor(variables.initial.copy(), requires_grad=True)
    max_iter = max(10_000, 50 * parameter.size) if max_iter is None else max_iter
    check_count("max_iter", max_iter, 0)
    check_count("average", average, 0)
    if not 0 <= (tol := DEFAULT_TOL if tol is None else tol) < 1:
        raise ValueError(f"tol must lie in [0, 1), not {tol}")
    check_bool_or_auto("compile", compile)
    check_count("record_every", record_every)
    check_choice("sampling", sampling, SAMPLINGS)
    check_count("batch_size", batch_size, optional=True)
    if batch_size is not None and not isinstance(f, problems.FiniteSum):
        raise TypeError(f"batch_size={batch_size} needs f to be a problems.FiniteSum, not {f!r}")
    if jac is not None:
        if not (callable(jac) or jac is True or (isinstance(jac, str) and jac == "3-point")):
            raise ValueError(f'jac must be None, a function, True or "3-point", not {jac!r}')
        if compile is True or batch_size is not None:
            raise ValueError("with jac, f takes arrays: omit compile=True and batch_size")
    optimizer = make_optimizer(method, parameter, options)
    if bounds is not None:
        parameter.array.flat = bounds.project(parameter.array.ravel())
    args = args if isinstance(args, tuple) else (args,)
    average_after = None if average is False else 0 if average is True else average
    if seed is None:
        key = random.generate_key()
    else:
        key = np.random.SeedSequence(seed).generate_state(1, np.uint64)

    with Stopwatch() as stopwatch, override_context(in_transform=True), np.errstate(all="ignore"):
        objectives = Objectives(
            f, args, parameter, batch_size, sampling, key.item(), compile, variables, bounds, jac
        )
        observer = Observer(objectives, optimizer, record, record_every) if record else None
        loop = MinimizeLoop(objectives, optimizer, tol, average_after, observer, stopwatch)
        status = loop.run(max_iter, callback)
    result = loop.make_result(status, get_method_name(method))
    if isinstance(objectives.full, CompiledObjective):
        objectives.full.release()
    return result
