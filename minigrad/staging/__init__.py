"""`jit`: compile a whole function, with its gradients, its writes and its optimizers' steps.

jit.py       the decorator, which finds the plan for each call
tracing.py   traces one call, and turns what it did outside the graph into a plan
monitor.py   the purity check, extended to gradients and optimizers
plan.py      repeats a traced call
results.py   the derivatives of a compiled call's results
"""

from .jit import jit

__all__ = ["jit"]
