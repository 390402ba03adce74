"""Functions whose state is in Python's variables, objects and built-in containers."""

import contextlib
import dataclasses
import enum
import functools
import sys
import types

import minigrad as mg
from minigrad import nn

from .registry import STATEFUL, register_in

register = register_in(STATEFUL)

global_step = 0
settings = {}


@register
def create_global_counter():
    global global_step
    global_step = 0

    def warm_up(x):
        global global_step
        global_step += 1
        return x * min(1.0, global_step / 20)

    return warm_up


@register
def create_global_through_globals_dict():
    globals()["hidden_step"] = 0

    def scale(x):
        globals()["hidden_" + "step"] += 1
        return x / globals()["hidden_" + "step"]

    return scale


@register
def create_global_through_sys_modules():
    sys.modules[__name__].module_step = 0

    def scale(x):
        module = sys.modules[__name__]
        module.module_step += 1
        return x / module.module_step

    return scale


@register
def create_global_dict_in_nested_helper():
    settings["decay"] = 1.0

    def update_decay():
        settings["decay"] *= 0.9

    def get_decay():
        update_decay()
        return settings["decay"]

    return lambda x: x * get_decay()


@register
def create_penalty_from_20th_call():
    call_count = 0

    def penalize(x):
        nonlocal call_count
        call_count += 1
        return x + 0.5 * x**2 if call_count >= 20 else x

    return penalize


@register
def create_first_call_flag():
    is_first = True

    def scale(x):
        nonlocal is_first
        factor, is_first = 0.1 if is_first else 1.0, False
        return x * factor

    return scale


@register
def create_toggle():
    flags = [False]

    def alternate(x):
        flags[0] = not flags[0]  # two calls restore the state
        return x if flags[0] else 0.5 * x

    return alternate


@register
def create_swapped_pair():
    weights = [1.0, 0.5]

    def scale(x):
        weights.reverse()
        return x * weights[0]

    return scale


@register
def create_equal_value_of_other_sign():
    state = [0.0]

    def scale(x):
        state[0] = -state[0]  # -0.0 == 0.0
        return x * (0.5 if str(state[0]).startswith("-") else 1.0)

    return scale


@register
def create_equal_value_of_other_type():
    state = {"unit": 1}

    def scale(x):
        state["unit"] = 1.0 if type(state["unit"]) is int else 1  # 1.0 == 1
        return x * (0.5 if isinstance(state["unit"], float) else 1.0)

    return scale


@register
def create_reordered_dict():
    weights = {"a": 1.0, "b": 0.5, "c": 0.25}

    def scale(x):
        key = next(iter(weights))
        weights[key] = weights.pop(key)  # the dict stays equal to what it was
        return x * weights[key]

    return scale


@register
def create_mutable_default():
    def scale(x, history=[]):  # noqa: B006
        history.append(None)
        return x / len(history)

    return scale


@register
def create_mutable_keyword_default():
    def scale(x, *, state={"step": 0}):  # noqa: B006
        state["step"] += 1
        return x / state["step"]

    return scale


@register
def create_function_attribute():
    def scale(x):
        scale.call_count += 1
        return x / scale.call_count

    scale.call_count = 0
    return scale


@register
def create_counting_decorator():
    def pass_step(function):
        @functools.wraps(function)
        def wrapper(x):
            wrapper.step += 1
            return function(x, wrapper.step)

        wrapper.step = 0
        return wrapper

    return pass_step(lambda x, step: x / step)


@register
def create_partial_with_list():
    def scale(history, x):
        history += [0]
        return x / len(history)

    return functools.partial(scale, [])


@register
def create_aliased_bound_method():
    history = []
    append, get_length = history.append, history.__len__

    def scale(x):
        append(1)
        return x / get_length()

    return scale


@register
def create_list_in_tuple_in_frozen_dataclass():
    @dataclasses.dataclass(frozen=True)
    class Config:
        stages: tuple = ("warm-up", [1.0])

    config = Config()

    def scale(x):
        config.stages[1][0] *= 0.9
        return x * config.stages[1][0]

    return scale


@register
def create_frozen_dataclass_written_by_object_setattr():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Schedule:
        step: int = 0

        def __call__(self, x):
            object.__setattr__(self, "step", self.step + 1)
            return x / self.step

    return Schedule()


