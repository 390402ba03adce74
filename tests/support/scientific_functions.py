"""Expressions of linear algebra, special functions and sampled data, for arrays and for Tensors."""

import numpy as np
import scipy.linalg
import scipy.special

import minigrad as mg

rng = np.random.default_rng(0)
X = rng.standard_normal((2, 3, 3))  # a stack of square matrices
TALL = rng.standard_normal((2, 5, 3))
P = rng.uniform(0.1, 0.9, 5)
XP = np.array([-1.0, 0.2, 0.5, 0.7, 2.0])


def make_positive_definite(x):
    return x @ x.mT + np.eye(x.shape[-2], dtype=x.dtype)


def project(columns):
    """Return the projection on the span of `columns`, which depends on no sign or rotation."""
    return columns @ columns.mT


def join(*results):
    return np.concatenate([np.ravel(result) for result in results])


# `la` and `special` are minigrad's modules for a Tensor x, and SciPy's for an array.
SQUARE_EXPRESSIONS = [
    "np.linalg.solve(x, x.mT**2)",
    "np.linalg.solve(x, x[0, 0] + 1)",
    "np.linalg.solve(x[0], x[:, :, :2] + 1)",
    "np.linalg.solve(x, x[1, :, :1] + 1)",
    "np.linalg.inv(x)",
    "np.linalg.det(x)",
    "np.linalg.det(x[0])",
    "join(*np.linalg.slogdet(x))",
    "np.linalg.slogdet(x[0]).logabsdet",
    "np.linalg.cholesky(make_positive_definite(x))",
    "np.linalg.cholesky(make_positive_definite(x[0]), upper=True)",
    "join(*np.linalg.eigh(x + x.mT))",
    "np.linalg.eigvalsh(x, 'L')",
    "np.linalg.eigh(x[0], UPLO='U').eigenvectors ** 2",
    "la.solve_triangular(x, x.mT)",
    "la.solve_triangular(x, x.mT, lower=True)",
    "la.solve_triangular(x[0], x, lower=True, unit_diagonal=True)",
    "la.solve_triangular(x[0], x[1, 0], 'T')",
    "la.cho_solve((x[0], True), x[1])",
    "la.cho_solve((x[0], False), x[1, 0])",
    "join(*[np.linalg.matrix_power(x, n) for n in (-2, 0, 1, 5)])",
    "join(*np.linalg.qr(x))",
    "join(*np.linalg.svd(x))",
]
TALL_EXPRESSIONS = [
    "join(*np.linalg.qr(x))",
    "join(*np.linalg.qr(x.mT))",
    "np.linalg.qr(x[0], 'r')",
    "join(*np.linalg.qr(x[:, :4], 'complete'))",
    "project(np.linalg.qr(x, 'complete').Q[..., 3:])",
    "join(*np.linalg.svd(x, full_matrices=False))",
    "join(*np.linalg.svd(x.mT, False))",
    "join(*np.linalg.svd(x[:, :4]))",
    "project(np.linalg.svd(x.mT).Vh[:, 3:].mT)",
    "np.linalg.svd(x, compute_uv=False)",
    "np.linalg.svdvals(x[0].T)",
    "np.linalg.pinv(x)",
    "np.linalg.pinv(x[0, :, :2] @ x[1, :2], 1e-10)",
    "join(*np.linalg.lstsq(x[0], x[1]))",
    "join(*np.linalg.lstsq(x[0], x[1, :, 0], rcond=None))",
    "join(*np.linalg.lstsq(x[0].T, x[1, 0]))",
    "np.linalg.lstsq(x[0][:, [0, 1, 1]], x[1], 1e-10)[0]",
    "join(*[np.linalg.norm(x[0], p) for p in ('fro', 'nuc', 1, -1, 2, -2, np.inf, -np.inf)])",
    "np.linalg.norm(x, 1, (2, 0), keepdims=True)",
    "join(np.median(x), np.median(x, 1), np.median(x, axis=(0, 2)))",
    "np.median(x, -1, keepdims=True)",
    "np.nansum(np.where(x > 0.5, np.nan, x), 1)",
    "np.nanmean(np.where(x > 0.5, np.nan, x), axis=(0, 1), keepdims=True)",
    "join(np.trapezoid(x), np.trapezoid(x, dx=0.3, axis=0), np.trapezoid(x, x[0, :, 0], axis=1))",
    "np.trapezoid(x, x**2, axis=1)",
    "np.polyval(x[0, 0], x[1])",
    "np.polyval([2, 0, -1], x)",
]
VECTOR_EXPRESSIONS = [
    *[f"scipy.special.{name}(3 * x)" for name in ("gamma", "gammaln", "digamma")],
    *[
        f"scipy.special.{name}(8 * x - 4)"
        for name in ("erfc", "erfcx", "ndtr", "log_ndtr", "expit")
    ],
    *[f"scipy.special.{name}(x)" for name in ("logit", "ndtri")],
    *[f"scipy.special.{name}(x[:, None], 2 * x)" for name in ("betaln", "xlogy", "xlog1py")],
    "scipy.special.gammaln(-x)",
    "join(*[special.polygamma(n, 3 * x) for n in range(4)])",
    *[f"np.convolve(x, x[:{n}] ** 2, '{m}')" for n in (2, 3) for m in ("full", "same", "valid")],
    "np.convolve([1, -2], x, mode='same')",
    "np.interp(6 * x - 2, XP + x / 100, x**2)",
    "np.interp([-3, 0.3, 3], XP, x, left=x[2], right=7)",
    "np.interp(6 * x, XP[::-1] + x / 100, x**2, period=1.3)",
    "np.interp(x, [0.5], x[:1])",
]
CASES = [
    *[(expression, X) for expression in SQUARE_EXPRESSIONS],
    *[(expression, TALL) for expression in TALL_EXPRESSIONS],
    *[(expression, P) for expression in VECTOR_EXPRESSIONS],
]
CASE_IDS = [expression for expression, _ in CASES]


def evaluate(expression, x):
    is_tensor = isinstance(x, mg.Tensor)
    la, special = (mg.linalg, mg.special) if is_tensor else (scipy.linalg, scipy.special)
    return eval(expression, globals() | {"x": x, "la": la, "special": special})
