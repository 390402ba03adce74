"""Print the seconds and the final loss of a short fit or solve, the first of its process.

python benchmarks/first_call.py {fit,solve} {auto,False}
"""

import sys
import time

import numpy as np
from workloads import create_workload

import minigrad as mg


def run_fit(compile):
    workload = create_workload("residual MLP")
    data = [x[: 10 * workload.batch_size] for x in workload.data]
    mg.manual_seed(0)
    trainer = workload.create_trainer(compile=compile)
    start_time = time.perf_counter()
    history = trainer.fit(*data, epochs=5, progress=False)
    return time.perf_counter() - start_time, history.loss[-1]


def run_solve(compile):
    def compute_loss(x):
        return np.sum(np.exp(x) - np.arange(1, 6) * x) + 0.1 * np.sum((x[1:] - x[:-1]) ** 2)

    start_time = time.perf_counter()
    result = mg.minimize(compute_loss, np.zeros(5), compile=compile)
    return time.perf_counter() - start_time, result.fun


if __name__ == "__main__":
    job, compile = sys.argv[1:]
    print(*{"fit": run_fit, "solve": run_solve}[job]({"auto": "auto", "False": False}[compile]))
