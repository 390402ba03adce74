"""Random settings of layers, functions and losses, written once for minigrad and PyTorch.

A sampler maps a random generator to a `Case`. `lib` is either library.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch_comparison import sample_batch_shape, sample_choice, sample_sizes


class Case(NamedTuple):
    create_layer: Callable  # of `lib.nn`
    arrays: list  # the differentiable inputs
    call: Callable  # of (lib, layer, *inputs)


def convert_constants(lib, values):
    if isinstance(values, dict):
        return dict(zip(values, convert_constants(lib, values.values())))
    return [lib.tensor(x) if isinstance(x, np.ndarray) else x for x in values]


def define_layer_case(name, args, options, arrays, constants=(), **call_options):
    """The layer is called on `arrays`, then `constants`, then `call_options`."""

    def call_layer(lib, layer, *inputs):
        converted = convert_constants(lib, call_options)
        return layer(*inputs, *convert_constants(lib, constants), **converted)

    return Case(lambda nn: getattr(nn, name)(*args, **options), arrays, call_layer)


def define_function_case(name, arrays, *constants, **options):
    def call_function(lib, layer, *inputs):
        function = getattr(lib.nn.functional, name)
        return function(
            *inputs, *convert_constants(lib, constants), **convert_constants(lib, options)
        )

    return Case(lambda nn: nn.Identity(), arrays, call_function)


def define_loss_case(rng, function_name, class_name, arrays, constants=(), **options):
    """Return the loss as a function or as a class, with a random reduction."""
    options.setdefault("reduction", sample_choice(rng, "mean", "mean", "sum", "none"))
    if sample_flag(rng):
        return define_function_case(function_name, arrays, *constants, **options)

    def call_loss(lib, layer, *inputs):
        loss = getattr(lib.nn, class_name)(**convert_constants(lib, options))
        return loss(*inputs, *convert_constants(lib, constants))

    return Case(lambda nn: nn.Identity(), arrays, call_loss)


def sample_flag(rng):
    return sample_choice(rng, True, False)


def sample_flags(rng, *names):
    return {name: sample_flag(rng) for name in names}


def sample_images(rng, channel_count, axis_count, min_length=2):
    sizes = sample_sizes(rng, min_length, 7, axis_count)
    return rng.normal(size=(rng.integers(1, 4), channel_count, *sizes))


def sample_mask(rng, shape, allowed_value):
    """Return None, a floating mask, or a boolean one. The first key is always allowed."""
    is_allowed = rng.random(shape) < 0.6
    is_allowed[..., 0] = True
    scores = np.where(is_allowed, rng.normal(size=shape), -np.inf)
    return sample_choice(rng, None, is_allowed == allowed_value, scores)


# Attention


def sample_attention_function(rng):
    query_count, key_count, width, value_width = sample_sizes(rng, 1, 5, 4)
    batch = sample_choice(rng, (), (3,), (2, 4))
    is_grouped = len(batch) == 2 and sample_flag(rng)
    key_batch = (2, 2) if is_grouped else batch
    shapes = (
        (*batch, query_count, width),
        (*key_batch, key_count, width),
        (*key_batch, key_count, value_width),
    )
    mask = sample_mask(rng, (*batch[: sample_choice(rng, 0, 2)], query_count, key_count), True)
    if mask is not None and query_count > 1:
        mask[..., 1, :] = False if mask.dtype == bool else -np.inf  # a query without any key
    return define_function_case(
        "scaled_dot_product_attention",
        [rng.normal(size=shape) for shape in shapes],
        mask,
        is_causal=mask is None and sample_flag(rng),
        scale=sample_choice(rng, None, 0.7),
        enable_gqa=is_grouped,
    )


def sample_sequence(rng, batch, length, width, batch_first):
    return rng.normal(size=(*batch, length, width) if batch_first else (length, *batch, width))


def sample_multihead_attention(rng):
    head_count, head_width, query_count, key_count = sample_sizes(rng, 1, 3, 4)
    width, batch, is_self_attention = (
        head_count * head_width,
        sample_batch_shape(rng),
        sample_flag(rng),
    )
    options = sample_flags(rng, "bias", "add_bias_kv", "add_zero_attn", "batch_first")
    if is_self_attention:
        key_count = query_count
    elif sample_flag(rng):
        options |= {"kdim": 4, "vdim": 5}
    sizes = [(query_count, width), *[(key_count, options.get(k, width)) for k in ("kdim", "vdim")]]
    arrays = [sample_sequence(rng, batch, *size, options["batch_first"]) for size in sizes]
    stack = sample_choice(rng, (), (int(np.prod(batch)) * head_count,))
    call_options = sample_flags(rng, "need_weights", "average_attn_weights") | {
        "key_padding_mask": sample_mask(rng, (*batch, key_count), False),
        "attn_mask": sample_mask(rng, (*stack, query_count, key_count), False),
    }

    def call_layer(lib, layer, *inputs):
        inputs = inputs * 3 if is_self_attention else inputs
        output, weights = layer(*inputs, **convert_constants(lib, call_options))
        return output if weights is None else (output, weights)

    return Case(
        lambda nn: nn.MultiheadAttention(width, head_count, **options),
        arrays[:1] if is_self_attention else arrays,
        call_layer,
    )


def sample_transformer_options(rng):
    options = sample_flags(rng, "batch_first", "norm_first", "bias")
    activation = sample_choice(rng, "relu", "gelu", lambda x: x.tanh())
    return options | {"dim_feedforward": 5, "dropout": 0.0, "activation": activation}


def sample_encoder(rng):
    options, batch, length = (
        sample_transformer_options(rng),
        sample_batch_shape(rng),
        rng.integers(1, 5),
    )
    layer_count, has_norm, is_causal = rng.integers(3), sample_flag(rng), sample_flag(rng)
    mask = (
        np.triu(np.ones((length, length), bool), 1)
        if is_causal
        else sample_mask(rng, (length, length), False)
    )
    masks = mask, sample_mask(rng, (*batch, length), False)

    def create_layer(nn):
        layer, norm = (
            nn.TransformerEncoderLayer(6, 2, **options),
            nn.LayerNorm(6) if has_norm else None,
        )
        return nn.TransformerEncoder(layer, layer_count, norm, False) if layer_count else layer

    return Case(
        create_layer,
        [sample_sequence(rng, batch, length, 6, options["batch_first"])],
        lambda lib, layer, x: layer(x, *convert_constants(lib, masks), is_causal=is_causal),
    )


def sample_transformer(rng):
    options, batch = sample_transformer_options(rng), sample_batch_shape(rng)
    source, target = sample_sizes(rng, 1, 4, 2)
    shapes = (
        (source, source),
        (target, target),
        (target, source),
        (*batch, source),
        (*batch, target),
        (*batch, source),
    )
    arrays = [sample_sequence(rng, batch, n, 6, options["batch_first"]) for n in (source, target)]
    masks = [sample_mask(rng, shape, False) for shape in shapes]
    return define_layer_case(
        "Transformer", (6, 2, 1, sample_choice(rng, 1, 2)), options, arrays, masks
    )


# Layers on sequences and images


def sample_transposed_convolution(rng):
    axis_count, groups = sample_choice(rng, 1, 2), sample_choice(rng, 1, 1, 2, 3)
    in_channels, out_channels = (groups * n for n in sample_sizes(rng, 1, 3, 2))
    kernel, stride, dilation = (sample_sizes(rng, 1, n, axis_count) for n in (4, 3, 2))
    extra = tuple(int(rng.integers(max(s, d))) for s, d in zip(stride, dilation))
    padding = sample_sizes(rng, 0, 2, axis_count)
    args = (
        in_channels,
        out_channels,
        kernel,
        stride,
        padding,
        extra,
        groups,
        sample_flag(rng),
        dilation,
    )
    x = sample_images(rng, in_channels, axis_count, min_length=5)
    return define_layer_case(f"ConvTranspose{axis_count}d", args, {}, [sample_choice(rng, x, x[0])])


def sample_output_size(rng):
    size = sample_sizes(rng, 7, 9, 2)
    x = rng.normal(size=(2, 1, 3, 3))
    return define_layer_case(
        "ConvTranspose2d",
        (1, 2, 3, 3, 1),
        {},
        [x],
        output_size=sample_choice(rng, size, (2, 2, *size)),
    )


def sample_depthwise_convolution(rng):
    args = 4, sample_choice(rng, 4, 8), 3, sample_choice(rng, 1, 2), 1
    return define_layer_case("Conv2d", args, {"groups": 4}, [sample_images(rng, 4, 2)])


def sample_upsample(rng):
    axis_count = sample_choice(rng, 1, 2, 2, 3)
    smooth_modes = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][axis_count - 1]
    mode = sample_choice(rng, "nearest", "nearest-exact", "area", *smooth_modes, *smooth_modes)
    options = {"mode": mode, "align_corners": sample_flag(rng) if mode in smooth_modes else None}
    if sample_flag(rng):
        options["size"] = sample_sizes(rng, 1, 11, axis_count)
    else:
        options["scale_factor"] = sample_choice(rng, 2, 3, 0.5, 1.5, (1.7, 2.0, 0.8)[:axis_count])
        options["recompute_scale_factor"] = sample_choice(rng, None, True)
    return define_layer_case("Upsample", (), options, [sample_images(rng, 2, axis_count)])


def sample_pad(rng):
    axis_count, mode = (
        sample_choice(rng, 1, 2),
        sample_choice(rng, "constant", "reflect", "replicate", "circular"),
    )
    value = sample_choice(rng, None, 1.5) if mode == "constant" else None
    widths = sample_sizes(rng, -1, 2, 2 * axis_count)
    return define_function_case("pad", [sample_images(rng, 2, axis_count, 4)], widths, mode, value)


def sample_padding_layer(rng):
    name = sample_choice(rng, "ConstantPad", "ReflectionPad", "ReplicationPad", "ZeroPad")
    axis_count = 2 if name == "ZeroPad" else sample_choice(rng, 1, 2)
    args = (
        sample_choice(rng, 1, sample_sizes(rng, 0, 2, 2 * axis_count)),
        *[0.5] * (name == "ConstantPad"),
    )
    return define_layer_case(
        f"{name}{axis_count}d", args, {}, [sample_images(rng, 2, axis_count, 3)]
    )


def sample_adaptive_max_pool(rng):
    axis_count = sample_choice(rng, 1, 2)
    size = sample_choice(rng, 1, sample_sizes(rng, 1, 5, axis_count))
    tied = sample_images(rng, 2, axis_count).round()
    return define_layer_case(f"AdaptiveMaxPool{axis_count}d", (size,), {}, [tied])


def sample_group_norm(rng):
    group_count, group_size = sample_choice(rng, 1, 2, 3), sample_choice(rng, 3, 4)
    x = 2 + sample_images(rng, group_count * group_size, rng.integers(3))
    return define_layer_case(
        "GroupNorm", (group_count, x.shape[1], 1e-3, sample_flag(rng)), {}, [x]
    )


def sample_instance_norm(rng):
    x = sample_images(rng, 3, axis_count := sample_choice(rng, 1, 2), 3)
    options = sample_flags(rng, "affine")
    return define_layer_case(
        f"InstanceNorm{axis_count}d", (3,), options, [sample_choice(rng, x, x[0])]
    )


def sample_rms_norm(rng):
    x = sample_images(rng, 3, 1)
    args = (
        sample_choice(rng, x.shape[-1], x.shape[-2:]),
        sample_choice(rng, None, 1e-2),
        sample_flag(rng),
    )
    return define_layer_case("RMSNorm", args, {}, [x])


def sample_cell(rng):
    name, batch = sample_choice(rng, "RNNCell", "GRUCell", "LSTMCell"), sample_batch_shape(rng)
    input_size, hidden_size = sample_sizes(rng, 1, 4, 2)
    args = (
        input_size,
        hidden_size,
        sample_flag(rng),
        *[sample_choice(rng, "tanh", "relu")] * (name == "RNNCell"),
    )
    state = rng.normal(size=(sample_choice(rng, 0, 1 + (name == "LSTMCell")), *batch, hidden_size))
    return Case(
        lambda nn: getattr(nn, name)(*args),
        [rng.normal(size=(*batch, input_size)), *state],
        lambda lib, cell, x, *h: cell(x, cell(x, h[0] if len(h) == 1 else h or None)),
    )


def sample_weight_norm(rng):
    dim = sample_choice(rng, 0, 0, 1, None)
    return Case(
        lambda nn: nn.utils.weight_norm(nn.Conv1d(2, 3, 2), dim=dim),
        [sample_images(rng, 2, 1)],
        lambda lib, layer, x: layer(x),
    )


def sample_spectral_norm(rng):
    name, args = sample_choice(rng, ("Linear", (2, 3)), ("ConvTranspose1d", (2, 3, 2)))
    iteration_count, training = sample_choice(rng, 1, 2), sample_choice(rng, True, True, False)
    return Case(
        lambda nn: nn.utils.spectral_norm(
            getattr(nn, name)(*args), "weight", iteration_count
        ).train(training),
        [rng.normal(size=(3, 2, 2))],
        lambda lib, layer, x: (layer(x), layer(2 * x)),
    )


def define_activation_sampler(name, *args):
    def sample_activation(rng):
        return define_layer_case(name, args, {}, [4 * sample_images(rng, 4, rng.integers(3))])

    return sample_activation


def define_function_sampler(name, input_count, *args, **options):
    def sample_function(rng):
        arrays = 3 * rng.normal(size=(input_count, *sample_sizes(rng, 2, 4, 2)))
        return define_function_case(name, list(arrays), *args, **options)

    return sample_function


# Losses


def sample_class_loss(rng):
    shape = sample_choice(rng, (5, 4), (2, 4, 3), (2, 4, 2, 2))
    labels = rng.integers(4, size=(shape[0], *shape[2:]))
    options = {"weight": sample_choice(rng, None, 0.1 + rng.random(4))}
    ignore_index = sample_choice(rng, None, -100, -1, 0, 4)
    options |= {} if ignore_index is None else {"ignore_index": ignore_index}
    labels[rng.random(labels.shape) < 0.3] = options.get("ignore_index", -100)
    labels.flat[0] = 1
    names = sample_choice(rng, ("nll_loss", "NLLLoss"), ("cross_entropy", "CrossEntropyLoss"))
    options |= {"label_smoothing": sample_choice(rng, 0.0, 0.2)} if names[0] != "nll_loss" else {}
    return define_loss_case(rng, *names, [rng.normal(size=shape)], [labels], **options)


def sample_binary_loss(rng):
    shape = (*sample_batch_shape(rng), 3)
    names = sample_choice(
        rng,
        ("binary_cross_entropy", "BCELoss"),
        ("binary_cross_entropy_with_logits", "BCEWithLogitsLoss"),
    )
    target = rng.random(shape).round(sample_choice(rng, 0, 5))
    weight = sample_choice(rng, None, rng.random(3), rng.random(shape))
    return define_loss_case(rng, *names, [rng.uniform(0.1, 0.9, shape)], [target], weight=weight)


def sample_smooth_l1_loss(rng):
    arrays = list(rng.normal(size=(2, *sample_batch_shape(rng), 3)))
    return define_loss_case(
        rng, "smooth_l1_loss", "SmoothL1Loss", arrays, beta=sample_choice(rng, 0.0, 0.5, 1.0)
    )


def sample_kl_div(rng):
    p, q = rng.dirichlet(np.ones(4) * 3, (2, rng.integers(1, 4)))
    log_target, reduction = sample_flag(rng), sample_choice(rng, "batchmean", "mean", "sum", "none")
    arrays = [np.log(p), np.log(q) if log_target else q]
    return define_loss_case(
        rng, "kl_div", "KLDivLoss", arrays, reduction=reduction, log_target=log_target
    )


def sample_gaussian_nll_loss(rng):
    var = rng.uniform(0.1, 1, sample_choice(rng, (4, 3), (4, 1), (4,)))
    arrays = [*rng.normal(size=(2, 4, 3)), var]
    return define_loss_case(
        rng, "gaussian_nll_loss", "GaussianNLLLoss", arrays, full=sample_flag(rng), eps=0.3
    )


def sample_poisson_nll_loss(rng):
    counts, options = rng.poisson(2, (3, 2)).astype(float), sample_flags(rng, "log_input", "full")
    return define_loss_case(
        rng, "poisson_nll_loss", "PoissonNLLLoss", [0.5 + rng.random((3, 2))], [counts], **options
    )


def sample_triplet_loss(rng):
    options = {"margin": 0.5, "p": sample_choice(rng, 1.0, 2.0, 3.0), "swap": sample_flag(rng)}
    return define_loss_case(
        rng, "triplet_margin_loss", "TripletMarginLoss", list(rng.normal(size=(3, 5, 4))), **options
    )


def sample_pair_loss(rng):
    *names, shape = sample_choice(
        rng,
        ("margin_ranking_loss", "MarginRankingLoss", (2, 5)),
        ("cosine_embedding_loss", "CosineEmbeddingLoss", (2, 5, 3)),
    )
    return define_loss_case(
        rng, *names, list(rng.normal(size=shape)), [rng.choice([-1.0, 1.0], 5)], margin=0.1
    )


# For each sampler, the number of seeds that covers its settings.
SAMPLERS = {
    sample_attention_function: 16, sample_multihead_attention: 14, sample_encoder: 6,
    sample_transformer: 2, sample_transposed_convolution: 24, sample_output_size: 4,
    sample_depthwise_convolution: 3, sample_upsample: 50, sample_pad: 30, sample_padding_layer: 16,
    sample_adaptive_max_pool: 8, sample_group_norm: 8, sample_instance_norm: 6, sample_rms_norm: 8,
    sample_cell: 16, sample_weight_norm: 6, sample_spectral_norm: 6, sample_class_loss: 40,
    sample_binary_loss: 16, sample_smooth_l1_loss: 10, sample_kl_div: 16,
    sample_gaussian_nll_loss: 10, sample_poisson_nll_loss: 10, sample_triplet_loss: 10,
    sample_pair_loss: 10,
}  # fmt: skip
CASES = {sampler.__name__.removeprefix("sample_"): (sampler, n) for sampler, n in SAMPLERS.items()}
for name, *args in [
    ("PReLU",), ("PReLU", 4), ("CELU", 0.5), ("SELU",), ("SiLU", False), ("Mish",), ("ReLU6",),
    ("Hardtanh", -2.0, 1.5), ("Hardswish",), ("Softsign",), ("LogSigmoid",), ("GLU", 1),
]:  # fmt: skip
    CASES[f"{name}{args}"] = define_activation_sampler(name, *args), 3
for name, input_count, *args in [
    ("relu", 1, False), ("leaky_relu", 1, 0.2, False), ("elu", 1, 0.5, False),
    ("softplus", 1, 2, 3), ("normalize", 1), ("normalize", 1, 1, 0), ("cosine_similarity", 2),
    ("pairwise_distance", 2), ("huber_loss", 2, "sum", 0.5),
]:  # fmt: skip
    CASES[f"{name}{args}"] = define_function_sampler(name, input_count, *args), 2
CASES["Bilinear"] = (
    lambda rng: define_layer_case(
        "Bilinear", (2, 3, 4), {}, [rng.normal(size=(5, n)) for n in (2, 3)]
    ),
    2,
)
CASES["PixelShuffle"] = (
    lambda rng: define_layer_case("PixelShuffle", (2,), {}, [sample_images(rng, 8, 2)]),
    2,
)
