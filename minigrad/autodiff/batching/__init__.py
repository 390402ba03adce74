"""`vmap`: run a function of one example on a whole batch, with one operation for each of its own.

transform.py      the arguments and the results
tracer.py         how each operation on an example becomes one on the batch
operands.py       the operands of a batching rule, and the rules that suit many primitives
rules.py          the rule of each primitive
convolution.py    the rules of convolution and pooling
    loop.py           `scan` under `vmap`
"""

from .tracer import BatchingError, get_stacked
from .transform import vmap

__all__ = ["BatchingError", "get_stacked", "vmap"]
