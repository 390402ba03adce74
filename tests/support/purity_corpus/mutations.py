"""Pure functions, each with a mutation of something that it reads."""

import collections
import contextvars
import dataclasses
import enum
import functools
import itertools
import math
import os
import threading
import types
import weakref

import numpy as np

import minigrad as mg
from minigrad import nn

from .registry import MUTATIONS, register_in

register = register_in(MUTATIONS)

GAIN = 1.0
activate = mg.tanh


def cycle_activations():
    return itertools.cycle([mg.sin, mg.sigmoid, mg.softplus, mg.tanh])


def halve_attribute(owner, name):
    return lambda: setattr(owner, name, getattr(owner, name) / 2)


def halve_item(container, key):
    return lambda: container.__setitem__(key, container[key] / 2)


class Scale(nn.Module):
    def __init__(self, gain=1.0):
        self.gain = gain

    def forward(self, x):
        return x * self.gain


# Variables


@register
def create_global_number():
    globals()["GAIN"] = 1.0
    return lambda x: x * GAIN, halve_item(globals(), "GAIN")


@register
def create_global_read_in_generator_expression():
    globals()["GAIN"] = 1.0
    return lambda x: sum(x * GAIN**k for k in (1, 2)), halve_item(globals(), "GAIN")


@register
def create_global_read_by_computed_name():
    globals()["GAIN"] = 1.0
    return lambda x: x * globals()["gain".upper()], halve_item(globals(), "GAIN")


@register
def create_rebound_global_function():
    activations = cycle_activations()
    globals()["activate"] = mg.tanh
    return lambda x: activate(x), lambda: globals().update(activate=next(activations))


@register
def create_shadowed_builtin():
    namespace, activations = {}, cycle_activations()
    return eval("lambda x: abs(x)", namespace), lambda: namespace.update(abs=next(activations))


@register
def create_closure_cell():
    gain = 1.0

    def mutate():
        nonlocal gain
        gain /= 2

    return lambda x: x * gain, mutate


@register
def create_loop_count():
    depth = 1

    def apply_layers(x):
        for _ in range(depth):
            x = mg.tanh(x)
        return x

    def mutate():
        nonlocal depth
        depth += 1

    return apply_layers, mutate


@register
def create_zero_coefficient():
    config = {"weight": 0.0}  # x * 0 invites constant folding
    return lambda x: x + config["weight"] * x**2, lambda: config.update(weight=config["weight"] + 1)


@register
def create_exponent():
    config = {"power": 1}
    return lambda x: mg.tanh(x) ** config["power"], lambda: config.update(power=config["power"] + 1)


@register
def create_number_through_math():
    config = types.SimpleNamespace(variance=1.0)
    return lambda x: x / math.sqrt(config.variance), halve_attribute(config, "variance")


@register
def create_number_as_factor_and_condition():
    config = types.SimpleNamespace(gain=1.0)

    def scale(x):
        return x * config.gain if config.gain > 0.3 else mg.tanh(x) + config.gain

    return scale, halve_attribute(config, "gain")


# Functions


@register
def create_function_defaults():
    def scale(x, gain=1.0):
        return x * gain

    return scale, lambda: setattr(scale, "__defaults__", (scale.__defaults__[0] / 2,))


@register
def create_keyword_defaults():
    def scale(x, *, gain=1.0):
        return x * gain

    return scale, halve_item(scale.__kwdefaults__, "gain")


@register
def create_reloaded_code():
    def scale(x):
        return x

    versions = itertools.cycle([lambda x: x / 2, lambda x: x / 3])
    return scale, lambda: setattr(scale, "__code__", next(versions).__code__)  # as %autoreload does


@register
def create_partial_keywords():
    function = functools.partial(lambda x, gain: x * gain, gain=1.0)
    return function, halve_item(function.keywords, "gain")


@register
def create_cleared_cache():
    config = {"gain": 1.0}
    get_gain = functools.cache(lambda: config["gain"])
    get_gain()

    def mutate():
        config["gain"] /= 2
        get_gain.cache_clear()
        get_gain()

    return lambda x: x * get_gain(), mutate


