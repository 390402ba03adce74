"""Data parallelism: partition the graph into shards, one for each thread, that synchronize once.

A gradient, like a curvature product, is a sum over the rows of a batch. So each shard can take some
of the rows through every layer, within its own core's cache, and a short epilogue adds the partial
sums. Splitting each operation instead moves its operands from core to core, which on a small
network costs as much as it gains.

Nothing here knows which axis is the batch. The last sums on the way to the outputs are sharded
along the axis that they sum over, and each operation propagates the sharding to its inputs. One
that cannot, such as a mean over the batch, is replicated in every shard. That is always correct,
and the cost model decides whether it pays.
"""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence

from ...autodiff import ops
from ...autodiff.ops.shape import reshape_p
from ...autodiff.primitive import Elementwise, Primitive
from .. import cost_model
from ..ir import BODY, END, LOOP, PROLOGUE, Graph, Node, Shape
from ..registry import PARTIAL_SUM, REPLICATED, Sharding, get_rules, is_axis_sharding
from ..rules.loop import CARRY, FINAL, STACK, get_next_values
from ..rules.movement import FUSION_BARRIER, MAKE_CONTIGUOUS

# A sum of at least so many terms is taken for a sum over rows. The second serves a small batch of
# large examples, such as sequences.
MIN_TERM_COUNTS = 32, 4


def shard_graph(graph: Graph, thread_count: int, shard_count: int | None = None) -> Graph:
    """Partition the body of `graph` into at most `thread_count` shards.

    Return `graph` itself if it cannot be sharded, or if the cost model predicts no speedup. A given
    `shard_count` overrides the cost model.
    """
    if thread_count == 1 or not all(get_rules(node.op).is_shardable for node in graph.nodes):
        return graph
    unsharded_cycles = cost_model.estimate_unsharded_cycles(graph, thread_count)
    if shard_count is None and unsharded_cycles < cost_model.SHARD_SYNCHRONIZATION_CYCLES:
        return graph
    for min_term_count in MIN_TERM_COUNTS:
        partitioner = Partitioner(graph, min_term_count)
        if (max_count := min(thread_count, partitioner.find_max_shard_count())) < 2:
            continue
        if shard_count is not None:
            return partitioner.partition(min(shard_count, max_count))
        count = min(range(2, max_count + 1), key=partitioner.estimate_cycles)
        is_faster = partitioner.estimate_cycles(count) <= unsharded_cycles
        if is_faster and not partitioner.changes_fusions():
            return partitioner.partition(count)
    return graph


