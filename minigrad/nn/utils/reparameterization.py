"""Weights that are computed from other parameters each time that a layer reads them."""

import functools
from collections.abc import Callable

from numpy.lib.array_utils import normalize_axis_index

from ...autodiff import Tensor, no_grad, ops
from ...autodiff.random import randn
from ...autodiff.tensor import assign_buffer
from ...checks import check_count
from ..module import Module
from ..parameter import Parameter
from ..similarity import normalize


def weight_norm[M: Module](module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Replace a weight by g v / ‖v‖, which separates its length from its direction (Salimans and
    Kingma, 2016). The new parameters are named `name` + "_g" and `name` + "_v".

    Args:
        module: The layer, which is changed in place and returned.
        name: The name of its parameter.
        dim: The axis along which each slice has its own g. None or -1 gives one g, as in PyTorch.

    Raises:
        ValueError: `module` has no parameter `name`.
    """
    weight = _get_weight(module, name)
    axes = None
    if dim not in (None, -1):
        axes = tuple(i for i in range(weight.ndim) if i != normalize_axis_index(dim, weight.ndim))
    _replace_weight(module, name, functools.partial(_compute_weight_norm, name=name, axes=axes))
    setattr(module, f"{name}_g", Parameter(_compute_norms(weight.detach(), axes)))
    setattr(module, f"{name}_v", weight)
    return module


def _compute_norms(v: Tensor, axes: tuple[int, ...] | None) -> Tensor:
    return ops.norm(v, None, axes, keepdims=axes is not None)


def _compute_weight_norm(module: Module, name: str, axes: tuple[int, ...] | None) -> Tensor:
    g, v = getattr(module, f"{name}_g"), getattr(module, f"{name}_v")
    return v * (g / _compute_norms(v, axes))


def spectral_norm[M: Module](
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Replace a weight by W / σ, where σ is the largest singular value of W (Miyato et al., 2018).

    The power method tracks the singular vectors u and v, and σ = uᵀ W v. W, u and v are named
    `name` + "_orig", "_u" and "_v".

    Args:
        module: The layer, which is changed in place and returned.
        name: The name of its parameter.
        n_power_iterations: The iterations each time that the weight is read in training mode.
        eps: The lower bound on the norms by which u and v are divided.
        dim: The axis of the outputs: by default 0, or 1 for a transposed convolution.

    Raises:
        ValueError: `module` has no parameter `name`.
    """
    check_count("n_power_iterations", n_power_iterations)
    weight = _get_weight(module, name)
    axis = int(getattr(module, "transposed", False)) if dim is None else dim
    matrix_shape = _flatten_to_matrix(weight, axis).shape
    _replace_weight(
        module,
        name,
        functools.partial(
            _compute_spectral_norm,
            name=name,
            axis=axis,
            iteration_count=n_power_iterations,
            eps=eps,
        ),
    )
    setattr(module, f"{name}_orig", weight)
    for suffix, length in zip("uv", matrix_shape):
        vector = normalize(randn(length, dtype=weight.dtype), dim=0)
        module.register_buffer(f"{name}_{suffix}", vector)
    return module


def _flatten_to_matrix(weight: Tensor, axis: int) -> Tensor:
    return ops.moveaxis(weight, axis, 0).reshape(weight.shape[axis], -1)


def _compute_spectral_norm(
    module: Module, name: str, axis: int, iteration_count: int, eps: float
) -> Tensor:
    weight, u_buffer, v_buffer = (getattr(module, f"{name}_{x}") for x in ("orig", "u", "v"))
    matrix = _flatten_to_matrix(weight, axis)
    u, v = u_buffer.copy(), v_buffer.copy()  # a later call may write the buffers before `backward`
    if module.training:
        with no_grad():
            for _ in range(iteration_count):
                v = normalize(u @ matrix, dim=0, eps=eps)
                u = normalize(matrix @ v, dim=0, eps=eps)
            assign_buffer(u_buffer, u)
            assign_buffer(v_buffer, v)
    return weight / (u @ (matrix @ v))


def _get_weight(module: Module, name: str) -> Parameter:
    if not isinstance(weight := vars(module).get(name), Parameter):
        names = [name for name, _ in module.named_parameters(recurse=False)]
        raise ValueError(
            f"{name=} is not one of the parameters of {type(module).__name__}: {names}"
        )
    return weight


def _replace_weight(module: Module, name: str, compute: Callable[[Module], Tensor]) -> None:
    delattr(module, name)
    module.__class__ = _create_subclass(type(module))
    vars(module).setdefault("_computed_weights", {})[name] = compute


class _Reparameterized(Module):
    """A mixin that computes the weights in `_computed_weights` when they are read."""

    def __getattr__(self, name: str) -> Tensor:
        if compute := vars(self).get("_computed_weights", {}).get(name):
            return compute(self)
        return object.__getattribute__(self, name)  # raises the usual error

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        # Pickle cannot find the generated class by its name.
        return _create_instance, type(self).__bases__[1:], vars(self)


def _create_subclass(layer_type: type[Module]) -> type[Module]:
    if issubclass(layer_type, _Reparameterized):
        return layer_type
    namespace = {"__module__": layer_type.__module__}
    return type(layer_type.__name__, (_Reparameterized, layer_type), namespace)


def _create_instance(layer_type: type[Module]) -> Module:
    return object.__new__(_create_subclass(layer_type))
