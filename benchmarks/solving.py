"""Benchmarks of `minimize` and of Hessian-vector products.

Each `set_up_*` function returns {implementation: a function that runs it once}. A solver's function
returns its solution, and raises unless that is within `ACCURACY` of Rosenbrock's minimiser.

Each solver has the loosest tolerance, in powers of ten, at which it reaches that accuracy;
`calibrate_tolerance` finds it before timing starts.
"""

import types
from functools import partial
from itertools import pairwise

import autograd
import jax
import numpy as np
import optimistix
import scipy.optimize
from timing import Benchmark

import minigrad as mg
from minigrad import curvature, nn

ACCURACY = 1e-6  # of every coordinate
SCIPY_METHODS = {"cg": ["CG"], "newton-cg": ["Newton-CG", "trust-ncg"], "lbfgs": ["L-BFGS-B"]}


def rosenbrock(x):
    head = x[:-1]
    return (100 * (x[1:] - head**2) ** 2 + (1 - head) ** 2).sum()


def compute_value_and_gradient(x):
    """Return Rosenbrock's value and gradient, with common subexpressions shared."""
    head = x[:-1]
    coupling_residual, offset_residual = x[1:] - head * head, 1 - head
    gradient = np.zeros(x.size)
    gradient[:-1] = -400 * head * coupling_residual - 2 * offset_residual
    gradient[1:] += 200 * coupling_residual
    value = 100 * coupling_residual.dot(coupling_residual) + offset_residual.dot(offset_residual)
    return value, gradient


def make_initial_point(n):
    return np.resize([-1.2, 1.0], n)


def is_accurate(x):
    return np.abs(x - 1).max() <= ACCURACY


def check_accuracy(x):
    if not is_accurate(x):
        raise RuntimeError(f"the solution's error {np.abs(x - 1).max():.1e} exceeds {ACCURACY=}")
    return x


def calibrate_tolerance(solve):
    """Return the loosest tolerance at which `solve(tol)` is accurate."""
    for tol in 10.0 ** -np.arange(3, 15):
        if is_accurate(solve(float(tol))):
            return float(tol)
    raise RuntimeError(f"no tolerance down to 1e-14 reaches {ACCURACY=}")


def make_minigrad_run(n, method, **options):
    def solve(tol):
        return mg.minimize(rosenbrock, make_initial_point(n), method, tol=tol, **options).x

    tol = calibrate_tolerance(solve)
    return lambda: check_accuracy(solve(tol))


def make_scipy_run(n, method, value_and_gradient, hvp):
    def solve(tol):
        options = {"maxiter": 10**6, "xtol" if method == "Newton-CG" else "gtol": tol}
        if method == "L-BFGS-B":
            options |= {"ftol": 0, "maxfun": 10**6}
        hessp = hvp if method in SCIPY_METHODS["newton-cg"] else None
        return scipy.optimize.minimize(
            value_and_gradient,
            make_initial_point(n),
            jac=True,
            hessp=hessp,
            method=method,
            options=options,
        ).x

    tol = calibrate_tolerance(solve)
    return lambda: check_accuracy(solve(tol))


def set_up_autograd(n, method):
    """f runs as Python at every evaluation, in both implementations."""
    hvp_cache = {}

    def hvp(x, v):  # the gradient's tape is built once for each point
        if hvp_cache.get("x") != x.tobytes():
            hvp_cache.update(x=x.tobytes(), hvp=autograd.make_hvp(rosenbrock)(x)[0])
        return hvp_cache["hvp"](v)

    value_and_gradient = autograd.value_and_grad(rosenbrock)
    return {"minigrad": make_minigrad_run(n, method, compile=False)} | {
        f"SciPy {name} + autograd": make_scipy_run(n, name, value_and_gradient, hvp)
        for name in SCIPY_METHODS[method]
    }


def set_up_analytic_derivatives(n, method):
    """The default settings, against derivatives written out in NumPy."""
    return {"minigrad": make_minigrad_run(n, method)} | {
        f"SciPy {name}, by hand": make_scipy_run(
            n, name, compute_value_and_gradient, scipy.optimize.rosen_hess_prod
        )
        for name in SCIPY_METHODS[method]
    }


