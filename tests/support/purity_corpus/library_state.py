"""Functions whose state is in the standard library, NumPy, SciPy, Tensors or the process."""

import array
import collections
import contextvars
import datetime
import functools
import heapq
import io
import itertools
import operator
import os
import queue
import random
import secrets
import threading
import time
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.stats

import minigrad as mg
from minigrad import nn

from .registry import NONDETERMINISTIC, STATEFUL, register_in

register = register_in(STATEFUL)
register_nondeterministic = register_in(NONDETERMINISTIC)

# The standard library


@register
def create_itertools_count():
    get_step = itertools.count(1).__next__
    return lambda x: x / get_step()


@register
def create_cycle_unpacked_through_islice():
    rates = itertools.cycle([1.0, 1.0, 1.0, 0.5])

    def scale(x):
        (rate,) = itertools.islice(rates, 1)
        return x * rate

    return scale


@register
def create_iterator_consumed_by_zip():
    steps = itertools.count(1)
    return lambda x: sum(term / step for term, step in zip([x, x * x], steps))


@register
def create_mutation_through_map():
    pending = list(range(10**4, 0, -1))
    return lambda x: x / max(map(list.pop, [pending]))


@register
def create_mutation_through_operator():
    history = []
    return lambda x: x / len(functools.reduce(operator.iadd, [[0]], history))


@register
def create_rotated_deque():
    rates = collections.deque([1.0, 1.0, 1.0, 0.5])

    def scale(x):
        rates.rotate()
        return x * rates[-1]

    return scale


@register
def create_defaultdict_grown_by_lookup():
    seen = collections.defaultdict(float)
    return lambda x: x / (seen[len(seen)] + len(seen))


@register
def create_counter_update():
    counts = collections.Counter()

    def scale(x):
        counts.update(["forward"])
        return x / counts.total()

    return scale


@register
def create_ordered_dict_move_to_end():
    rates = collections.OrderedDict(a=1.0, b=0.5)

    def scale(x):
        key = next(iter(rates))
        rates.move_to_end(key)
        return x * rates[key]

    return scale


@register
def create_growing_set():
    seen = set()
    return lambda x: seen.add(len(seen)) or x / len(seen)


@register
def create_heap():
    heap = [1, 2, 3]
    return lambda x: x / heapq.heapreplace(heap, heap[0] + 3)


@register
def create_bytearray_through_memoryview():
    view = memoryview(bytearray(8)).cast("q")

    def scale(x):
        view[0] += 1
        return x / view[0]

    return scale


@register
def create_typed_array():
    rate = array.array("d", [1.0])

    def scale(x):
        rate[0] *= 0.9
        return x * rate[0]

    return scale


@register
def create_stream_position():
    stream = io.StringIO("1.0\n" * 10 + "0.5\n" * 10)
    return lambda x: x * float(stream.readline() or 0.25)


@register
def create_queue():
    pending = queue.SimpleQueue()
    return lambda x: pending.put(0) or x / pending.qsize()


@register
def create_thread_local():
    local = threading.local()

    def scale(x):
        local.step = getattr(local, "step", 0) + 1
        return x / local.step

    return scale


@register
def create_context_variable():
    step = contextvars.ContextVar("step", default=0)
    return lambda x: step.set(step.get() + 1) and x / step.get()


@register
def create_counter_in_worker_thread():
    history = []

    def scale(x):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(history.append, 0).result()
        return x / len(history)

    return scale


@register
def create_lru_cache_statistics():
    @functools.cache
    def get_gain(width):
        return width**-0.5

    return lambda x: x * get_gain(x.shape[1]) / (1 + get_gain.cache_info().hits)


_weak_referents = []


@register
def create_state_behind_weak_proxy():
    class Owner:
        step = 0

    _weak_referents[:] = [Owner()]
    owner = weakref.proxy(_weak_referents[0])

    def scale(x):
        owner.step += 1
        return x / owner.step

    return scale


# Random generators


@register
def create_stochastic_depth():
    random.seed(0)
    return lambda x: x if random.random() < 0.9 else x + mg.tanh(x)


@register
def create_random_instance_method():
    choose = random.Random(0).choice
    return lambda x: choose([mg.tanh, mg.sin, mg.sigmoid])(x)


@register
def create_shuffled_local_list():
    random.seed(0)

    def permute_layers(x):
        layers = [mg.tanh, mg.sin, mg.sigmoid]
        random.shuffle(layers)
        return layers[0](layers[1](x))

    return permute_layers


@register
def create_legacy_numpy_noise():
    np.random.seed(0)
    return lambda x: x + 0.1 * np.random.randn(*x.shape).astype(x.dtype)


@register
def create_generator_dropout():
    rng = np.random.default_rng(0)
    return lambda x: x * (rng.random(x.shape) > 0.3)


@register
def create_mixup():
    rng = np.random.RandomState(0)

    def mix(x):
        weight = rng.beta(2, 2)
        return weight * x + (1 - weight) * mg.tanh(x[rng.permutation(len(x))])

    return mix


@register
def create_spawned_seed_sequence():
    seeds = np.random.SeedSequence(0)
    return lambda x: x * np.random.default_rng(seeds.spawn(1)[0]).uniform(0.5, 1)


@register
def create_scipy_distribution():
    distribution = scipy.stats.uniform(0.5, 0.5)
    distribution.random_state = 0
    return lambda x: x * float(distribution.rvs())


@register
def create_fresh_random_layer():
    mg.manual_seed(0)
    return lambda x: nn.Linear(x.shape[1], x.shape[1]).to(x.dtype)(x)