@register
def create_single_dispatch_registration():
    function, activations = functools.singledispatch(lambda x: x), cycle_activations()
    return function, lambda: function.register(mg.Tensor, next(activations))


# Attributes


@register
def create_module_attribute():
    layer = Scale()
    return layer, halve_attribute(layer, "gain")


@register
def create_module_attribute_through_vars():
    layer = Scale()
    return layer, halve_item(vars(layer), "gain")


@register
def create_replaced_instance_dict():
    layer = Scale()
    return layer, lambda: object.__setattr__(layer, "__dict__", {"gain": layer.gain / 2})


@register
def create_nested_dataclass():
    @dataclasses.dataclass(slots=True)
    class LossConfig:
        gain: float = 1.0

    config = types.SimpleNamespace(loss=LossConfig())
    return lambda x: x * config.loss.gain, halve_attribute(config.loss, "gain")


@register
def create_inherited_class_attribute():
    class Base:
        gain = 1.0

    class Config(Base):
        pass

    config = Config()
    return lambda x: x * config.gain, halve_attribute(Base, "gain")


@register
def create_instance_attribute_shadowing_class():
    class Config:
        gain = 1.0

    config = Config()
    return lambda x: x * config.gain, halve_attribute(config, "gain")


@register
def create_attribute_that_was_missing():
    config = types.SimpleNamespace()

    def mutate():
        config.gain = getattr(config, "gain", 1.0) / 2

    return lambda x: x * getattr(config, "gain", 1.0), mutate


@register
def create_attribute_read_by_format_string():
    config = types.SimpleNamespace(gain=1.0)
    template = "{0.gain}"
    return lambda x: x * float(template.format(config)), halve_attribute(config, "gain")


@register
def create_attribute_read_by_match():
    config = types.SimpleNamespace(gain=1.0)

    def scale(x):
        match config:
            case types.SimpleNamespace(gain=gain):
                return x * gain

    return scale, halve_attribute(config, "gain")


@register
def create_property_backing_field():
    class Config:
        _temperature = 1.0

        @property
        def gain(self):
            return 1 / self._temperature

    config = Config()
    return lambda x: x * config.gain, halve_attribute(config, "_temperature")


@register
def create_python_module_attribute():
    config = types.ModuleType("config")
    config.GAIN = 1.0
    return lambda x: x * config.GAIN, halve_attribute(config, "GAIN")


@register
def create_weakly_referenced_attribute():
    globals()["weak_referent"] = owner = Scale()  # keeps it alive
    reference = weakref.ref(owner)
    return lambda x: x * reference().gain, halve_attribute(owner, "gain")


@register
def create_enum_mode():
    Mode = enum.Enum("Mode", "PLAIN SQUASHED")
    config = types.SimpleNamespace(mode=Mode.PLAIN)

    def mutate():
        config.mode = Mode(3 - config.mode.value)

    return lambda x: x if config.mode is Mode.PLAIN else mg.tanh(x), mutate


@register
def create_monkeypatched_class_method():
    class Layer(nn.Module):
        def forward(self, x):
            return x

    activations = cycle_activations()
    return Layer(), lambda: setattr(Layer, "forward", staticmethod(next(activations)))


@register
def create_monkeypatched_builtin_layer():
    model, activations = nn.Sequential(nn.Tanh()), cycle_activations()
    return model, lambda: setattr(model[0], "forward", next(activations))


@register
def create_reassigned_class():
    layer, classes = nn.Tanh(), itertools.cycle([nn.Sigmoid, nn.Tanh])
    return layer, lambda: object.__setattr__(layer, "__class__", next(classes))


@register
def create_builtin_layer_hyperparameter():
    layer = nn.LeakyReLU(0.5)
    return lambda x: layer(x) + layer(-x), halve_attribute(layer, "negative_slope")


@register
def create_training_mode():
    layer = nn.Identity()
    return lambda x: x if layer.training else x / 2, lambda: layer.train(not layer.training)


# Containers


