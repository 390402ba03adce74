"""What the passes need to know about a primitive, keyed by the primitive object."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, TypeGuard

from ..autodiff.primitive import Elementwise, Primitive
from ..runtime.command_buffer import Command
from .ir import Node

if TYPE_CHECKING:
    from .passes.layout import LayoutContext, LayoutRequest

# Which part of a value a shard needs. REPLICATED is all of it. A negative number is the axis,
# counted from the end as in broadcasting, along which it needs its own rows. PARTIAL_SUM is, of a
# sum over rows, the sum over its own rows.
type Sharding = int | None
REPLICATED, PARTIAL_SUM = None, 0


@dataclass(frozen=True)
class Rules:
    """The rules of one primitive. One that has a kernel needs only `lower`.

    assign_layout  adds the nodes that compute the value into buffers, and returns the last one. By
                   default the inputs and the result are row-major.
    defer          returns whether to delay `assign_layout` until a consumer requests the value. It
                   materializes the inputs that must not be delayed.
    lower          returns the command for a node that has buffers, given the number of threads.
                   The buffers are placeholders, so it must take views of them and never a copy.
    shard          the inputs' shardings that give the result sharded along an axis; [] if none do.
    shard_sum      the inputs' shardings that give a partial sum, along an axis of at least the
                   given length; [] if none do.
    cost           the estimated cycles; by default, those of one pass over the operands' memory.
    is_fusible     whether it maps elements to elements, with `forward` as its formula.
    is_shardable   False keeps the whole graph from being sharded.
    """

    assign_layout: Callable[[LayoutContext, Node, LayoutRequest], Node] | None = None
    _: KW_ONLY
    defer: Callable[[LayoutContext, Node], bool] | None = None
    lower: Callable[[Node, int], Command] | None = None
    shard: Callable[[Node, int], Sequence[Sharding]] | None = None
    shard_sum: Callable[[Node, int], Sequence[Sharding]] | None = None
    cost: Callable[[Node], float] | None = None
    is_fusible: bool = False
    is_shardable: bool = True


def is_axis_sharding(sharding: Sharding) -> TypeGuard[int]:
    return sharding is not None and sharding < 0


def shard_elementwise(node: Node, axis: int) -> list[Sharding]:
    """Shard each input along the same axis, unless it is broadcast along that axis."""
    return [axis if len(x.shape) >= -axis and x.shape[axis] > 1 else None for x in node.inputs]


_rules: dict[Primitive, Rules] = {}
ELEMENTWISE_RULES, _NO_RULES = Rules(shard=shard_elementwise, is_fusible=True), Rules()


def register_rules(rules: Rules, *primitives: Primitive) -> None:
    _rules.update(dict.fromkeys(primitives, rules))


def is_registered(op: Primitive) -> bool:
    return op in _rules


def get_rules(op: Primitive) -> Rules:
    return _rules.get(op) or (ELEMENTWISE_RULES if isinstance(op, Elementwise) else _NO_RULES)
