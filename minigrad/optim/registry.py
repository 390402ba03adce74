"""The optimizers by method name, for `minimize`, `lab` and the scikit-learn estimators."""

from collections.abc import Callable

from .adadelta import Adadelta
from .adagrad import Adagrad
from .adam import Adam, AdamW
from .conjugate_gradient import ConjugateGradient
from .lbfgs import LBFGS
from .levenberg_marquardt import LevenbergMarquardt
from .muon import Muon
from .newton import Newton
from .newton_cg import NewtonCG
from .optimizer import Optimizer
from .rmsprop import RMSprop
from .sgd import SGD
from .steepest_descent import SteepestDescent
from .svrg import SVRG

type OptimizerFactory = Callable[..., Optimizer]
type Method = str | OptimizerFactory

# Method name -> (optimizer class, the hyperparameters that the name implies).
METHODS: dict[str, tuple[type[Optimizer], dict[str, object]]] = {
    "sgd": (SGD, {}),
    "momentum": (SGD, {"momentum": 0.9}),
    "nesterov": (SGD, {"momentum": 0.9, "nesterov": True}),
    "adagrad": (Adagrad, {}),
    "rmsprop": (RMSprop, {}),
    "rmsprop-nesterov": (RMSprop, {"momentum": 0.9, "nesterov": True}),
    "adadelta": (Adadelta, {}),
    "adam": (Adam, {}),
    "adamw": (AdamW, {}),
    "muon": (Muon, {}),
    "svrg": (SVRG, {}),
    "steepest-descent": (SteepestDescent, {}),
    "cg": (ConjugateGradient, {}),
    "newton": (Newton, {}),
    "newton-cg": (NewtonCG, {}),
    "lbfgs": (LBFGS, {}),
    "lm": (LevenbergMarquardt, {}),
}


def resolve_method(
    method: Method, argument_name: str = "method"
) -> tuple[OptimizerFactory, dict[str, object]]:
    """Look up the optimizer for a method name. A class or factory resolves to itself.

    Args:
        method: a key of `METHODS` in any letter case, an optimizer class, or a function
            `(params, **hyperparameters) -> Optimizer`.
        argument_name: the caller's name for `method`, for error messages.

    Returns:
        The optimizer class or factory, and a new dict of its default hyperparameters.

    Raises:
        ValueError: if `method` is an unknown name.
        TypeError: if `method` is neither a string nor callable.
    """
    if callable(method):
        return method, {}
    if not isinstance(method, str):
        raise TypeError(
            f"{argument_name} must be a name or an optimizer class, not {method!r}. "
            "Pass the class and its hyperparameters separately, such as optim.Adam and lr=0.1."
        )
    if method.lower() not in METHODS:
        names = ", ".join(METHODS)
        raise ValueError(f"there is no {argument_name} {method!r}; choose from {names}")
    optimizer_class, hyperparameters = METHODS[method.lower()]
    return optimizer_class, dict(hyperparameters)


def get_method_name(method: Method) -> str:
    """Return the lowercase method name, or the `__name__` of an optimizer class or factory."""
    return method.lower() if isinstance(method, str) else getattr(method, "__name__", repr(method))
