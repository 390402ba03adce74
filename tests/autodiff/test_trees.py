"""The transforms on trees, `argnums` and `has_aux`, against closed forms."""

from collections import namedtuple

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff.tree import flatten_tree, is_scalar_list, map_tree

Pair = namedtuple("Pair", ["first", "second"])


def to_lists(tree):
    return map_tree(mg.Tensor.tolist, tree)


def compute_energy(p):
    return (p["w"] ** 2).sum() * p["layers"][0].first + p["layers"][0].second ** 3


POINT = {"w": [1.0, 2.0], "layers": [Pair(3.0, 2.0), None]}


def test_gradient_has_the_structure_of_the_argument():
    gradient = mg.grad(compute_energy)(POINT)
    assert to_lists(gradient) == {"w": [6, 12], "layers": [Pair(5, 12), None]}
    assert type(gradient["layers"][0]) is Pair


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ([1, 2.0], True),
        (((1, 2), [3, np.float32(4)]), True),
        ([], True),
        ([[1, 2], 3], False),
        ([[1, 2], [3]], False),
        ([np.ones(2), np.ones(2)], False),
        ([mg.tensor(1.0)], False),
        (Pair(1, 2), False),
        (None, False),
    ],
)
def test_only_rectangular_lists_of_numbers_are_arrays(node, expected):
    assert is_scalar_list(node) == expected


def test_list_of_arrays_is_a_tree_that_keeps_each_dtype():
    gradient = mg.grad(lambda p: (p[0] * p[1]).sum())([np.ones(2, np.float32), np.arange(2)])
    assert [g.dtype for g in gradient] == [np.float32, np.float64]


def test_unused_leaf_has_a_zero_gradient():
    gradient = mg.grad(lambda p: p["a"] * 2)({"a": 1.0, "b": np.ones(2)})
    assert to_lists(gradient) == {"a": 2, "b": [0, 0]}


def test_one_tensor_in_two_leaves_gets_separate_gradients():
    x = mg.tensor(3.0, requires_grad=True)
    assert to_lists(mg.grad(lambda p: p[0] ** 2 * p[1])([x, x])) == [18, 9]


@pytest.mark.parametrize(
    ("argnums", "expected"), [(1, 4), (-2, 12), ((0, 1), (12, 4)), ([1, 0], (4, 12)), ((1,), (4,))]
)
def test_argnums_selects_the_arguments(argnums, expected):
    assert to_lists(mg.grad(lambda a, b: a**2 * b, argnums)(2.0, 3.0)) == expected


@pytest.mark.parametrize("argnums", [2, -3, (0, 0), (0, -2), "x", 0.0])
def test_invalid_argnums_raises(argnums):
    with pytest.raises((TypeError, ValueError), match="argnums="):
        mg.grad(lambda a, b: a * b, argnums)(2.0, 3.0)


def test_aux_is_returned_without_a_tape():
    def f(x):
        return x**2, {"twice": 2 * x, "name": "square"}

    (value, aux), gradient = mg.value_and_grad(f, has_aux=True)(3.0)
    assert (value.item(), gradient.item(), aux["twice"].item()) == (9, 6, 6)
    assert aux["name"] == "square"
    assert not aux["twice"].requires_grad


def test_aux_is_differentiable_by_an_enclosing_transform():
    def get_aux(a):
        return mg.grad(lambda x: (x**2, a**2 * x), has_aux=True)(3.0)[1]

    assert mg.grad(get_aux)(2.0).item() == 12


def test_has_aux_without_a_pair_raises():
    with pytest.raises(TypeError, match="has_aux=True"):
        mg.grad(lambda x: x * 2, has_aux=True)([1.0, 2.0])


def test_pair_without_has_aux_raises():
    with pytest.raises(ValueError, match="has_aux=True"):
        mg.grad(lambda x: (x.sum(), x))([1.0, 2.0])


def map_pair(p):
    return {"product": p["a"] * p["b"], "copies": (p["a"], p["a"])}


def test_jvp_matches_dicts_by_key():
    _, tangent = mg.jvp(map_pair, {"a": 2.0, "b": [3.0, 4.0]}, {"b": [0.0, 1.0], "a": 1.0})
    assert to_lists(tangent) == {"product": [3, 6], "copies": (1, 1)}


def test_vjp_adds_the_gradients_of_a_repeated_output():
    _, pull_back = mg.vjp(map_pair, {"a": 2.0, "b": [3.0, 4.0]})
    gradient = pull_back({"product": [1.0, 0.0], "copies": (10.0, 100.0)})
    assert to_lists(gradient) == {"a": 113, "b": [2, 0]}


def test_vector_of_another_structure_raises():
    with pytest.raises(ValueError, match="the vector must be a dict with the keys"):
        mg.jvp(map_pair, {"a": 2.0, "b": 3.0}, {"a": 1.0})


@pytest.mark.parametrize("unused_size", [0, 9], ids=["forward", "reverse"])
def test_jacobian_is_an_output_tree_of_input_trees(unused_size):
    blocks = mg.jacobian(map_pair)({"a": 2.0, "b": [3.0, 4.0], "c": np.ones(unused_size)})
    zeros = [[0] * unused_size] * 2
    assert to_lists(blocks["product"]) == {"a": [3, 4], "b": [[2, 0], [0, 2]], "c": zeros}
    assert to_lists(blocks["copies"][1]) == {"a": 1, "b": [0, 0], "c": zeros[0]}


def test_components_in_a_list_give_one_jacobian_matrix():
    matrix = mg.jacobian(lambda x: [x[0] * x[1], x[1], 1.0])([2.0, 3.0])
    assert matrix.tolist() == [[3, 2], [0, 1], [0, 0]]


def test_hessian_by_two_arguments():
    blocks = mg.hessian(lambda a, b: a**2 * b**3, argnums=(0, 1))(2.0, 1.0)
    assert to_lists(blocks) == ((2, 12), (12, 24))


def test_hvp_of_a_tree():
    product = mg.hvp(compute_energy, POINT, {"w": [1.0, 0.0], "layers": [(1.0, 1.0), None]})
    assert to_lists(product) == {"w": [8, 4], "layers": [Pair(2, 12), None]}


def test_gradient_of_a_gradient_step_on_a_tree():
    def compute_loss(p):
        return p["a"] ** 2 * p["b"]

    def compute_adapted_loss(p):
        return compute_loss(map_tree(lambda x, g: x - 0.1 * g, p, mg.grad(compute_loss)(p)))

    a, b = 1.0, 2.0
    u, v = a - 0.2 * a * b, b - 0.1 * a**2
    expected = [2 * u * v * (1 - 0.2 * b) - u**2 * 0.2 * a, -2 * u * v * 0.2 * a + u**2]
    leaves, _ = flatten_tree(to_lists(mg.grad(compute_adapted_loss)({"a": a, "b": b})))
    assert leaves == pytest.approx(expected)


def test_gradcheck_takes_trees():
    assert mg.gradcheck(lambda p: {"y": mg.sin(compute_energy(p)), "w": p["w"] ** 3}, POINT)
