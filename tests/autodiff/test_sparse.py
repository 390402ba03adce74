"""The product of a constant sparse matrix and a Tensor, against the dense product."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import minigrad as mg
from minigrad import nn, optim

FORMATS = [
    sparse.csr_array, sparse.csc_array, sparse.coo_array, sparse.lil_array, sparse.dok_array,
    sparse.dia_array, sparse.bsr_array, sparse.csr_matrix, sparse.coo_matrix,
]  # fmt: skip
DENSE = np.array([[0, 2, 0, -1], [0, 0, 0, 0], [3, 0, 0, 1]])


@pytest.mark.parametrize("matrix_type", FORMATS)
@pytest.mark.parametrize("shape", [(4,), (4, 2), (2, 4, 3), (4, 0)])
def test_product_matches_dense_product(matrix_type, shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    product = mg.spmm(matrix_type(DENSE), x)
    assert product.dtype == np.float32
    assert_allclose(product.numpy(), DENSE @ x, atol=1e-6)
    x = x.mT if x.ndim > 1 else x
    assert_allclose(mg.spmm(x, matrix_type(DENSE.T)).numpy(), x @ DENSE.T, atol=1e-6)


@pytest.mark.parametrize("matrix_type", FORMATS)
def test_operator_keeps_the_gradient(matrix_type):
    matrix, x = matrix_type(DENSE), mg.ones(4, 3, requires_grad=True)
    ((matrix @ x).sum() + (x @ matrix).sum()).backward()
    assert_allclose(x.grad.numpy(), DENSE.sum(0)[:, None] + DENSE.sum(1))


def test_derivatives_match_finite_differences():
    x = np.random.default_rng(0).normal(size=(4, 2))
    mg.gradcheck(lambda x: mg.sin(mg.spmm(sparse.csr_array(DENSE), x)), x, order=2)


def test_duplicate_entries_add_up():
    matrix = mg.sparse_coo_tensor([[0, 0, 1], [1, 1, 0]], [1.0, 2.0, 4.0], (3, 2))
    assert mg.sparse.mm(matrix, [10.0, 1.0]).tolist() == [3, 40, 0]
    assert matrix.coalesce().to("cpu").t().to_dense().tolist() == [[0, 4, 0], [3, 0, 0]]


def test_later_change_to_the_matrix_leaves_the_gradient_unchanged():
    matrix, x = sparse.csr_array(DENSE * 1.0), mg.ones(4, requires_grad=True)
    total = mg.spmm(matrix, x).sum()
    matrix.data[:] = 0
    total.backward()
    assert x.grad.tolist() == DENSE.sum(0).tolist()


@pytest.mark.parametrize(
    ("call", "error_type", "message"),
    [
        (
            lambda: mg.spmm(sparse.csr_array(DENSE), np.ones((3, 2))),
            ValueError,
            r"\(3, 4\) and \(3, 2\)",
        ),
        (lambda: mg.spmm(sparse.csr_array(DENSE * 1j), np.ones(4)), TypeError, "complex128"),
        (lambda: mg.sparse_coo_tensor([[0, 1]], [1.0, 2.0]), ValueError, r"\(1, 2\)"),
        (
            lambda: mg.sparse_coo_tensor([[0], [0]], mg.ones(1, requires_grad=True)),
            mg.GradientError,
            "gradient",
        ),
    ],
)
def test_invalid_arguments_raise(call, error_type, message):
    with pytest.raises(error_type, match=message):
        call()


class GraphConvolution(nn.Module):
    def __init__(self, adjacency):
        self.register_buffer("adjacency", adjacency)
        self.linear = nn.Linear(2, 2).double()

    def forward(self, x):
        return self.adjacency @ self.linear(x)


def fit_graph(adjacency, compile):
    mg.manual_seed(0)
    model, X = (
        GraphConvolution(adjacency),
        np.random.default_rng(0).normal(size=(adjacency.shape[0], 2)),
    )
    sgd = optim.SGD(model.parameters(), lr=0.1)
    trainer = mg.Trainer(
        model,
        sgd,
        objective=lambda model, x: nn.mse_loss(model(x), x),
        batch_size=None,
        shuffle=False,
        compile=compile,
    )
    trainer.fit(X, epochs=3)
    return trainer


def test_trainer_fits_a_builtin_loss_on_all_nodes():
    adjacency = sparse.random_array((9, 9), density=0.3, format="csr", rng=0)
    mg.manual_seed(0)
    model, X = GraphConvolution(adjacency), np.random.default_rng(0).normal(size=(9, 2))
    trainer = mg.Trainer(model, optim.SGD(model.parameters(), lr=0.1), nn.mse_loss, batch_size=None)
    history = trainer.fit(X, X, epochs=3)
    assert history.fallback_reason is None
    assert_allclose(history.loss, fit_graph(adjacency, False).history.loss, rtol=1e-12)


@pytest.mark.parametrize("density", [0, 0.3])
def test_compiled_product_matches_eager_product(density):
    adjacency = sparse.random_array((9, 9), density=density, format="csr", rng=0)
    compiled = fit_graph(adjacency, True)
    assert "in Python" not in compiled.program
    assert_allclose(compiled.history.loss, fit_graph(adjacency, False).history.loss, rtol=1e-12)


@pytest.mark.parametrize("compile", [False, True])
def test_memory_is_linear_in_the_nonzeros(compile):
    adjacency = sparse.eye_array(50_000, k=1)  # 20 GB if it were dense
    fit_graph(sparse.eye_array(9, k=1), compile)  # loads the kernels
    tracemalloc.start()
    fit_graph(adjacency, compile)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1000 * adjacency.nnz


def test_trainer_predicts_all_nodes_in_one_batch():
    trainer, X = fit_graph(sparse.eye_array(300, k=1), "auto"), np.ones((300, 2))
    assert_allclose(trainer.predict(X), trainer.model(X).numpy())
