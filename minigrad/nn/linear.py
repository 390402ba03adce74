"""The fully connected layers."""

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.promotion import Operand, promote
from .module import Module, accept_factory_arguments, reset_uniform
from .parameter import Parameter


class Linear(Module):
    """y = x Wᵀ + b. W and b are initialized uniformly on ±1/√in_features, as in PyTorch.

    Args:
        in_features: The length of the last axis of x.
        out_features: The length of the last axis of y. W has shape (out_features, in_features).
        bias: Whether the layer has b.
    """

    @accept_factory_arguments
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        if in_features < 1 or out_features < 1:
            raise ValueError(f"{in_features=} and {out_features=} must be positive")
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter(np.zeros((out_features, in_features), np.float32))
        self.bias = Parameter(np.zeros(out_features, np.float32)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_uniform(self, self.in_features)

    def forward(self, x: Operand) -> Tensor:
        weight = self.weight
        array = weight.array
        if type(x) is not Tensor or x.array.dtype is not array.dtype:
            x = as_tensor(x, array.dtype)
        if x.array.shape[-1:] != array.shape[1:]:
            raise ValueError(
                f"Linear({self.in_features}, {self.out_features}) needs {self.in_features} "
                f"features along the last axis, but its input has shape {x.shape}"
            )
        return ops.linear(x, weight, self.bias)


def linear(x: Operand, weight: Operand, bias: Operand | None = None) -> Tensor:
    """Return x Wᵀ + b, for `weight` W of shape (out, in) and `bias` b of shape (out,)."""
    x, weight = promote(x, weight)
    y = x @ weight.T
    return y if bias is None else y + as_tensor(bias, y.dtype)


class Bilinear(Module):
    """yₖ = x₁ᵀ Wₖ x₂ + bₖ. W and b are initialized uniformly on ±1/√in1_features.

    Args:
        in1_features, in2_features: The lengths of the last axes of x₁ and x₂.
        out_features: The length of the last axis of y.
        bias: Whether the layer has b.
    """

    @accept_factory_arguments
    def __init__(
        self, in1_features: int, in2_features: int, out_features: int, bias: bool = True
    ) -> None:
        if min(shape := (out_features, in1_features, in2_features)) < 1:
            raise ValueError(f"{in1_features=}, {in2_features=}, {out_features=} must be positive")
        self.out_features, self.in1_features, self.in2_features = shape
        self.weight = Parameter(np.zeros(shape, np.float32))
        self.bias = Parameter(np.zeros(out_features, np.float32)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_uniform(self, self.in1_features)

    def forward(self, x1: Operand, x2: Operand) -> Tensor:
        weight = self.weight
        x1, x2 = as_tensor(x1, weight.dtype), as_tensor(x2, weight.dtype)
        if x1.shape[:-1] != x2.shape[:-1] or x1.shape[-1:] + x2.shape[-1:] != weight.shape[1:]:
            raise ValueError(
                f"Bilinear needs inputs of shapes (..., {self.in1_features}) and "
                f"(..., {self.in2_features}), not {x1.shape} and {x2.shape}"
            )
        products = (x1[..., None] * x2[..., None, :]).flatten(-2)
        return ops.linear(products, weight.flatten(1), self.bias)
