"""The transformer (Vaswani et al., 2017).

A layer is a chain of residual blocks f: self-attention, in a decoder attention to the encoder's
output, and an MLP on each step. A block maps x to norm(x + f(x)), or with `norm_first` to
x + f(norm(x)) (Xiong et al., 2020). The masks are those of `MultiheadAttention`.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..autodiff import Tensor, as_tensor
from ..autodiff.promotion import Operand
from ..checks import check_choice, check_count
from . import init
from .activations import GELU, ReLU
from .attention import MultiheadAttention, create_causal_bias
from .containers import ModuleList
from .dropout import Dropout
from .linear import Linear
from .module import Module, accept_factory_arguments
from .normalization import LayerNorm

type Mask = Operand | None
type Activation = str | Callable[[Tensor], Tensor]


class _TransformerLayer(Module):
    has_cross_attention = False

    @accept_factory_arguments
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        if isinstance(activation, str):
            check_choice("activation", activation, ("relu", "gelu"))
            activation = ReLU() if activation == "relu" else GELU()
        attention_arguments = d_model, nhead, dropout, bias
        self.self_attn = MultiheadAttention(*attention_arguments, batch_first=batch_first)
        if self.has_cross_attention:
            self.multihead_attn = MultiheadAttention(*attention_arguments, batch_first=batch_first)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        for number in range(1, 3 + self.has_cross_attention):
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, bias=bias))
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.activation, self.norm_first = activation, norm_first

    def _apply_blocks(self, x: Operand, *blocks: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply the attention `blocks`, and then the MLP."""
        x = as_tensor(x, self.self_attn.out_proj.weight.dtype)
        for number, block in enumerate([*blocks, self._apply_mlp], 1):
            norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))
        return x

    def _apply_mlp(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _create_attention_block(
    attention: Module, memory: Operand | None, mask: Mask, padding_mask: Mask, is_causal: Any
) -> Callable[[Tensor], Tensor]:
    """Return the function that attends from x to `memory`, or to x itself if that is None."""

    def attend(x: Tensor) -> Tensor:
        source = x if memory is None else memory
        return attention(x, source, source, padding_mask, False, mask, is_causal=is_causal)[0]

    return attend


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention, then an MLP.

    Args:
        d_model: The number of features at each step.
        nhead: The number of attention heads, which must divide `d_model`.
        dim_feedforward: The width of the MLP.
        dropout: The dropout probability, in each block and on its output.
        activation: That of the MLP: "relu", "gelu" or a function.
        layer_norm_eps: The `eps` of the layer normalizations.
        batch_first: Whether sequences have shape (N, T, d_model) instead of (T, N, d_model).
        norm_first: Whether a block normalizes its input instead of the residual sum.
        bias: Whether the linear layers and the normalizations have biases.
    """

    def forward(
        self,
        src: Operand,
        src_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = False,
    ) -> Tensor:
        masks = src_mask, src_key_padding_mask, is_causal
        return self._apply_blocks(src, _create_attention_block(self.self_attn, None, *masks))


class TransformerDecoderLayer(_TransformerLayer):
    """Self-attention, attention to `memory`, then an MLP. See `TransformerEncoderLayer`."""

    has_cross_attention = True

    def forward(
        self,
        tgt: Operand,
        memory: Operand,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = False,
        memory_is_causal: bool | None = False,
    ) -> Tensor:
        target_masks = tgt_mask, tgt_key_padding_mask, tgt_is_causal
        memory_masks = memory_mask, memory_key_padding_mask, memory_is_causal
        return self._apply_blocks(
            tgt,
            _create_attention_block(self.self_attn, None, *target_masks),
            _create_attention_block(self.multihead_attn, memory, *memory_masks),
        )


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        check_count("num_layers", num_layers)
        self.layers = ModuleList([copy.deepcopy(layer) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _apply_layers(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """`num_layers` copies of `encoder_layer`, with its initial weights, then the optional `norm`.

    PyTorch's `enable_nested_tensor` and `mask_check` are ignored.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Operand,
        mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        return self._apply_layers(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    """`num_layers` copies of `decoder_layer`, with its initial weights, then the optional
    `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: Operand, memory: Operand, *args: Any, **kwargs: Any) -> Tensor:
        """The arguments are those of `TransformerDecoderLayer.forward`."""
        return self._apply_layers(tgt, memory, *args, **kwargs)


class Transformer(Module):
    """An encoder and a decoder, each with a final `LayerNorm`, and Glorot's initialization.

    Args:
        d_model, nhead, dim_feedforward, dropout, activation: See `TransformerEncoderLayer`.
        num_encoder_layers, num_decoder_layers: The depths of the two stacks.
        layer_norm_eps, batch_first, norm_first, bias: See `TransformerEncoderLayer`.
    """

    @accept_factory_arguments
    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        *,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        sizes: Any = d_model, nhead, dim_feedforward
        options: Any = dropout, activation, layer_norm_eps, batch_first, norm_first, bias
        norms = [LayerNorm(d_model, layer_norm_eps, bias=bias) for _ in range(2)]
        encoder_layer = TransformerEncoderLayer(*sizes, *options)
        self.encoder = TransformerEncoder(encoder_layer, num_encoder_layers, norms[0])
        decoder_layer = TransformerDecoderLayer(*sizes, *options)
        self.decoder = TransformerDecoder(decoder_layer, num_decoder_layers, norms[1])
        for p in self.parameters():
            if p.ndim > 1:
                init.xavier_uniform_(p)

    def forward(
        self,
        src: Operand,
        tgt: Operand,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: object = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """Return the causal mask for `sz` steps: -∞ above the diagonal, and 0 elsewhere."""
        return create_causal_bias(sz, sz, np.dtype(dtype or np.float32))
