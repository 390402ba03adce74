"""Attention (Vaswani et al., 2017). For L queries Q and S keys K of width E, and S values V,

    Y = softmax(Q Kᵀ / √E + B) V

Each row of Y is a weighted mean of the values. Every mask becomes a term of the bias B, which is -∞
where a query must not attend to a key.
"""

import functools
import math
from typing import Any

import numpy as np

from ..autodiff import Tensor, as_tensor, ops
from ..autodiff.offload import offload
from ..autodiff.ops.shape import Shape
from ..autodiff.promotion import Operand, promote
from . import init
from .dropout import check_probability, dropout
from .linear import Linear
from .module import Module, accept_factory_arguments
from .observation import active_log
from .padding import pad
from .parameter import Parameter
from .spatial import to_floating_input
from .targets import check_broadcast


def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return softmax(scale · Q Kᵀ + B) V, of shape (..., L, F).

    Args:
        query, key, value: Shapes (..., L, E), (..., S, E) and (..., S, F).
        attn_mask: Broadcasts to (..., L, S). A boolean mask is True where attention is *allowed*,
            and a floating mask is added to the scores. A query that may attend to no key gives 0.
        dropout_p: The dropout probability of the weights. It applies in any mode.
        is_causal: Whether query i attends only to the keys up to i.
        scale: By default 1/√E.
        enable_gqa: Whether each head of the keys and values, along axis -3, serves a group of
            consecutive query heads.

    Raises:
        ValueError: The shapes do not match.
        TypeError: `attn_mask` is neither boolean nor floating.
    """
    q, k, v = map(to_floating_input, promote(query, key, value))
    shapes = f"query {q.shape}, key {k.shape} and value {v.shape}"
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(f"attention needs (..., L, E), (..., S, E) and (..., S, F), not {shapes}")
    if enable_gqa:
        if min(q.ndim, k.ndim, v.ndim) < 3 or any(q.shape[-3] % x.shape[-3] for x in (k, v)):
            raise ValueError(f"enable_gqa needs head counts that divide the query's, not {shapes}")
        heads = np.arange(count := q.shape[-3])
        k, v = (ops.take(x, heads // (count // x.shape[-3]), -3) for x in (k, v))
    try:
        batch_shape = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    except ValueError:
        raise ValueError(f"the leading axes of {shapes} do not broadcast") from None
    biases = []
    if attn_mask is not None:
        biases.append(_convert_mask("attn_mask", attn_mask, q.dtype, allowed_value=True))
        check_broadcast("attn_mask", biases[0].shape, (*batch_shape, q.shape[-2], k.shape[-2]))
    causal = [create_causal_bias(q.shape[-2], k.shape[-2], q.dtype)] if is_causal else []
    if dropout_p:
        return dropout(_compute_weights(q, k, biases, causal, scale), dropout_p) @ v
    return _attend(q, k, v, biases, causal, scale)


@offload(2**13)
def _attend(q: Tensor, k: Tensor, v: Tensor, *arguments: Any) -> Tensor:
    return _compute_weights(q, k, *arguments) @ v


def create_causal_bias(query_count: int, key_count: int, dtype: np.dtype) -> Tensor:
    """Return the matrix that is 0 on and below the diagonal, and -∞ above it."""
    return as_tensor(np.triu(np.full((query_count, key_count), -np.inf, dtype), 1))


def _convert_mask(name: str, mask: Operand, dtype: np.dtype, allowed_value: bool) -> Tensor:
    """Return `mask` as a bias. A boolean mask allows attention where it equals `allowed_value`."""
    mask = as_tensor(mask)
    if mask.dtype.kind == "f":
        return as_tensor(mask, dtype)
    if mask.dtype != bool:
        raise TypeError(f"{name} must be boolean or floating, not {mask.dtype}")
    return ops.select(mask if allowed_value else ~mask, as_tensor(0.0, dtype), -np.inf)


def _compute_weights(
    q: Tensor, k: Tensor, biases: list[Tensor], causal: list[Tensor], scale: float | None = None
) -> Tensor:
    """Return the attention weights. Unlike `biases`, the `causal` bias excludes no entire row."""
    scores = (q * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)) @ k.mT
    if not biases:
        return ops.softmax(sum(causal, scores))
    bias = ops.atleast_1d(functools.reduce(ops.add, biases + causal))
    is_empty = ops.max(bias.detach(), -1, keepdims=True) == -np.inf  # its softmax would be NaN
    return ops.select(is_empty, 0, ops.softmax(scores + ops.select(is_empty, 0, bias)))


class MultiheadAttention(Module):
    """Attention in several heads, each on its own projections of the queries, keys and values.

    Args:
        embed_dim: The width E of the queries and of the output.
        num_heads: The number of heads H, which must divide E.
        dropout: The dropout probability of the attention weights.
        bias: Whether the projections have biases.
        add_bias_kv: Whether a trained key and value are appended to each sequence.
        add_zero_attn: Whether a key and a value of zeros are appended to each sequence.
        kdim, vdim: The widths of the keys and of the values; by default E.
        batch_first: Whether sequences have shape (N, L, E) instead of (L, N, E).

    >>> x = np.zeros((32, 10, 16))
    >>> output, weights = MultiheadAttention(16, 4, batch_first=True)(x, x, x)
    >>> output.shape, weights.shape
    ((32, 10, 16), (32, 10, 10))
    """

    @accept_factory_arguments
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"{embed_dim=} must be a positive multiple of {num_heads=}")
        check_probability(dropout)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def create_parameter(is_present: bool, *shape: int) -> Any:
            return Parameter(np.zeros(shape, np.float32)) if is_present else None

        is_packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = create_parameter(is_packed, 3 * embed_dim, embed_dim)
        self.q_proj_weight = create_parameter(not is_packed, embed_dim, embed_dim)
        self.k_proj_weight = create_parameter(not is_packed, embed_dim, self.kdim)
        self.v_proj_weight = create_parameter(not is_packed, embed_dim, self.vdim)
        self.in_proj_bias = create_parameter(bias, 3 * embed_dim)
        self.bias_k = create_parameter(add_bias_kv, 1, 1, embed_dim)
        self.bias_v = create_parameter(add_bias_kv, 1, 1, embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize as PyTorch does: Glorot's distributions, and zero biases."""
        initializers: dict[int, Any] = {
            1: init.zeros_,
            2: init.xavier_uniform_,
            3: init.xavier_normal_,
        }
        for p in self.parameters(recurse=False):
            initializers[p.ndim](p)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        key_padding_mask: Operand | None = None,
        need_weights: bool = True,
        attn_mask: Operand | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        """Return the output, in the shape of `query`, and the attention weights or None.

        A boolean mask is True where attention is *excluded*, and a floating mask is added to the
        scores. A query that may attend to no key has weights of 0.

        Args:
            query, key, value: Sequences of L, S and S steps. Without a batch axis they are one
                example, and the other shapes have no N.
            key_padding_mask: Shape (N, S).
            need_weights: Whether to return the weights.
            attn_mask: Shape (L, S) or (N · H, L, S).
            average_attn_weights: Whether the weights are (N, L, S), the mean over the heads,
                instead of (N, H, L, S).
            is_causal: Whether query i attends only to the keys up to i.
        """
        dtype = self.out_proj.weight.dtype
        inputs = [as_tensor(x, dtype) for x in (query, key, value)]
        self._check_shapes(*inputs)
        is_batched = inputs[0].ndim == 3
        is_time_first = is_batched and not self.batch_first
        if is_time_first and (log := active_log.get()) is not None:
            log.sequence_lengths.append(len(inputs[0]))

        q, k, v = self._project_inputs(inputs, query is key is value)
        q, k, v = (self._split_heads(x.swapaxes(0, 1) if is_time_first else x) for x in (q, k, v))
        score_shape = (*q.shape[:-1], k.shape[-2])
        biases = _convert_layer_masks(key_padding_mask, attn_mask, score_shape, dtype)
        causal = [create_causal_bias(q.shape[-2], k.shape[-2], dtype)] if is_causal else []
        if self.bias_k is not None or self.add_zero_attn:
            k, v = self._append_steps(k, self.bias_k), self._append_steps(v, self.bias_v)
            widths = 0, k.shape[-2] - score_shape[-1]
            biases, causal = ([pad(x, widths) for x in terms] for terms in (biases, causal))

        weights = dropout(_compute_weights(q, k, biases, causal), self.dropout, self.training)
        y = (weights @ v).swapaxes(-3, -2)
        y = self.out_proj((y.swapaxes(0, 1) if is_time_first else y).flatten(-2))
        if not need_weights:
            return y, None
        return y, weights.mean(-3) if average_attn_weights else weights

    def _check_shapes(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch_axis = int(not self.batch_first)
        if (
            query.ndim not in (2, 3)
            or query.ndim != key.ndim
            or key.shape[:-1] != value.shape[:-1]
            or (query.ndim == 3 and query.shape[batch_axis] != key.shape[batch_axis])
            or [x.shape[-1] for x in (query, key, value)] != [self.embed_dim, self.kdim, self.vdim]
        ):
            queries, keys = ("N, L", "N, S") if self.batch_first else ("L, N", "S, N")
            raise ValueError(
                f"MultiheadAttention with batch_first={self.batch_first} needs query ({queries}, "
                f"{self.embed_dim}), key ({keys}, {self.kdim}) and value ({keys}, {self.vdim}), "
                f"not {query.shape}, {key.shape} and {value.shape}"
            )

    def _project_inputs(self, inputs: list[Tensor], is_self_attention: bool) -> list[Tensor]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if is_self_attention:  # one large product instead of three
            return ops.split(ops.linear(inputs[0], weight, bias), 3, -1)
        separate_weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        weights = separate_weights if weight is None else ops.split(weight, 3)
        biases: list[Any] = [None] * 3 if bias is None else ops.split(bias, 3)
        return list(map(ops.linear, inputs, weights, biases))

    def _split_heads(self, x: Tensor) -> Tensor:
        """View (..., steps, E) as (..., H, steps, E / H)."""
        return x.reshape(*x.shape[:-1], self.num_heads, self.head_dim).swapaxes(-3, -2)

    def _append_steps(self, x: Tensor, trained_step: Tensor | None) -> Tensor:
        """Append the steps of `add_bias_kv` and `add_zero_attn` to the heads `x`."""
        if trained_step is not None:
            shape = (*x.shape[:-2], 1, self.head_dim)
            x = ops.concatenate(
                [x, ops.broadcast_to(self._split_heads(trained_step[0]), shape)], -2
            )
        return pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x


def _convert_layer_masks(
    key_padding_mask: Operand | None, attn_mask: Operand | None, shape: Shape, dtype: np.dtype
) -> list[Tensor]:
    """Return the masks of `MultiheadAttention` as biases that broadcast to the scores' `shape`."""
    *batch, head_count, query_count, key_count = shape
    biases = []
    if key_padding_mask is not None:
        bias = _convert_mask("key_padding_mask", key_padding_mask, dtype, allowed_value=False)
        if bias.shape != (expected := (*batch, key_count)):
            raise ValueError(f"key_padding_mask must have shape {expected}, not {bias.shape}")
        biases.append(bias.reshape(*batch, 1, 1, key_count))
    if attn_mask is not None:
        bias = _convert_mask("attn_mask", attn_mask, dtype, allowed_value=False)
        stacked = (math.prod(batch) * head_count, query_count, key_count)
        if bias.shape not in (stacked[1:], stacked):
            raise ValueError(
                f"attn_mask must have shape {stacked[1:]} or {stacked}, not {bias.shape}"
            )
        biases.append(bias if bias.ndim == 2 else bias.reshape(shape))
    return biases