class Partitioner:
    """Propagates shardings from the outputs and the effects back to the inputs.

    term_counts  for each node: the number of rows over which it is a sum, or 0.
    final_sums   the last long sums on the way to the outputs.
    epilogue     the nodes that follow those.
    shardings    for each node: the parts of it that a shard needs.
    row_counts   for a sharded length that a reshape merges or splits: into how many indivisible
                 rows it falls. 16 sequences of 24 tokens are 16 rows, also as 384 tokens.
    """

    def __init__(self, graph: Graph, min_term_count: int) -> None:
        self.graph, self.min_term_count = graph, min_term_count
        self.body = [x for x in graph.nodes if (x.inputs or x.op is LOOP) and x.stage == BODY]
        ends = (node for node in self.body if node.op is END)
        self.next_values = {c: x for end in ends for c, x in get_next_values(end).items()}
        self.term_counts: Counter[Node] = Counter()
        for node in self.body:
            self.term_counts[node] = self._count_terms(node)
        self.final_sums: list[Node] = []
        self.epilogue: list[Node] = []
        self.shardings: defaultdict[Node, set[Sharding]] = defaultdict(set)
        required = {*graph.outputs, *graph.effects}
        for node in filter(required.__contains__, reversed(self.body)):
            if self.term_counts[node] >= min_term_count:
                self.final_sums.insert(0, node)
                self.shardings[node].add(PARTIAL_SUM)
            else:
                self.epilogue.append(node)
                required.update(node.inputs)
        self.epilogue.reverse()
        while self._propagate_shardings():
            pass
        self.row_counts = self._find_row_counts()

    def _count_terms(self, node: Node) -> int:
        if node.op is ops.add and all(x.shape == node.shape for x in node.inputs):
            return min(self.term_counts[x] for x in node.inputs)
        if node.op is CARRY:  # a sum over steps starts from zeros, which are a partial sum too
            return sys.maxsize * node.params["is_sum"]
        if node.op is FINAL and node.inputs[0].params["is_sum"]:
            return self.term_counts[self.next_values[node.inputs[0]]]
        if node.op is reshape_p:
            return self.term_counts[node.inputs[0]]
        inputs = self._shard_inputs(node, PARTIAL_SUM)
        return node.inputs[0].shape[inputs[0]] if inputs and inputs[0] else 0

    def _propagate_shardings(self) -> bool:
        """Return whether to repeat this, because a carry has passed a sharding to a later node."""
        is_incomplete = False
        for node in reversed(self.body):
            shardings = self.shardings[node]
            axes = filter(is_axis_sharding, shardings)
            if REPLICATED in shardings or not all(self._shard_inputs(node, s) for s in axes):
                # The rows of a replicated value are views of it.
                shardings = self.shardings[node] = {REPLICATED} | (shardings & {PARTIAL_SUM})
            for sharding in shardings:
                for x, input_sharding in zip(node.inputs, self._shard_inputs(node, sharding)):
                    self.shardings[x].add(input_sharding)
            if node.op is CARRY:
                following = self.shardings[self.next_values[node]]
                covered = shardings - {PARTIAL_SUM} if REPLICATED in following else set()
                is_incomplete |= not shardings <= following | covered
                following |= shardings
        return is_incomplete

    def _shard_inputs(self, node: Node, sharding: Sharding) -> Sequence[Sharding]:
        """Return the inputs' shardings that give this sharding of `node`, or [] if none do."""
        rules = get_rules(node.op)
        if sharding is REPLICATED:  # an END needs only the carries that other nodes need
            return [REPLICATED] * (1 if node.op is END else len(node.inputs))
        if sharding != PARTIAL_SUM:
            return rules.shard(node, sharding) if rules.shard else []
        if node.op in (ops.add, reshape_p):
            return [PARTIAL_SUM] * len(node.inputs)
        return rules.shard_sum(node, self.min_term_count) if rules.shard_sum else []

    def _find_row_counts(self) -> dict[int, int]:
        groups: list[set[int]] = []
        for node in (node for node in self.body if node.op is reshape_p):
            for axis in filter(is_axis_sharding, self.shardings[node]):
                (input_axis,) = self._shard_inputs(node, axis)
                lengths = {node.shape[axis], node.inputs[0].shape[input_axis or 0]}
                related = [group for group in groups if group & lengths]
                groups = [*[x for x in groups if x not in related], lengths.union(*related)]
        return {length: math.gcd(*group) for group in groups for length in group}

    def find_max_shard_count(self) -> int:
        stacks = (node for node in self.body if node.op is STACK)
        if any(node.op is END for node in self.epilogue) or any(
            REPLICATED in self.shardings[node] and node.size > 1024 for node in stacks
        ):
            return 1  # each shard would hold all the steps of all the rows
        term_count = min([self.term_counts[node] for node in self.final_sums], default=0)
        return min([term_count // (self.min_term_count // 2), *self.row_counts.values()])

    def changes_fusions(self) -> bool:
        """Whether a training step would compute an elementwise value in two forms.

        Each form would have fewer consumers, and might be fused into a new kernel. A network of new
        sizes would then wait for the compiler.
        """
        if any(node.stage == PROLOGUE for node in self.graph.nodes):
            return False
        epilogue = set(self.epilogue)
        elementwise = (node for node in self.body if isinstance(node.op, Elementwise))
        return any(len(self.shardings[node]) + (node in epilogue) > 1 for node in elementwise)

    def estimate_cycles(self, shard_count: int) -> float:
        """Return the cost of the body with `shard_count` shards, the epilogue included."""
        values = (node for node in self.final_sums if node not in self.graph.effects)
        byte_count = (shard_count - 1) * sum(x.size * x.dtype.itemsize for x in values)
        total: float = cost_model.SHARD_SYNCHRONIZATION_CYCLES
        total += byte_count * cost_model.TRANSFER_CYCLES_PER_BYTE
        total += sum(map(cost_model.estimate_cycles, self.epilogue))
        repetitions = cost_model.count_repetitions(self.graph)
        for node in self.body:
            fractions = [1 if s is REPLICATED else 1 / shard_count for s in self.shardings[node]]
            total += cost_model.estimate_cycles(node) * sum(fractions) * repetitions[node.loop]
        return total

    def partition(self, shard_count: int) -> Graph:
        """Return the graph with `shard_count` shards, and a body that combines their results."""
        graph, body = self.graph, set(self.body)
        self._nodes = [node for node in graph.nodes if node not in body]
        partial_sums = [self._add_shard(index, shard_count) for index in range(shard_count)]
        results: dict[Node, Sequence[Node]] = {}
        for node, (total, *others) in zip(self.final_sums, zip(*partial_sums)):
            if node in graph.effects:  # each shard checks its own rows
                results[node] = [total, *others]
                continue
            for other in others:
                total = self._add_node(ops.add, [total, other], node, BODY)
                total = self._add_node(
                    FUSION_BARRIER, [total], node, BODY
                )  # so it needs no new kernel
            results[node] = [total]
        for node in self.epilogue:
            inputs = [results.get(x, [x])[0] for x in node.inputs]
            results[node] = [self._add_node(node.op, inputs, node, BODY, **node.params)]
        outputs, effects = (
            tuple(y for node in roots for y in results.get(node, [node]))
            for roots in (graph.outputs, graph.effects)
        )
        return Graph(tuple(self._nodes), outputs, effects)

    def _add_shard(self, index: int, shard_count: int) -> list[Node]:
        """Add the nodes of one shard, and return its partial sums."""
        parts: dict[tuple[Node, Sharding], Node] = {}

        def get_rows(length: int) -> slice:
            count = self.row_counts.get(length, length)
            unit = 8 if count >= 16 * shard_count else 1  # so that most vectors are whole
            starts = [count * i // shard_count // unit * unit for i in range(shard_count)]
            return slice(*[length // count * i for i in [*starts, count][index : index + 2]])

        def get_shape(node: Node, sharding: Sharding) -> Shape:
            shape = list(node.shape)
            if is_axis_sharding(sharding):
                shape[sharding] = len(range(shape[sharding])[get_rows(shape[sharding])])
            return tuple(shape)

        def get_part(x: Node, sharding: Sharding) -> Node:
            if is_axis_sharding(sharding) and (x, sharding) not in parts:
                key = (..., get_rows(x.shape[sharding]), *[slice(None)] * (-1 - sharding))
                template, whole = x._replace(shape=get_shape(x, sharding)), get_part(x, REPLICATED)
                parts[x, sharding] = self._add_node(
                    ops.indexing.slice_p, [whole], template, index, key=key
                )
            return parts.get((x, sharding), x)

        for node in self.body:
            shardings = self.shardings[node]
            if node.op is FINAL and not shardings <= self.shardings[node.inputs[0]]:
                shardings = {REPLICATED} | (shardings & {PARTIAL_SUM})  # as its carry is
            for sharding in sorted(shardings, key=str):
                inputs = list(map(get_part, node.inputs, self._shard_inputs(node, sharding)))
                template, params = node._replace(shape=get_shape(node, sharding)), node.params
                if node.op is LOOP:
                    params = {**params, "parent": self._renumber_loop(params["parent"], index)}
                elif node.op is END:
                    pairs = get_next_values(node).items()
                    for (carry, value), s in [(x, s) for x in pairs for s in self.shardings[x[0]]]:
                        inputs += parts[carry, s], get_part(value, s)
                    params = {"count": len(inputs) // 2}
                parts[node, sharding] = self._add_node(node.op, inputs, template, index, **params)
        # Another core reads a partial sum slowly in any order but row-major.
        return [
            parts[node, PARTIAL_SUM]
            if node in self.graph.effects
            else self._add_node(MAKE_CONTIGUOUS, [parts[node, PARTIAL_SUM]], node, index)
            for node in self.final_sums
        ]

    def _add_node(
        self, op: Primitive, inputs: list[Node], template: Node, stage: int, /, **params: object
    ) -> Node:
        if "shape" in params:
            params["shape"] = template.shape
        loop = self._renumber_loop(template.loop, stage)
        node = Node(op, tuple(inputs), params, template.shape, template.dtype, stage, loop=loop)
        self._nodes.append(node)
        return node

    def _renumber_loop(self, loop: int, shard_index: int) -> int:
        """Each shard has its own copy of a loop, whose number exceeds those of the prologue's."""
        return loop and loop + (1 + shard_index) * len(self.graph.nodes)
