"""The `Result` of a minimization, with its `Trace` and `Records`."""

from dataclasses import dataclass, field

import numpy as np

from ..autodiff.tree import Tree


class Trace(dict[str, np.ndarray]):
    """Columns of a run by name: `trace.loss` is `trace["loss"]`.

    A column about points (`x`, `loss`, `grad_norm`) has a row for the start and one for each
    iterate. A column about steps (`direction`, `step_length`, `beta`) has one row fewer: row k
    leads from point k to point k + 1. Where columns of vectors were thinned to save memory,
    `kept` holds the indices of the stored iterations.
    """

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in self:
            raise AttributeError(f"the trace has no {name!r}; it has {', '.join(self)}")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __repr__(self) -> str:
        return f"Trace({', '.join(f'{name}: {column.shape}' for name, column in self.items())})"


class Records(dict[str, np.ndarray]):
    """The output of `record=`: columns of equal length, which `pandas.DataFrame` accepts.

    The row of step k (0 first) has the loss, rate, gradient and curvature from before its update,
    and the weights and state from after it. `vectors[name]` has, for each row, a value for every
    parameter, flattened and in order; the column "name/parameter" is its root mean square.
    """

    def __init__(self) -> None:
        self.vectors: dict[str, np.ndarray] = {}


@dataclass(repr=False, eq=False)
class Result:
    """The outcome of a run. `status` is the termination reason, and `message` explains it."""

    x: Tree  # an array, unless x0 was a tree
    fun: float  # f(x)
    jac: Tree  # ∇f(x)
    status: str
    message: str
    method: str
    nit: int  # iterations
    nfev: int  # evaluations of f
    njev: int  # of its gradient
    nhev: int  # of curvature products
    seconds: float
    trace: Trace
    compiled: bool = field(default=False, kw_only=True)  # whether f was compiled
    fallback_reason: str | None = field(default=None, kw_only=True)  # the line that prevented it
    records: Records = field(default_factory=Records, kw_only=True)  # see `record=`

    @property
    def success(self) -> bool:
        return self.status == "converged"

    def __repr__(self) -> str:
        with np.printoptions(threshold=12):
            is_array = isinstance(self.x, np.ndarray)
            x = np.array2string(self.x, prefix=" " * 9) if is_array else str(self.x)
        rows = {
            "method": self.method,
            "success": self.success,
            "status": self.status,
            "message": self.message,
            "fun": f"{self.fun:.10g}",
            "x": x,
            "nit": f"{self.nit} (nfev {self.nfev}, njev {self.njev}, nhev {self.nhev})",
            "seconds": f"{self.seconds:.3g}",
        }
        return "\n".join(f"{name:>7}: {value}" for name, value in rows.items())
