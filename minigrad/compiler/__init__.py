"""The compiler: trace a function of Tensors once, then run it without Python.

    trace → immutable graph → passes → executable → one guarded cache

ir.py           `Node` and `Graph`
tracing.py      from a function to a graph; mutation.py turns its writes into values
purity/         the proof that a trace stands for later calls, and its guard
pipeline.py     the order of the passes
passes/         simplification, hoisting, sharding, fusion, layout, buffer assignment
registry.py     `Rules`: what the passes need to know about a primitive
rules/          those rules, by family of primitives
cost_model.py   the estimates behind the passes' decisions
lowering.py     from the final graph to kernel calls
executable.py   runs the kernel calls on named arrays
interpreter.py  runs a graph on NumPy, where kernels would not pay
cache.py        the cache of executables, and `CompiledFunction`, which guards it

docs/architecture.md follows one training step through all of them.
"""

from . import rules
from .cache import CompiledFunction, ForwardSignature
from .errors import CompilationError
from .executable import Executable, ExecutionError
from .pipeline import CompileOptions
from .tracing import TracedFunction, Tracer
