"""Interleaved timing of one workload in minigrad and in its baselines."""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

MIN_SAMPLE_SECONDS = 0.04  # a short run is repeated until one sample takes this long
MIN_ROUND_COUNT = 3
MAX_ROW_SECONDS = 3  # beyond MIN_ROUND_COUNT, no round starts later than this
MAX_SLOWDOWN = 2  # a baseline this far behind the fastest one is not timed again
COOLDOWN_SECONDS = 0.02  # lets the previous implementation's threads stop spinning


@dataclass
class Benchmark:
    """One row. `set_up` returns {implementation: a function that runs it once}, in which
    "minigrad" is compared with the others. It raises if they do not compute the same result."""

    group: str
    title: str
    set_up: Callable[[], dict[str, Callable[[], object]]]
    _: KW_ONLY
    step_count: int = 1  # in one run
    flops: float = 0  # in the float32 matrix products of one step
    is_self_timed: bool = False  # whether a run returns the seconds that count
    needs_warm_up: bool = True
    reports_every_baseline: bool = False  # if so, MAX_SLOWDOWN applies only after MIN_ROUND_COUNT

    def __str__(self):
        return f"{self.group}: {self.title}"


def measure_seconds(run):
    start_time = time.perf_counter()
    run()
    return time.perf_counter() - start_time


def measure_sample(run, is_self_timed):
    """Return the mean seconds of as many runs as fill MIN_SAMPLE_SECONDS."""
    time.sleep(COOLDOWN_SECONDS)
    seconds, end_time = [], time.perf_counter() + MIN_SAMPLE_SECONDS
    while not seconds or time.perf_counter() < end_time:
        seconds.append(run() if is_self_timed else measure_seconds(run))
    return statistics.fmean(seconds)


def measure_median_seconds(benchmark, max_round_count):
    """Return each implementation's median seconds per step, after a warm-up that may compile."""
    runs = benchmark.set_up()
    if benchmark.needs_warm_up:
        for run in runs.values():
            run()
    gc.collect()
    gc.freeze()  # otherwise each collection traverses the objects of the baselines' imports
    samples, end_time = {name: [] for name in runs}, time.perf_counter() + MAX_ROW_SECONDS
    try:
        for round_count in range(1, max_round_count + 1):
            for name, run in runs.items():
                samples[name].append(measure_sample(run, benchmark.is_self_timed))
            medians = {name: statistics.median(values) for name, values in samples.items()}
            if round_count >= MIN_ROUND_COUNT and time.perf_counter() > end_time:
                break
            if round_count >= MIN_ROUND_COUNT or not benchmark.reports_every_baseline:
                limit = MAX_SLOWDOWN * min(t for name, t in medians.items() if name != "minigrad")
                runs = {x: run for x, run in runs.items() if x == "minigrad" or medians[x] <= limit}
    finally:
        gc.unfreeze()
    return {name: seconds / benchmark.step_count for name, seconds in medians.items()}
