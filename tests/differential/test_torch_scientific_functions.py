"""Gradients and Hessian-vector products of linear algebra and special functions against PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scientific_functions import TALL, P, X, make_positive_definite

import minigrad as mg

pytestmark = pytest.mark.torch

# Each case is minigrad's expression, PyTorch's if it differs, and x. Squares remove the arbitrary
# signs of eigenvectors and singular vectors.
CASES = [
    ("linalg.solve(x, x.mT**2)", None, X),
    ("linalg.inv(x)", None, X),
    ("linalg.det(x)", None, X),
    ("linalg.slogdet(x)[1]", None, X),
    ("linalg.cholesky(x)", None, make_positive_definite(X)),
    ("linalg.eigvalsh(x)", None, X + X.mT),
    ("linalg.eigh(x + x.mT)[1] ** 2", None, X),
    ("linalg.solve_triangular(x, x.mT)", "linalg.solve_triangular(x, x.mT, upper=True)", X),
    *[(f"linalg.qr({a})[{i}] ** 2", None, TALL) for a in ("x", "x.mT") for i in range(2)],
    *[(f"linalg.svd({a}, False)[{i}] ** 2", None, TALL) for a in ("x", "x.mT") for i in range(3)],
    ("linalg.pinv(x)", None, TALL),
    ("linalg.lstsq(x[0], x[1])[0]", "linalg.lstsq(x[0], x[1], driver='gelsd')[0]", TALL),
    *[
        (f"special.{f}(x)", None, P)
        for f in ("erfc", "erfcx", "ndtr", "log_ndtr", "ndtri", "logit")
    ],
    ("special.gammaln(x)", None, P),
    ("special.digamma(x)", None, P),
    ("special.gamma(x)", "special.gammaln(x).exp()", P),
    ("special.polygamma(2, x + 2)", None, P),
    ("special.betaln(x, x**2)", "x.lgamma() + (x**2).lgamma() - (x + x**2).lgamma()", P),
    ("special.xlogy(x, 1 - x)", None, P),
    ("special.xlog1py(x, x**2)", None, P),
    ("median(x)", None, P),
    ("trapezoid(x, x**2)", None, P),
    ("convolve(x, x[:2], 'valid')", "conv1d(x[None], x[:2].flip(0)[None, None])[0]", P),
]


@pytest.mark.parametrize(("expression", "torch_expression", "x"), CASES, ids=[c[0] for c in CASES])
def test_derivatives_match_pytorch(expression, torch_expression, x):
    torch = pytest.importorskip("torch")

    def compute_loss(x, module=mg, expression=expression):
        y = eval(expression, {**vars(module), "x": x}).ravel()
        return (module.sin(y) * module.tensor(np.linspace(1, 2, len(y)))).sum()

    v, leaf = np.cos(x), torch.tensor(x, requires_grad=True)  # v is symmetric if x is
    loss = compute_loss(leaf, torch, torch_expression or expression)
    (gradient,) = torch.autograd.grad(loss, leaf, create_graph=True)
    (product,) = torch.autograd.grad(gradient, leaf, torch.tensor(v))
    actual = mg.grad(compute_loss)(x).numpy(), mg.hvp(compute_loss, x, v).numpy()
    assert_allclose(actual, [gradient.detach().numpy(), product.numpy()], rtol=1e-7, atol=1e-9)