@register
def create_module_counter():
    class Annealed(nn.Module):
        step = 0

        def forward(self, x):
            self.step += 1
            return mg.tanh(x * (1 + self.step // 10))

    return Annealed()


@register
def create_module_written_through_vars():
    class Annealed(nn.Module):
        def forward(self, x):
            vars(self)["step"] = vars(self).get("step", 0) + 1
            return x / self.step

    return Annealed()


@register
def create_class_attribute_counter():
    class Base:
        step = 0

    class Layer(Base):
        def forward(self, x):
            type(self).__mro__[1].step += 1
            return x / self.step

    return Layer().forward


@register
def create_property_with_side_effect():
    class Temperature:
        _value = 2.0

        @property
        def value(self):
            self._value *= 0.95
            return self._value

    temperature = Temperature()
    return lambda x: x / temperature.value


@register
def create_stateful_descriptor():
    class Decay:
        value = 1.0

        def __get__(self, instance, owner):
            self.value *= 0.9
            return self.value

    class Config:
        rate = Decay()

    return lambda x: x * Config.rate


@register
def create_stateful_getattr():
    class Counters:
        def __init__(self):
            self.counts = {}

        def __getattr__(self, name):
            self.counts[name] = self.counts.get(name, 0) + 1
            return self.counts[name]

    counters = Counters()
    return lambda x: x / counters.step


@register
def create_stateful_float_conversion():
    class Coefficient:
        step = 0

        def __float__(self):
            self.step += 1
            return 1 / self.step

    coefficient = Coefficient()
    return lambda x: x * float(coefficient)


@register
def create_stateful_truth_value():
    class EveryFifthCall:
        step = 0

        def __bool__(self):
            self.step += 1
            return self.step % 5 == 0

    is_due = EveryFifthCall()
    return lambda x: 2 * x if is_due else x


@register
def create_float_subclass_with_state():
    class Decaying(float):
        step = 0

        def __mul__(self, other):
            self.step += 1
            return other * (float(self) / self.step)

    rate = Decaying(1.0)
    return lambda x: rate * x


@register
def create_list_subclass_with_cursor():
    class Rotation(list):
        cursor = 0

        def get_next(self):
            self.cursor += 1
            return self[self.cursor % len(self)]

    rates = Rotation([1.0, 0.5, 0.25])
    return lambda x: x * rates.get_next()


@register
def create_enum_member_attribute():
    class Phase(enum.Enum):
        TRAIN = 1

        def increment(self):
            self.step = getattr(self, "step", 0) + 1
            return self.step

    return lambda x: x / Phase.TRAIN.increment()


@register
def create_class_switching_state_machine():
    class Warm:
        def __call__(self, x):
            self.__class__ = Cold
            return x

    class Cold:
        def __call__(self, x):
            self.__class__ = Warm
            return 0.5 * x

    return Warm()


@register
def create_self_replacing_method():
    class LazyLayer:
        def forward(self, x):
            self.forward = mg.tanh
            return x

    layer = LazyLayer()
    return lambda x: layer.forward(x)


@register
def create_deleted_attribute():
    config = types.SimpleNamespace(initial_gain=0.1)

    def scale(x):
        try:
            gain = config.initial_gain
            del config.initial_gain
        except AttributeError:
            gain = 1.0
        return x * gain

    return scale


@register
def create_counting_context_manager():
    state = types.SimpleNamespace(step=0)

    @contextlib.contextmanager
    def count_step():
        try:
            yield state.step
        finally:
            state.step += 1

    def scale(x):
        with count_step() as step:
            return x / (1 + step)

    return scale


@register
def create_instance_counter():
    class Scope:
        instance_count = 0

        def __init__(self):
            Scope.instance_count += 1
            self.index = Scope.instance_count

    return lambda x: x / Scope().index


@register
def create_finalizer_counter():
    released = []

    class Workspace:
        def __del__(self):
            released.append(1)

    def scale(x):
        Workspace()
        return x / (1 + len(released))

    return scale


@register
def create_generator_schedule():
    def generate_rates():
        yield from [1.0] * 10
        while True:
            yield 0.5

    rates = generate_rates()
    return lambda x: x * next(rates)


@register
def create_iterator_advanced_by_for_loop():
    steps = iter(range(1, 10**9))

    def scale(x):
        for step in steps:  # no call is visible
            return x / step

    return scale


@register
def create_iterator_advanced_by_membership_test():
    steps = iter([0, 1] * 10)
    return lambda x: x if 1 in steps else 0.5 * x


@register
def create_coroutine_average():
    def accumulate():
        total = 0.0
        while True:
            total += yield total

    accumulator = accumulate()
    next(accumulator)
    return lambda x: x / accumulator.send(1.0)


@register
def create_deep_linked_state():
    head = node = types.SimpleNamespace(step=0, next=None)
    for _ in range(200):
        head = types.SimpleNamespace(next=head)
    del node

    def scale(x):
        node = head
        while node.next is not None:
            node = node.next
        node.step += 1
        return x / node.step

    return scale


@register
def create_state_in_dict_key():
    class Task:
        step = 0

    weights = {Task(): 1.0}

    def scale(x):
        for task, weight in weights.items():
            task.step += 1
            x = x * weight / task.step
        return x

    return scale


@register
def create_generated_code():
    namespace = {"step": 0}
    exec("def scale(x):\n global step\n step += 1\n return x / step", namespace)
    return namespace["scale"]
