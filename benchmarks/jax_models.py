"""The models of user_models.py in JAX, with the layouts that XLA runs fastest on a CPU.

Each loss is a function of (params, state, *batch) that returns the loss and the new state. `params`
and `state` are dicts with PyTorch's names for the parameters and the buffers.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax


def convert_model(model):
    """Return the (params, state) of a minigrad model. Kernels become (in, out) or HWIO."""
    arrays, params = model.state_dict(), {}
    for name, _ in model.named_parameters():
        x = arrays.pop(name)
        if x.ndim == 4:
            x = x.transpose(2, 3, 1, 0)
        elif "weight" in name and "embedding" not in name:
            x = x.T
        params[name] = jnp.array(x)
    state = {name: jnp.array(x) for name, x in arrays.items() if x.dtype.kind == "f"}
    if "noise_scale" in state:
        state["key"] = jax.random.key(0)
    return params, state


def convert_data(x):
    """Images become NHWC."""
    return jnp.array(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x)


def apply_linear(params, name, x):
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]


def apply_normalization(params, name, x, mean, variance):
    normalized = (x - mean) * jax.lax.rsqrt(variance + 1e-5)
    return normalized * params[f"{name}.weight"] + params[f"{name}.bias"]


def apply_layer_norm(params, name, x):
    return apply_normalization(params, name, x, x.mean(-1, keepdims=True), x.var(-1, keepdims=True))


def apply_convolution(params, name, x, padding):
    axes = "NHWC", "HWIO", "NHWC"
    kernel = params[f"{name}.weight"]
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=axes)


def apply_max_pool(x):
    """A reshape, whose gradient is faster than that of `reduce_window`."""
    row_count, size, _, channel_count = x.shape
    return x.reshape(row_count, size // 2, 2, size // 2, 2, channel_count).max((2, 4))


def apply_residual_block(params, name, x):
    h = apply_linear(params, f"{name}.expand", apply_layer_norm(params, f"{name}.norm", x))
    return x + apply_linear(params, f"{name}.project", jax.nn.gelu(h, approximate=False))


def compute_cross_entropy(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


# These functions begin with the arguments of the model's constructor.


def apply_mlp(arguments, params, x):
    widths, activation, _ = arguments
    *hidden_indices, last_index = range(0, 2 * len(widths) - 2, 2)
    for index in hidden_indices:
        x = {"ReLU": jax.nn.relu, "Tanh": jnp.tanh}[activation](apply_linear(params, index, x))
    return apply_linear(params, last_index, x)


def compute_mlp_loss(arguments, params, state, x, labels):
    return compute_cross_entropy(apply_mlp(arguments, params, x), labels), state


def compute_lenet_loss(arguments, params, state, x, labels):
    for index, padding in [(0, "SAME"), (3, "VALID")]:
        x = apply_convolution(params, index, x, padding) + params[f"{index}.bias"]
        x = apply_max_pool(jax.nn.relu(x))
    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    for index in 7, 9:
        x = jax.nn.relu(apply_linear(params, index, x))
    return compute_cross_entropy(apply_linear(params, 11, x), labels), state


def compute_residual_mlp_loss(arguments, params, state, x, labels):
    _, _, depth, _ = arguments
    x = apply_linear(params, "stem", x)
    for index in range(depth):
        x = apply_residual_block(params, f"blocks.{index}", x)
    return compute_cross_entropy(apply_linear(params, "head", x), labels), state


def compute_transformer_loss(arguments, params, state, tokens, next_tokens):
    *_, head_count = arguments
    x = params["embedding.weight"][tokens] + params["positions"]
    for index in range(2):
        name = f"attentions.{index}"
        qkv = apply_linear(params, f"{name}.qkv", apply_layer_norm(params, f"{name}.norm", x))
        q, k, v = (part.reshape(*tokens.shape, head_count, -1) for part in jnp.split(qkv, 3, -1))
        y = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + apply_linear(params, f"{name}.project", y.reshape(x.shape))
        x = apply_residual_block(params, f"mlps.{index}", x)
    logits = apply_linear(params, "head", apply_layer_norm(params, "norm", x))
    return compute_cross_entropy(logits, next_tokens), state


def compute_pinn_loss(arguments, params, state, x, source):
    _, depth = arguments

    def compute_u(x):
        h = x[None]
        for index in range(depth):
            h = jnp.tanh(apply_linear(params, f"layers.{index}", h))
        return jnp.sin(np.pi * x) * apply_linear(params, "head", h)[0]

    u_xx = jax.vmap(jax.grad(jax.grad(compute_u)))(x[:, 0])
    return jnp.mean((u_xx - source[:, 0]) ** 2), state


def compute_lstm_loss(arguments, params, state, x, labels):
    def run_cell(carry, projected_input):
        h, c = carry
        i, f, g, o = jnp.split(projected_input + h @ params["lstm.weight_hh_l0"], 4, -1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    _, width, _ = arguments
    bias = params["lstm.bias_ih_l0"] + params["lstm.bias_hh_l0"]
    projected_inputs = x.swapaxes(0, 1) @ params["lstm.weight_ih_l0"] + bias
    zeros = jnp.zeros((len(x), width), x.dtype)
    (h, _), _ = jax.lax.scan(run_cell, (zeros, zeros), projected_inputs)
    return compute_cross_entropy(apply_linear(params, "head", h), labels), state


def compute_cnn_loss(arguments, params, state, x, labels):
    channel_counts, _ = arguments
    state = dict(state)
    for index in range(len(channel_counts)):
        x, name = apply_convolution(params, f"convolutions.{index}", x, "SAME"), f"norms.{index}"
        mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
        for key, value in {f"{name}.running_mean": mean, f"{name}.running_var": variance}.items():
            state[key] = 0.9 * state[key] + 0.1 * value
        x = jax.nn.relu(apply_normalization(params, name, x, mean, variance))
        if index == 1:
            x = apply_max_pool(x)
    return compute_cross_entropy(apply_linear(params, "head", x.mean((1, 2))), labels), state


def compute_vae_loss(arguments, params, state, x):
    key, noise_key = jax.random.split(state["key"])
    h = jax.nn.relu(apply_linear(params, "encoder", x))
    mean, log_variance = apply_linear(params, "mean", h), apply_linear(params, "log_variance", h)
    noise = jax.random.normal(noise_key, mean.shape)
    z = mean + state["noise_scale"] * jnp.exp(0.5 * log_variance) * noise
    logits = apply_linear(params, "head", jax.nn.relu(apply_linear(params, "decoder", z)))
    reconstruction = optax.sigmoid_binary_cross_entropy(logits, x).sum()
    divergence = -0.5 * jnp.sum(1 + log_variance - mean**2 - jnp.exp(log_variance))
    return (reconstruction + divergence) / len(x), state | {"key": key}


LOSSES = {
    "create_mlp": compute_mlp_loss,
    "create_lenet": compute_lenet_loss,
    "ResidualMLP": compute_residual_mlp_loss,
    "Transformer": compute_transformer_loss,
    "PINN": compute_pinn_loss,
    "LSTMClassifier": compute_lstm_loss,
    "CNN": compute_cnn_loss,
    "VAE": compute_vae_loss,
}


def make_step(workload, optimizer):
    """Return a function of (carry, batch) that returns the new carry and the loss. The carry is
    (params, state, the optimizer's state)."""
    compute_loss = partial(LOSSES[workload.model_name], workload.arguments)

    def run_step(carry, batch):
        params, state, moments = carry
        (loss, state), grads = jax.value_and_grad(compute_loss, has_aux=True)(params, state, *batch)
        updates, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(params, updates), state, moments), loss

    return run_step
