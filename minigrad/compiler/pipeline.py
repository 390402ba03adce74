"""The order of the passes, from a traced graph to something that runs."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from ..kernels.host import get_thread_count
from .executable import Executable, KernelExecutable
from .interpreter import Interpreter
from .ir import LOOP, Graph
from .lowering import lower_graph, precompile_optional_kernels
from .passes.buffer_assignment import assign_buffers
from .passes.fusion import fuse_bias_add, fuse_elementwise
from .passes.hoisting import hoist_invariants
from .passes.layout import assign_layouts
from .passes.sharding import shard_graph
from .passes.simplification import simplify_graph


class CompileOptions(NamedTuple):
    """How to compile a graph. The options are part of the cache key.

    hoist         move what depends on no argument to the prologue.
    shard         allow data parallelism over the rows of a sum.
    fuse          False gives each elementwise operation a loop of its own. That is slower, but
                  needs no kernel that is particular to this graph, which takes 0.2 s to compile.
    interpret     run on NumPy, with no kernels at all.
    thread_count  0 is all the threads.
    """

    hoist: bool = False
    shard: bool = True
    fuse: bool = True
    interpret: bool = False
    thread_count: int = 0


def get_passes(options: CompileOptions) -> dict[str, Callable[[Graph], Graph]]:
    """Return the passes for `options` by name, in order."""
    passes: dict[str, Callable[[Graph], Graph]] = {"simplification": simplify_graph}
    if options.hoist:
        passes["hoisting"] = hoist_invariants
    if options.interpret:
        return passes
    if options.shard:
        thread_count = options.thread_count or get_thread_count()
        passes["sharding"] = functools.partial(shard_graph, thread_count=thread_count)
    passes["bias fusion"] = fuse_bias_add
    passes["elementwise fusion"] = (
        fuse_elementwise if options.fuse else functools.partial(fuse_elementwise, max_operations=1)
    )
    return passes | {"layout": assign_layouts, "buffer assignment": assign_buffers}


def compile_graph(graph: Graph, options: CompileOptions) -> Executable:
    """Run the passes, and return an executable to which no arrays are bound yet."""
    if options.interpret and any(node.op is LOOP for node in graph.nodes):
        options = options._replace(interpret=False, fuse=False)  # which needs no new kernel either
    for run_pass in get_passes(options).values():
        graph = run_pass(graph)
    if options.interpret:
        return Interpreter(graph)
    thread_count = options.thread_count or get_thread_count()
    precompile_optional_kernels(graph, options.shard and thread_count > 1)
    return KernelExecutable(graph, *lower_graph(graph, thread_count))
