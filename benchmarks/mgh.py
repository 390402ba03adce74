"""How many of the 35 Moré-Garbow-Hillstrom problems each method solves with default settings,
and how many of NIST's 54 curve fits.

    python benchmarks/mgh.py [--each]

SciPy's methods get the same exact derivatives. A run has "solved" a problem if it ends at a listed
minimum. It has claimed a "false success" if it reports success elsewhere, and Levenberg-Marquardt,
started from its solution, reaches a value lower by more than 0.1% and by more than 1e-8.
"""

import argparse
import warnings
from collections import Counter

import numpy as np
import scipy.optimize
from mgh_problems import PROBLEMS
from nist_problems import FITS

import minigrad as mg

MINIGRAD_METHODS = ("newton", "newton-cg", "lbfgs", "cg")
SCIPY_METHODS = ("trust-exact", "Newton-CG", "trust-ncg", "BFGS", "L-BFGS-B", "CG")


def run_minigrad(problem, x0, method):
    return mg.minimize(problem, x0, method, compile=True)


def run_scipy(problem, x0, method):
    value_and_gradient = mg.numpy_function(mg.value_and_grad(problem))
    needs_hessian = method in ("trust-exact", "Newton-CG", "trust-ncg")
    hessian = mg.numpy_function(mg.hessian(problem)) if needs_hessian else None
    try:
        return scipy.optimize.minimize(
            value_and_gradient, x0, jac=True, hess=hessian, method=method
        )
    except ValueError:  # the trust-region methods raise where f overflows
        return scipy.optimize.OptimizeResult(x=x0, fun=np.inf, success=False)


def classify_result(problem, result):
    if problem.is_minimum(result.fun):
        return "solved"
    if not result.success:
        return "failed"
    if not np.isfinite(result.fun):
        return "false success"
    refined = scipy.optimize.least_squares(problem.residuals, result.x, method="lm", x_scale="jac")
    decrease = result.fun - 2 * refined.cost
    return "false success" if decrease > max(1e-3 * result.fun, 1e-8) else "other minimum"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", action="store_true", help="also list the unsolved problems")
    parser.add_argument("methods", nargs="*", default=[*MINIGRAD_METHODS, *SCIPY_METHODS])
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # overflows at far starts

    suites = {f"MGH {k}x": [(p, p.start_at(k)) for p in PROBLEMS] for k in (1, 10, 100)}
    suites["NIST"] = [(fit, fit.start) for fit in FITS]

    print(f"| method | {' | '.join(suites)} | false successes |\n{'|---' * (len(suites) + 2)}|")
    for method in options.methods:
        run, name = (
            (run_minigrad, f"`{method}`")
            if method in MINIGRAD_METHODS
            else (run_scipy, f"SciPy {method}")
        )
        counts = {suite: Counter() for suite in suites}
        for suite, cases in suites.items():
            for problem, x0 in cases:
                status = classify_result(problem, run(problem, x0, method))
                counts[suite][status] += 1
                if options.each and status != "solved":
                    print(f"  {suite}, {problem.name}: {status}")
        solved = " | ".join(str(count["solved"]) for count in counts.values())
        false_successes = ", ".join(str(count["false success"]) for count in counts.values())
        print(f"| {name} | {solved} | {false_successes} |", flush=True)


if __name__ == "__main__":
    main()
