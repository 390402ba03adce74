"""Test cases for automatic compilation, written without reference to the purity checker.

Each table maps a name to a factory that takes no arguments. Except in `MODELS`, `function` maps a
2-D floating Tensor of any shape to a Tensor of that shape, and depends on it differentiably.

    STATEFUL          function                 The results are reproducible, and change within
                                               `CALL_COUNT` calls on one input.
    NONDETERMINISTIC  function                 The results differ between calls and between runs.
    SIDE_EFFECTS      function, get_effect     `get_effect()` returns plain data that depends on
                                               the calls so far; the results do not.
    MUTATIONS         function, mutate         `function` is pure. Each of the first three calls of
                                               `mutate()` changes its result.
    MODELS            model                    Pure modules. See `ModelCase`.

A factory resets the global state that its function uses, so finish with one instance before
creating the next. Some factories seed `random` and `np.random`.
"""

from . import library_state, models, mutations, python_state, sequence_models, side_effects
from .registry import (
    CALL_COUNT,
    MODELS,
    MUTATIONS,
    NONDETERMINISTIC,
    SIDE_EFFECTS,
    STATEFUL,
    ModelCase,
)
