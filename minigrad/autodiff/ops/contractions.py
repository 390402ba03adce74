"""`einsum` and its relatives: every contraction of two arrays is a batched `matmul`."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..promotion import Operand, promote
from ..tensor import Tensor
from .joining import diagonal
from .products import matmul
from .reductions import sum
from .shape import broadcast_to, ravel, reshape, transpose

type Label = str | int
type LabeledTensor = tuple[Tensor, list[Label]]  # a Tensor, and a label for each axis


def einsum(subscripts: str, *operands: Operand, optimize: object = False) -> Tensor:
    """NumPy's `einsum`, with subscripts as a string. It contracts from left to right, and
    ignores `optimize`.

    >>> einsum("ij,j->i", [[1.0, 2.0], [3.0, 4.0]], [1.0, 1.0])
    tensor([3., 7.])
    """
    if not isinstance(subscripts, str):
        raise TypeError("einsum has a rule only for subscripts in a string, such as 'ij,jk->ik'")
    tensors = promote(*operands)
    # NumPy checks the subscripts, on one entry of each operand.
    np.einsum(subscripts, *[np.zeros((1,) * x.ndim) for x in tensors])
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = [_parse_labels(term, x.ndim) for term, x in zip(inputs.split(","), tensors)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    ellipsis_labels = {label for term in terms for label in term if isinstance(label, int)}
    output_labels = _parse_labels(output, len(output.replace("...", "")) + len(ellipsis_labels))

    result, *others = map(_take_diagonals, tensors, terms)
    for i, other in enumerate(others):
        remaining_labels = [label for _, labels in others[i + 1 :] for label in labels]
        result = _contract(result, other, keep=[*output_labels, *remaining_labels])
    return _arrange_axes(result, output_labels)


def _parse_labels(term: str, ndim: int) -> list[Label]:
    """Return the letters of `term`, with -n, ..., -1 for the n axes of an ellipsis."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - ndim, 0), *after]


def _take_diagonals(x: Tensor, labels: list[Label]) -> LabeledTensor:
    """Take the diagonal along each pair of axes that have the same label."""
    for label in dict.fromkeys(labels):
        while len(axes := [i for i, other in enumerate(labels) if other == label][:2]) == 2:
            if x.shape[axes[0]] != x.shape[axes[1]]:
                raise ValueError(f"einsum: the axes {label!r} of shape {x.shape} differ in length")
            x = diagonal(x, 0, *axes)
            labels = [*[other for i, other in enumerate(labels) if i not in axes], label]
    return x, labels


def _arrange_axes(operand: LabeledTensor, order: list[Label]) -> Tensor:
    """Transpose the axes into `order`, and sum over those whose labels it omits."""
    x, labels = operand
    x = transpose(x, [labels.index(label) for label in dict.fromkeys([*order, *labels])])
    return x if len(order) == x.ndim else sum(x, range(len(order), x.ndim))


def _contract(a: LabeledTensor, b: LabeledTensor, keep: list[Label]) -> LabeledTensor:
    lengths: dict[Label, int] = {}
    for x, labels in a, b:
        for label, n in zip(labels, x.shape):
            if n != 1 and lengths.setdefault(label, n) != n:
                raise ValueError(f"einsum: axis {label!r} has lengths {lengths[label]} and {n}")
    batch = [label for label in a[1] if label in b[1] and label in keep]
    inner = [label for label in a[1] if label in b[1] and label not in keep]
    rows = [label for label in a[1] if label not in b[1] and label in keep]
    columns = [label for label in b[1] if label not in a[1] and label in keep]

    def get_shape(labels: list[Label]) -> tuple[int, ...]:
        return tuple(lengths.get(label, 1) for label in labels)

    def to_matrices(operand: LabeledTensor, first: list[Label], second: list[Label]) -> Tensor:
        order = batch + first + second
        x = broadcast_to(_arrange_axes(operand, order), get_shape(order))
        matrix_shape = math.prod(get_shape(first)), math.prod(get_shape(second))
        return reshape(x, get_shape(batch) + matrix_shape)

    product = matmul(to_matrices(a, rows, inner), to_matrices(b, inner, columns))
    return reshape(product, get_shape(batch + rows + columns)), batch + rows + columns


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Tensor:
    """Sum over the last `axes` axes of `a` and the first of `b`, or over two lists of axes."""
    a, b = promote(a, b)
    first, second = (range(-axes, 0), range(axes)) if np.ndim(axes) == 0 else axes
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    if [a.shape[i] for i in first] != [b.shape[i] for i in second]:
        raise ValueError(f"cannot sum shapes {a.shape} and {b.shape} over axes {first}, {second}")
    shared = dict(zip(second, first))
    left: list[Label] = list(range(a.ndim))
    right: list[Label] = [shared.get(i, a.ndim + i) for i in range(b.ndim)]
    return _contract((a, left), (b, right), [i for i in left + right if i not in first])[0]


def inner(a: Operand, b: Operand) -> Tensor:
    """Return the sum of products over the last axes of `a` and `b`."""
    a, b = promote(a, b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def vdot(a: Operand, b: Operand) -> Tensor:
    """Return the dot product of the flattened `a` and `b`."""
    return matmul(*map(ravel, promote(a, b)))