def set_up_optimistix(n, method, is_first_call=False, **options):
    """If `is_first_call`, each run passes a new function object, so both libraries trace and
    compile it. Otherwise both use their caches. `method` is "cg" or "lbfgs"."""
    jax.config.update("jax_enable_x64", True)
    solver = {"cg": optimistix.NonlinearCG, "lbfgs": optimistix.LBFGS}[method]
    x0 = jax.numpy.asarray(make_initial_point(n))

    def objective(x, args):
        return rosenbrock(x)

    def copy_if_first_call(f):
        return types.FunctionType(f.__code__.replace(), f.__globals__) if is_first_call else f

    def solve_with_optimistix(f, solver):
        return np.asarray(optimistix.minimise(f, solver, x0, max_steps=10**6, throw=False).value)

    def solve_with_minigrad(f, tol):
        return mg.minimize(f, make_initial_point(n), method, tol=tol, **options).x

    tol = calibrate_tolerance(
        lambda tol: solve_with_optimistix(objective, solver(rtol=tol, atol=tol))
    )
    optimistix_solver = solver(rtol=tol, atol=tol)
    minigrad_tol = calibrate_tolerance(partial(solve_with_minigrad, rosenbrock))
    return {
        "minigrad": lambda: check_accuracy(
            solve_with_minigrad(copy_if_first_call(rosenbrock), minigrad_tol)
        ),
        "Optimistix": lambda: check_accuracy(
            solve_with_optimistix(copy_if_first_call(objective), optimistix_solver)
        ),
    }


def set_up_hvp(widths, batch):
    """H v for the cross-entropy of a float32 tanh network, at one point and for a given v."""
    rng, jnp = np.random.default_rng(0), jax.numpy
    X = rng.standard_normal((batch, widths[0]), np.float32)
    y = rng.integers(widths[-1], size=batch)
    mg.manual_seed(0)
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.Tanh())]
    model = nn.Sequential(*layers[:-1])
    H = curvature.hessian(model, nn.cross_entropy, X, y)

    def loss(params):
        z = X @ params[0].T + params[1]
        for weight, bias in zip(params[2::2], params[3::2]):
            z = jnp.tanh(z) @ weight.T + bias
        return -jax.nn.log_softmax(z)[np.arange(batch), y].mean()

    params = [jnp.asarray(p.numpy()) for p in model.parameters()]
    parts = [jnp.asarray(rng.standard_normal(p.shape, np.float32)) for p in params]
    hvp = jax.jit(jax.linearize(jax.grad(loss), params)[1])
    v = np.concatenate([np.ravel(part) for part in parts], dtype=np.float64)
    expected = np.concatenate([np.ravel(part) for part in hvp(parts)])
    np.testing.assert_allclose(H.matvec(v), expected, atol=1e-4 * np.abs(expected).max())
    return {"minigrad": lambda: H.matvec(v), "JAX": lambda: jax.block_until_ready(hvp(parts))}


def make_benchmarks(rng):
    random_shape = rng.integers(4, 65, 3).tolist(), int(rng.integers(8, 257))
    for group, shapes in {
        "Hessian-vector product, up to 64 wide": [
            ((2, 32, 32, 3), 32), ((13, 37, 37, 3), 50), ((64, 64, 10), 256), random_shape
        ],
        "Hessian-vector product, wide": [((784, 128, 10), 1024), ((784, 512, 256, 10), 1024)],
    }.items():  # fmt: skip
        for widths, batch in shapes:
            title = f"{'-'.join(map(str, widths))} Tanh, batch {batch}"
            yield Benchmark(group, title, partial(set_up_hvp, widths, batch))
    set_up_compiled = partial(set_up_optimistix, compile=True)
    small_problems = [(n, method) for n in (2, 100) for method in SCIPY_METHODS]
    for group, set_up, problems in [
        ("minimize", set_up_analytic_derivatives, [*small_problems, (1000, "lbfgs")]),
        ("minimize, compile=False", set_up_autograd, [(2, "cg"), (2, "newton-cg"), (100, "lbfgs")]),
        ("minimize, first solve", partial(set_up_optimistix, is_first_call=True), [(100, "lbfgs")]),
        ("minimize, repeated", set_up_optimistix, [(100, "lbfgs")]),
        ("minimize, repeated, compile=True", set_up_compiled, [(2, "lbfgs"), (100, "lbfgs")]),
    ]:
        for n, method in problems:
            yield Benchmark(group, f"Rosenbrock {n}, {method}", partial(set_up, n, method))