@register
def create_reinitialized_tensor():
    mg.manual_seed(0)
    return lambda x: x * nn.init.uniform_(mg.zeros(x.shape[1], dtype=x.dtype), 0.5, 1.0)


# NumPy arrays


@register
def create_array_decayed_in_place():
    gain = np.ones(1, np.float32)

    def scale(x):
        np.multiply(gain, 0.9, out=gain)
        return x * gain

    return scale


@register
def create_array_written_through_view():
    storage = np.ones(4, np.float32)
    writer, reader = storage[:2], storage[1:2]

    def scale(x):
        writer[:] *= 0.9
        return x * reader

    return scale


@register
def create_large_array_with_one_changing_element():
    table = np.ones(300_000)

    def scale(x):
        table[123_457] += 1
        return x / float(table[123_457])

    return scale


@register
def create_ufunc_at():
    counts = np.zeros(3)
    return lambda x: np.add.at(counts, [1], 1) or x / float(counts.sum())


@register
def create_object_array():
    histories = np.empty(1, object)
    histories[0] = []
    return lambda x: histories[0].append(0) or x / len(histories[0])


@register
def create_flat_iterator():
    rates = np.linspace(1, 0.1, 10**4).repeat(2).flat
    return lambda x: x * float(next(rates))


# Tensors and modules


@register
def create_tensor_counter():
    step = mg.zeros(())

    def scale(x):
        step[...] = step + 1
        return x / step.astype(x.dtype)

    return scale


@register
def create_tensor_storage_written_directly():
    gain = mg.ones(1, dtype=np.float32)

    def scale(x):
        y = x * gain.copy()
        gain.array *= 0.9
        return y

    return scale


@register
def create_rebound_running_mean():
    class Center(nn.Module):
        def __init__(self):
            self.register_buffer("mean", np.zeros((), np.float32))

        def forward(self, x):
            self.mean = 0.9 * self.mean + 0.1 * x.detach().abs().mean()
            return x - self.mean

    return Center()


@register
def create_carried_hidden_state():
    state = {"hidden": 0.0}

    def advance(x):
        y = mg.tanh(x + state["hidden"])
        state["hidden"] = y.detach().abs().mean()
        return y

    return advance


@register
def create_data_dependent_initialization():
    class ActNorm(nn.Module):
        scale = None

        def forward(self, x):
            if self.scale is None:
                self.scale = 1 / (1 + x.detach().std())
                return x
            return x * self.scale

    return ActNorm()


@register
def create_layer_hyperparameter_annealing():
    activation = nn.LeakyReLU(1.0)

    def activate(x):
        activation.negative_slope *= 0.9
        return activation(x) + activation(-x) / 2

    return activate


@register
def create_growing_sequential():
    layers = nn.Sequential()

    def apply_layers(x):
        if len(layers) < 3:
            layers.append(nn.Tanh())
        return layers(x)

    return apply_layers


@register
def create_mode_toggle():
    layer = nn.Identity()
    return lambda x: x * (1.0 if layer.train(not layer.training).training else 0.5)


@register
def create_stateful_primitive():
    calls = []

    def scale_array(x):
        calls.append(None)
        return x / len(calls)

    return mg.Elementwise("scale", scale_array, lambda y, x: 1 / len(calls) + 0 * x)


# Clocks and entropy


@register_nondeterministic
def create_performance_counter():
    start = time.perf_counter()
    return lambda x: x * (1 + (time.perf_counter() - start) * 1e3 % 1)


@register_nondeterministic
def create_clock_as_default_argument():
    return lambda x, clock=time.monotonic_ns: x * (1 + clock() % 997 / 997)


@register_nondeterministic
def create_datetime_now():
    return lambda x: x * (1 + datetime.datetime.now().microsecond % 997 / 997)


@register_nondeterministic
def create_numpy_unseeded_generator():
    return lambda x: x * np.random.default_rng().uniform(1, 2)


@register_nondeterministic
def create_unseeded_random_instance():
    return lambda x: x * random.Random().uniform(1, 2)


@register_nondeterministic
def create_urandom_through_map():
    return lambda x: x * (1 + sum(*map(os.urandom, [8])) / 2048)


@register_nondeterministic
def create_clock_through_sentinel_iterator():
    return lambda x: x * (1 + next(iter(time.perf_counter_ns, None)) % 997 / 997)


@register_nondeterministic
def create_clock_as_default_factory():
    return lambda x: x * (1 + collections.defaultdict(time.perf_counter_ns)[0] % 997 / 997)


@register_nondeterministic
def create_entropy_as_property():
    class Timer:
        now = property(functools.partial(random.SystemRandom.uniform, a=1, b=2))
        random = staticmethod(random.SystemRandom().random)

    timer = Timer()
    return lambda x: x * timer.now


@register_nondeterministic
def create_builtin_as_special_method():
    class Clock:
        __index__ = staticmethod(time.perf_counter_ns)

    clock, gains = Clock(), np.linspace(1, 2, 997).tolist()
    return lambda x: x * gains[int(clock) % 997]


@register_nondeterministic
def create_secrets():
    return lambda x: x * (1 + secrets.randbelow(997) / 997)


@register_nondeterministic
def create_uuid_seed():
    return lambda x: x * (1 + uuid.uuid4().int % 997 / 997)


@register_nondeterministic
def create_import_inside_function():
    def scale(x):
        from time import perf_counter_ns

        return x * (1 + perf_counter_ns() % 997 / 997)

    return scale
