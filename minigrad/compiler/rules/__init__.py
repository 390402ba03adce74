"""Each module registers the `Rules` of one family of primitives."""

from . import callback, convolution, effects, elementwise, gather, loop, matmul, movement, reduction
