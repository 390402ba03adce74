"""Time minigrad and its baselines, and print the ratios of the median times as Markdown tables.
docs/benchmarks.md has the method."""

import argparse
import platform
import re
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path

import numpy as np
import report
from peak import measure_peak_flops
from timing import measure_median_seconds

# A worker process of scaling.py imports this module, and needs none of these.
lazy import batching
lazy import fitting
lazy import interfaces
lazy import jax
lazy import overheads
lazy import processes
lazy import scaling
lazy import solving
lazy import training

import minigrad as mg
from minigrad.kernels.host import get_thread_count

PACKAGES = "numpy", "numba", "scipy", "jax", "optax", "torch", "scikit-learn", "optimistix"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help='a regular expression for "group: row"'
    )
    parser.add_argument("--quick", action="store_true", help="only the user-written models")
    parser.add_argument("--list", action="store_true", help="print the rows, and run none")
    parser.add_argument("--rounds", type=int, default=7, help="the maximum for each row")
    parser.add_argument("--seed", type=int, help="for the sizes that are drawn at random")
    parser.add_argument(
        "--output-directory",
        type=Path,
        help="for benchmark-results.md, benchmarks.png and benchmark-models.png",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {arguments.rounds}")
    if arguments.seed is None:
        arguments.seed = int(np.random.default_rng().integers(10**6))
    try:
        arguments.pattern = re.compile(arguments.pattern)
    except re.PatternError as error:
        parser.error(f"pattern {arguments.pattern!r} is not a regular expression: {error}")
    return arguments


def select_benchmarks(modules, arguments):
    """A row's sizes depend on the seed alone, and not on which rows are selected."""
    return [
        benchmark
        for module in modules
        for benchmark in module.make_benchmarks(np.random.default_rng(arguments.seed))
        if arguments.pattern.search(str(benchmark))
        and (benchmark.group == report.HEADLINE_GROUP or not arguments.quick)
    ]


def run_benchmarks(benchmarks, max_round_count):
    """Return the results. A row that raises is logged and omitted, and the others still run."""
    results = []
    for benchmark in benchmarks:
        start_time = time.perf_counter()
        jax.config.update("jax_enable_x64", False)  # a row that needs float64 enables it
        mg.manual_seed(0)
        try:
            result = report.Result(benchmark, measure_median_seconds(benchmark, max_round_count))
        except Exception:
            print(f"{benchmark}: FAILED\n{traceback.format_exc()}", file=sys.stderr)
            continue
        results.append(result)
        times = "; ".join(f"{x} {report.format_duration(t)}" for x, t in result.seconds.items())
        elapsed = time.perf_counter() - start_time
        print(f"[{elapsed:3.0f} s] {benchmark}: {result.ratio:.2f} ({times})", file=sys.stderr)
    return results


def describe_environment(seed):
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"Seed {seed}; {get_thread_count()} threads on {platform.machine()}, with a measured peak "
        f"of {measure_peak_flops() / 1e9:.0f} GFLOP/s in float32.\n"
        f"Python {platform.python_version()}, {versions}."
    )


def describe_memory(groups):
    if "whole process" in groups:
        peaks = processes.measure_peak_megabytes()
        sizes = ", ".join(f"{name} {mb:.0f} MB" for name, mb in peaks.items())
        yield f"Peak memory of the digits processes: {sizes}."
    if "scaling" in groups:
        peaks = scaling.measure_peak_kilobytes()
        sizes = ", ".join(f"{name} {kb:.0f} kB" for name, kb in peaks.items())
        yield f"Peak memory of a fit, and with ten times as much of each: {sizes}."


def main():
    arguments = parse_arguments()
    modules = training, batching, interfaces, solving, fitting, processes
    peer_benchmarks = select_benchmarks(modules, arguments)
    self_benchmarks = select_benchmarks([overheads, scaling], arguments)
    if not (benchmarks := peer_benchmarks + self_benchmarks):
        sys.exit(f"no row matches the pattern {arguments.pattern.pattern!r}; see --list")
    if arguments.list:
        print(*benchmarks, sep="\n")
        return
    if directory := arguments.output_directory:
        directory.mkdir(parents=True, exist_ok=True)

    print(environment := describe_environment(arguments.seed), file=sys.stderr)
    peer_results = run_benchmarks(peer_benchmarks, arguments.rounds)
    self_results = run_benchmarks(self_benchmarks, arguments.rounds)
    groups = report.group_results(peer_results + self_results)
    blocks = ["# Benchmark results", environment]
    if headline_results := groups.get(report.HEADLINE_GROUP, []):
        blocks += ["## User-written models", report.format_headline_table(headline_results)]
    for heading, results in {
        "## Other interfaces": peer_results[len(headline_results) :],
        "## Against minigrad itself": self_results,
    }.items():
        if results:
            blocks += [heading, report.format_table(results, measure_peak_flops())]
    print(markdown := "\n\n".join([*blocks, *describe_memory(groups)]))

    if directory:
        (directory / "benchmark-results.md").write_text(markdown + "\n", encoding="utf-8")
        if peer_results:
            report.save_ratio_chart(peer_results, directory / "benchmarks.png")
        if headline_results:
            report.save_headline_chart(headline_results, directory / "benchmark-models.png")
    if failure_count := len(benchmarks) - len(peer_results) - len(self_results):
        sys.exit(f"{failure_count} of {len(benchmarks)} rows failed")


if __name__ == "__main__":
    main()