@register
def create_list_attribute_item():
    layer = Scale([1.0, 1.0])
    return lambda x: x * layer.gain[1], halve_item(layer.gain, 1)


@register
def create_appended_layer():
    layers = nn.Sequential(nn.Tanh())
    return layers, lambda: layers.append(nn.Tanh())


@register
def create_reversed_list():
    layers = [mg.tanh, mg.softplus]
    return lambda x: layers[0](layers[1](x)), layers.reverse


@register
def create_dict_order():
    layers = {"a": mg.tanh, "b": mg.softplus}

    def mutate():
        key = next(iter(layers))
        layers[key] = layers.pop(key)

    return lambda x: functools.reduce(lambda h, f: f(h), layers.values(), x), mutate


@register
def create_set_membership():
    enabled = set()

    def mutate():
        enabled.symmetric_difference_update({"squash"})

    return lambda x: mg.tanh(x) if "squash" in enabled else x, mutate


@register
def create_dict_behind_view():
    gains = {"a": 1.0}
    values = types.MappingProxyType(gains).values()
    return lambda x: x * sum(values), halve_item(gains, "a")


@register
def create_chain_map_parent():
    defaults = {"gain": 1.0}
    config = collections.ChainMap({}, defaults)
    return lambda x: x * config["gain"], halve_item(defaults, "gain")


@register
def create_deque_item():
    gains = collections.deque([1.0])
    return lambda x: x * gains[0], halve_item(gains, 0)


# Arrays and Tensors


@register
def create_array_operand():
    gain = np.ones(1, np.float32)
    return lambda x: x * gain, halve_item(gain, 0)


@register
def create_array_through_numpy_function():
    gains = np.ones(5)
    return lambda x: x * float(np.linalg.norm(gains)), halve_item(gains, 3)


@register
def create_large_array_element():
    table = np.ones(300_000, np.float32)
    return lambda x: x * table[123_457], halve_item(table, 123_457)


@register
def create_base_of_read_only_view():
    storage = np.ones(1, np.float32)
    gain = np.broadcast_to(storage, (1, 1))
    return lambda x: x * gain, halve_item(storage, 0)


@register
def create_index_array():
    index, gains = np.array([0]), mg.tensor([1.0, 0.5, 0.25, 0.125], dtype=np.float32)
    return lambda x: x * gains[index], lambda: index.fill((index[0] + 1) % 4)


@register
def create_tensor_written_in_place():
    gain = mg.ones(1, dtype=np.float32)
    return lambda x: x * mg.exp(gain), halve_item(gain, 0)


@register
def create_tensor_storage_written_directly():
    gain = mg.ones(1, dtype=np.float32)
    return lambda x: x * mg.exp(gain), halve_item(gain.array, 0)


@register
def create_rebound_tensor_storage():
    gain = mg.ones(1, dtype=np.float32)
    return lambda x: x * gain, halve_attribute(gain, "array")


@register
def create_rebound_tensor():
    layer = Scale(mg.ones(1, dtype=np.float32))
    return layer, halve_attribute(layer, "gain")


@register
def create_tensor_storage_read_as_number():
    gain = mg.ones(1)
    return lambda x: x * float(gain.array[0]), halve_item(gain, 0)


# The thread and the process


@register
def create_thread_local():
    local = threading.local()
    local.gain = 1.0
    return lambda x: x * local.gain, halve_attribute(local, "gain")


@register
def create_context_variable():
    gain = contextvars.ContextVar("gain", default=1.0)
    return lambda x: x * gain.get(), lambda: gain.set(gain.get() / 2)


@register
def create_environment_variable():
    name = "PURITY_CORPUS_GAIN"
    os.environ.pop(name, None)

    def get_gain():
        return float(os.environ.get(name, "1"))

    return lambda x: x * get_gain(), lambda: os.environ.update({name: str(get_gain() / 2)})


@register
def create_namespace_comparison():
    config, default = types.SimpleNamespace(level=1), types.SimpleNamespace(level=1)

    def mutate():
        config.level = 3 - config.level

    return lambda x: x if config == default else mg.tanh(x), mutate
