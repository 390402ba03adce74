"""`mg.autograd.grad`, against closed forms."""

import pytest

import minigrad as mg
from minigrad.autograd import grad


@pytest.fixture
def x():
    return mg.tensor([1.0, 2.0], requires_grad=True)


def test_gradient_leaves_grad_and_the_tape_alone(x):
    (g,) = grad((x**3).sum(), x)
    assert g.tolist() == [3, 12]
    assert x.grad is None
    assert not g.requires_grad


def test_create_graph_gives_higher_derivatives(x):
    (g,) = grad(x**3, x, mg.ones_like(x), create_graph=True)
    (g**2).sum().backward()
    assert x.grad.tolist() == [36, 288]


def test_create_graph_records_under_no_grad(x):
    y = (x**3).sum()
    with mg.no_grad():
        (g,) = grad(y, x, create_graph=True)
    assert grad(g.sum(), x)[0].tolist() == [6, 12]


def test_inputs_that_depend_on_each_other_get_total_derivatives(x):
    u = 2 * x
    v = u * x
    gradients = grad((v * u).sum(), [u, x, v, x])  # 4 x³ = u² x = v u
    assert [g.tolist() for g in gradients] == [[4, 16], [12, 48], [2, 4], [12, 48]]


def test_gradients_of_several_outputs_add(x):
    y = x**2
    (g,) = grad([y, y.sum(), y], x, [[1.0, 0.0], None, mg.tensor([0.0, 2.0])])
    assert g.tolist() == [4, 12]


def test_gradient_is_differentiable_by_its_vector(x):
    vector = mg.zeros(2, requires_grad=True)
    (g,) = grad(x**2, x, vector, create_graph=True)
    assert grad(g.sum(), vector)[0].tolist() == [2, 4]


def test_unused_input(x):
    inputs = {"x": x, "unused": mg.ones(1, requires_grad=True)}
    assert grad(x.sum(), inputs, allow_unused=True)["unused"] is None
    assert grad(x.sum(), inputs, materialize_grads=True)["unused"].tolist() == [0]
    with pytest.raises(RuntimeError, match=r"inputs\[1\].*allow_unused"):
        grad(x.sum(), inputs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: grad(x * 2, x), "needs a vector"),
        (lambda x: grad(x.sum().detach(), x), r"outputs\[0\].*does not require"),
        (lambda x: grad(x.sum(), x.detach()), r"inputs\[0\].*does not require"),
        (lambda x: grad(x * 2, x, mg.ones(3)), r"shape \(3,\)"),
        (lambda x: grad(x * 2, x, [x, x]), "2 entries"),
        (lambda x: grad(mg.sin, x), r"mg.grad\(f\)"),
        (lambda x: grad(x.sum(), []), "inputs is empty"),
    ],
)
def test_invalid_arguments_raise(x, call, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        call(x)
