"""What to write instead of the names of `torch.nn` that minigrad lacks."""

from collections.abc import Callable
from typing import NoReturn

from ..autodiff.missing import expand_names


def define_missing_method(name: str, equivalent: str) -> Callable[..., NoReturn]:
    """Return a method of `Module` that raises. A `__getattr__` would slow every attribute."""

    def raise_error(*args: object, **kwargs: object) -> NoReturn:
        raise AttributeError(f"minigrad has no Module.{name}: {equivalent}.")

    return raise_error


MODULE_EQUIVALENTS = expand_names({
    "cuda": "minigrad runs on the CPU, so omit the call",
    "half bfloat16": "use float() or double()",
    "register_forward_hook register_forward_pre_hook":
        "call the layers one at a time, or slice a Sequential: model[:3](x)",
    "register_full_backward_hook register_backward_hook":
        "use mg.autograd.grad(loss, activation), or Trainer.fit(record=...)",
})  # fmt: skip

LAYER_EQUIVALENTS = expand_names({
    "Conv3d ConvTranspose3d": "F.conv2d and F.conv_transpose2d take any number of axes",
    "MaxPool3d AvgPool3d AdaptiveAvgPool3d": "reshape the windows to axes, and use max or mean",
    "BatchNorm3d": "use BatchNorm1d on x.flatten(2)",
    "LazyLinear LazyConv1d LazyConv2d": "use the layer without Lazy, and pass its input size",
    "EmbeddingBag": "use Embedding, then sum or mean",
    "UpsamplingNearest2d UpsamplingBilinear2d": "use Upsample with that mode",
    "ZeroPad1d CircularPad1d CircularPad2d": "use F.pad",
    "PairwiseDistance": "use F.pairwise_distance",
    "Softmin": "use Softmax on -x",
    "Softmax2d": "use Softmax(dim=-3)",
    "MultiMarginLoss": "use nn.hinge_loss",
    "SoftMarginLoss": "use BCEWithLogitsLoss on the targets (y + 1) / 2",
    "MultiLabelSoftMarginLoss": "use BCEWithLogitsLoss",
    "DataParallel": "use the model itself, which compiled code runs on all cores",
})  # fmt: skip

FUNCTION_EQUIVALENTS = expand_names({
    "conv3d conv_transpose3d": "conv2d and conv_transpose2d take kernels with any number of axes",
    "batch_norm": "use nn.BatchNorm1d or nn.BatchNorm2d",
    "instance_norm": "use group_norm with a group for each channel",
    "bilinear": "use nn.Bilinear",
    "embedding_bag": "use embedding, then sum or mean",
    "upsample": "use interpolate",
    "softmin": "use softmax(-x)",
    "tanhshrink": "use x - tanh(x)",
    "threshold": "use mg.where(x > threshold, x, value)",
    "relu_ leaky_relu_ elu_": "assign the result of the function without the underscore",
    "multi_margin_loss": "use hinge_loss",
    "soft_margin_loss": "use binary_cross_entropy_with_logits on the targets (y + 1) / 2",
    "multi_head_attention_forward": "use nn.MultiheadAttention",
    "unfold": "for patches use reshape and permute, or conv2d with a stride",
})  # fmt: skip

SEQUENCE_EQUIVALENTS = expand_names({
    "pack_padded_sequence pad_packed_sequence pack_sequence PackedSequence":
        "run the layer on the padded batch, and take each last step with "
        "output[mg.arange(len(lengths)), lengths - 1]",
})  # fmt: skip
