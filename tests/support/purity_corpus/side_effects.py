"""Functions whose results are pure, but whose calls can be observed."""

import collections
import csv
import io
import json
import logging
import threading
import warnings

import numpy as np

import minigrad as mg
from minigrad import nn

from .registry import SIDE_EFFECTS, register_in

register = register_in(SIDE_EFFECTS)


@register
def create_shape_log():
    shapes = []
    return lambda x: shapes.append(x.shape) or mg.tanh(x), lambda: len(shapes)


@register
def create_activation_log():
    means = []

    def activate(x):
        means.append(x.detach().mean())
        return mg.tanh(x)

    return activate, lambda: [round(mean.item(), 3) for mean in means]


@register
def create_saved_attention_map():
    class Attention(nn.Module):
        weights = None

        def forward(self, x):
            self.weights = x.softmax(-1)
            return x * self.weights

    layer = Attention()
    return layer, lambda: layer.weights is not None and round(layer.weights.max().item(), 3)


@register
def create_full_bounded_deque():
    recent = collections.deque([0.0] * 4, maxlen=4)

    def activate(x):
        recent.append(x.detach().abs().mean())
        return mg.tanh(x)

    return activate, lambda: [round(float(value), 3) for value in recent]


@register
def create_print_to_stream():
    stream = io.StringIO()
    return lambda x: print("shape", x.shape, file=stream) or mg.tanh(x), stream.getvalue


@register
def create_logger():
    stream, logger = io.StringIO(), logging.Logger("model")
    logger.addHandler(logging.StreamHandler(stream))
    return lambda x: logger.info("shape %s", x.shape) or mg.tanh(x), stream.getvalue


@register
def create_csv_writer():
    stream = io.StringIO()
    writer = csv.writer(stream)
    return lambda x: writer.writerow(x.shape) and mg.tanh(x), stream.getvalue


@register
def create_json_dump():
    stream = io.StringIO()
    return lambda x: json.dump({"rows": len(x)}, stream) or mg.tanh(x), stream.getvalue


@register
def create_numpy_savetxt():
    stream = io.BytesIO()
    return lambda x: np.savetxt(stream, [x.shape]) or mg.tanh(x), stream.getvalue


@register
def create_recorded_warning():
    messages = []

    def activate(x):
        with warnings.catch_warnings(record=True, action="always") as caught:
            warnings.warn("this layer is deprecated", DeprecationWarning, stacklevel=2)
        messages.extend(caught)
        return mg.tanh(x)

    return activate, lambda: len(messages)


@register
def create_flop_counter():
    flop_counts = np.zeros(2, np.int64)

    def activate(x):
        flop_counts[0] += x.size
        return mg.tanh(x)

    return activate, flop_counts.tolist


@register
def create_semaphore_release():
    semaphore = threading.Semaphore(0)
    return lambda x: semaphore.release() or mg.tanh(x), lambda: semaphore._value


@register
def create_hook_list():
    counts = collections.Counter()
    hooks = [lambda name: counts.update([name])]

    def activate(x):
        for hook in hooks:
            hook("tanh")
        return mg.tanh(x)

    return activate, lambda: dict(counts)


@register
def create_dead_unit_statistics():
    active_count = mg.zeros(())

    def activate(x):
        active_count.data += (x > 0).sum()
        return mg.relu(x)

    return activate, active_count.item
