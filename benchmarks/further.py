"""Statuses and evaluation counts on the problems of further_problems.py.

    python benchmarks/further.py [--each]

A run is at a minimum if it reaches the known lowest value, or if SciPy's L-BFGS-B, started from a
small perturbation of its result, gets no lower. A false success reports success elsewhere, and a
false failure reports failure there. The last column divides `nfev + nhev` by the `nfev` of L-BFGS-B
with ftol=1e-15 and gtol=1e-10, and is a geometric mean.
"""

import argparse
import warnings
from collections import Counter

import numpy as np
import scipy.optimize
from further_problems import PROBLEMS
from mgh import MINIGRAD_METHODS

import minigrad as mg

OUTCOMES = ("success", "failure", "false success", "false failure")


def run_lbfgsb(problem, x0):
    return scipy.optimize.minimize(
        mg.numpy_function(mg.value_and_grad(problem.f)),
        x0,
        method="L-BFGS-B",
        jac=True,
        bounds=problem.bounds,
        options={"ftol": 1e-15, "gtol": 1e-10, "maxfun": 10**5, "maxiter": 10**5},
    )


def classify_result(problem, result):
    threshold = result.fun - max(1e-8 * abs(result.fun), 1e-12)
    is_minimum = problem.minimum is not None and problem.minimum >= threshold
    if not is_minimum:
        noise = np.random.default_rng(0).standard_normal(result.x.size)
        x0 = result.x + 1e-3 * noise * np.maximum(abs(result.x), 1e-3)
        is_minimum = not run_lbfgsb(problem, x0).fun < threshold
    outcome = "success" if result.success else "failure"
    return outcome if result.success == is_minimum else f"false {outcome}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", action="store_true", help="also list each run")
    parser.add_argument("methods", nargs="*", default=MINIGRAD_METHODS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # overflows at trial points

    references = [run_lbfgsb(problem, problem.start) for problem in PROBLEMS]
    print(f"| method | {' | '.join(OUTCOMES)} | evaluations / L-BFGS-B's |\n{'|---' * 6}|")
    for method in options.methods:
        counts, ratios = Counter(), []
        for problem, reference in zip(PROBLEMS, references):
            result = mg.minimize(problem.f, problem.start, method, bounds=problem.bounds)
            counts[outcome := classify_result(problem, result)] += 1
            ratios.append((result.nfev + result.nhev) / reference.nfev)
            if options.each:
                print(
                    f"  {problem.name}: {outcome}, {result.status}, f = {result.fun:.11g} in "
                    f"{result.nfev} + {result.nhev}; "
                    f"L-BFGS-B {reference.fun:.11g} in {reference.nfev}"
                )
        columns = " | ".join(str(counts[outcome]) for outcome in OUTCOMES)
        print(f"| `{method}` | {columns} | {np.exp(np.mean(np.log(ratios))):.2f} |", flush=True)


if __name__ == "__main__":
    main()
