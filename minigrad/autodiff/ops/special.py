"""Special functions, with the values of `scipy.special`. In each partial derivative, y is the
result."""

import math
from collections.abc import Callable

import numpy as np
lazy from scipy import special as _special

from ...checks import check_count
from ..primitive import Floating, Primitive, Rule, Value, multiply_no_nan
from ..promotion import Operand, as_floating, promote
from ..tensor import Tensor
from .activations import log_sigmoid as log_expit
from .activations import sigmoid as expit
from .softmax import log_softmax, logsumexp, softmax
from .transcendental import erf, normal_cdf

__all__ = [
    "betaln", "digamma", "erf", "erfc", "erfcx", "erfinv", "expit", "gamma", "gammaln", "log_expit",
    "log_ndtr", "log_softmax", "logit", "logsumexp", "ndtr", "ndtri", "polygamma", "psi", "softmax",
    "xlog1py", "xlogy",
]  # fmt: skip

SQRT_2, SQRT_PI = math.sqrt(2), math.sqrt(math.pi)


class SpecialFunction(Primitive):
    """An elementwise function that has no SIMD formula, so compiled code calls it in Python.

    Args:
        name: The name of a ufunc of `scipy.special`, unless `function` is given.
        partials: For each input, `partial(y, *inputs, **params)`.
        function: Computes the result from arrays.
    """

    def __init__(
        self, name: str, *partials: Rule, function: Callable[..., np.ndarray] | None = None
    ) -> None:
        def forward(*inputs: np.ndarray, **params: int) -> np.ndarray:
            arrays = list(map(np.asarray, inputs))  # on Tensors, SciPy would call this primitive
            result = (function or getattr(_special, name))(*arrays, **params)
            return np.asarray(result, arrays[0].dtype)

        def create_rule(partial: Rule) -> Rule:
            return lambda g, *x, **params: multiply_no_nan.apply_in_rule(g, partial(*x, **params))

        rules = list(map(create_rule, partials))
        super().__init__(name, forward, rules, rules)

    def __call__(self, *inputs: Operand, **params: int) -> Tensor:
        if len(inputs) != len(self.vjp):
            raise TypeError(f"{self.name} takes {len(self.vjp)} operand(s), not {len(inputs)}")
        return self.apply(tuple(map(as_floating, promote(*inputs))), params)


# The gamma function, and the derivatives of its logarithm: ψ = (log Γ)'.

polygamma_p: SpecialFunction = SpecialFunction(
    "polygamma",
    lambda y, x, n: polygamma_p.apply_in_rule(x, n=n + 1),
    function=lambda x, n: (-1) ** (n + 1) * _special.gamma(n + 1) * _special.zeta(n + 1, x),
)
digamma = psi = SpecialFunction("digamma", lambda y, x: polygamma_p.apply_in_rule(x, n=1))
gammaln = SpecialFunction("gammaln", lambda y, x: digamma.apply_in_rule(x))
gamma = SpecialFunction("gamma", lambda y, x: y * digamma.apply_in_rule(x))
betaln = SpecialFunction(
    "betaln",
    lambda y, a, b: digamma.apply_in_rule(a) - digamma.apply_in_rule(a + b),
    lambda y, a, b: digamma.apply_in_rule(b) - digamma.apply_in_rule(a + b),
)


def polygamma(n: int, x: Operand) -> Tensor:
    """Return ψ⁽ⁿ⁾(x), the `n`-th derivative of `digamma`, for one integer `n` ≥ 0."""
    check_count("n", n, 0)
    return polygamma_p(x, n=int(n)) if n else digamma(x)


# The error function's tail, and the normal distribution function Φ with its density φ.

erfc = SpecialFunction("erfc", lambda y, x: -2 / SQRT_PI * np.exp(-x * x))
erfinv = SpecialFunction("erfinv", lambda y, x: SQRT_PI / 2 * np.exp(y * y))
erfcx = SpecialFunction("erfcx", lambda y, x: 2 * x * y - 2 / SQRT_PI)  # exp(x²) erfc(x)
ndtr = normal_cdf
ndtri = SpecialFunction("ndtri", lambda y, p: SQRT_2 * SQRT_PI * np.exp(0.5 * y * y))
# The derivative φ / Φ, in a form in which neither underflows.
log_ndtr = SpecialFunction(
    "log_ndtr", lambda y, x: SQRT_2 / SQRT_PI / erfcx.apply_in_rule(-x / SQRT_2)
)


# These have NumPy formulas, so they compile to kernels.


@np.errstate(divide="ignore", invalid="ignore")
def _compute_logit(p: Value) -> Value:
    # Near p = ½, the ratio rounds to 1, and its logarithm would lose the leading digits.
    return np.where(p < 0.25, np.log(p / (1 - p)), np.log1p((2 * p - 1) / (1 - p)))


def _define_log_product(name: str, log: np.ufunc, offset: int) -> Floating:
    """Return the primitive x log(`offset` + z), which is 0 where x is 0."""

    @np.errstate(divide="ignore", invalid="ignore")
    def forward(x: Value, z: Value) -> Value:
        return np.where((x == 0) & ~np.isnan(z), 0, x * log(z))

    return Floating(
        name,
        forward,
        lambda y, x, z: log(z),
        lambda y, x, z: multiply_no_nan.apply_in_rule(x, 1 / (offset + z)),
        is_singular=True,
    )


logit = Floating("logit", _compute_logit, lambda y, p: 1 / (p * (1 - p)), is_singular=True)
xlogy = _define_log_product("xlogy", np.log, 0)
xlog1py = _define_log_product("xlog1py", np.log1p, 1)
