"""Benchmarks of training: `fit`, a step under `jit`, and an undecorated loop."""

from dataclasses import replace
from functools import partial

from contenders import (
    JaxFit,
    JaxLoop,
    MinigradFallback,
    MinigradFit,
    MinigradLoop,
    TorchFit,
    TorchLoop,
    get_torch_factories,
    set_up_contenders,
)
from report import HEADLINE_GROUP
from timing import Benchmark
from workloads import WORKLOAD_FACTORIES, create_lenet, create_mlp, create_workload, draw_mlp

# `torch.compile` supports neither `nn.LSTM` nor a second derivative. On the two smallest models,
# PyTorch's Python around a compiled call already takes longer than JAX's whole step.
TORCH_COMPILE_MODELS = "transformer", "CNN"


def make_training_benchmark(group, workload, factories, epoch_count=1, title=None):
    return Benchmark(
        group,
        title or workload.title,
        partial(set_up_contenders, workload, factories, epoch_count),
        step_count=epoch_count * workload.step_count,
        flops=workload.flops,
        reports_every_baseline=group == HEADLINE_GROUP,
    )


def truncate_data(workload, step_count):
    return replace(workload, data=[x[: step_count * workload.batch_size] for x in workload.data])


def make_benchmarks(rng):
    models = {name: create_workload(name, rng) for name in WORKLOAD_FACTORIES}
    small_fit = {"minigrad": MinigradFit, "JAX": JaxFit}
    fit = small_fit | get_torch_factories(TorchFit)
    # XLA's convolutions are many times slower within `lax.scan` than in a jitted step.
    convolutional_fit = {"minigrad": MinigradFit, "JAX, by steps": JaxLoop}
    convolutional_fit |= get_torch_factories(TorchFit)
    for name, workload in models.items():
        compiled = {"torch.compile": partial(TorchFit, uses_compile=True)}
        factories = convolutional_fit if name == "CNN" else fit
        factories = factories | compiled if name in TORCH_COMPILE_MODELS else factories
        yield make_training_benchmark(HEADLINE_GROUP, workload, factories, 2)

    digits_mlp, random_mlp = create_mlp((64, 64, 10), "ReLU", 32), draw_mlp(rng, 4, 64)
    for workload in [
        create_mlp((2, 32, 32, 3), "Tanh", 32),
        digits_mlp,
        create_mlp((64, 64, 10), "ReLU", 256, 100),
        create_mlp((16, *[32] * 6, 4), "Tanh", 16),
        create_mlp((13, 37, 37, 3), "Tanh", 50, dtype="float64"),
        random_mlp,
        draw_mlp(rng, 4, 64),
    ]:
        yield make_training_benchmark("Sequential, up to 64 wide", workload, small_fit, 4)
    for workload in [
        create_mlp((784, 128, 10), "ReLU", 64, 100),
        create_mlp((784, 512, 256, 10), "ReLU", 256, 10),
        draw_mlp(rng, 200, 700, 30),
    ]:
        yield make_training_benchmark("Sequential, wide", workload, fit, 2)
    yield make_training_benchmark("Sequential, convolutional", create_lenet(), convolutional_fit, 2)

    jitted = {"minigrad": partial(MinigradLoop, uses_jit=True), "jax.jit": JaxLoop}
    for workload in digits_mlp, random_mlp, models["residual MLP"]:
        yield make_training_benchmark("step under jit", workload, jitted)

    large_models = [truncate_data(models[name], 8) for name in ("transformer", "LSTM", "CNN")]
    loop = {"minigrad": MinigradLoop} | get_torch_factories(TorchLoop)
    for workload in [truncate_data(x, 100) for x in (digits_mlp, random_mlp)] + large_models:
        yield make_training_benchmark("undecorated loop", workload, loop)
    fallback = {"minigrad": MinigradFallback} | get_torch_factories(TorchFit)
    for workload in large_models:
        yield make_training_benchmark("fit that falls back to Python", workload, fallback)
