"""The Markdown tables and the charts of a benchmark run."""

import statistics
from dataclasses import dataclass
from itertools import groupby

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from timing import Benchmark

HEADLINE_GROUP = "user-written models"
AVERAGED_GROUPS = {
    HEADLINE_GROUP,
    "Sequential, up to 64 wide",
    "step under jit",
    "Hessian-vector product, up to 64 wide",
}
COLORS = {"minigrad": "#0072B2", "JAX": "#E69F00", "PyTorch": "#999999"}


@dataclass
class Result:
    benchmark: Benchmark
    seconds: dict[str, float]  # the median of each implementation, per step

    @property
    def baselines(self):
        """The other implementations, fastest first."""
        return sorted(self.seconds.keys() - {"minigrad"}, key=self.seconds.get)

    @property
    def ratio(self):
        return self.seconds[self.baselines[0]] / self.seconds["minigrad"]

    def get_library_seconds(self, library):
        """Return the time of the fastest setting of "minigrad", "JAX" or "PyTorch"."""
        return min(
            seconds
            for name, seconds in self.seconds.items()
            if name.replace("torch.", "PyTorch.").startswith(library)
        )


def format_duration(seconds):
    size, unit = (
        (1, "s") if seconds >= 0.9995 else (1e-3, "ms") if seconds >= 9.995e-4 else (1e-6, "µs")
    )
    return f"{seconds / size:.3g} {unit}"


def format_row(*cells):
    return f"| {' | '.join(cells)} |"


def group_results(results):
    return {group: list(x) for group, x in groupby(results, lambda x: x.benchmark.group)}


def format_mean_ratio(results):
    return f"**{statistics.geometric_mean(x.ratio for x in results):.2f}**"


def format_headline_table(results):
    lines = [
        format_row("model", *COLORS, "ratio to the faster"),
        "|---|--:|--:|--:|--:|",
    ]
    for result in results:
        times = {name: format_duration(result.get_library_seconds(name)) for name in COLORS}
        if result.get_library_seconds("PyTorch") == result.seconds.get("torch.compile"):
            times["PyTorch"] += ", compiled"
        lines.append(format_row(result.benchmark.title, *times.values(), f"**{result.ratio:.2f}**"))
    return "\n".join([*lines, format_row("geometric mean", "", "", "", format_mean_ratio(results))])


def format_table(results, peak_flops):
    has_flops = any(x.benchmark.flops for x in results)
    rows = [
        ["work", "minigrad", "fastest baseline", "its time", "ratio", "of peak"],
        ["---", "--:", "---", "--:", "--:", "--:"],
    ]
    for group, members in group_results(results).items():
        rows.append([f"**{group}**", "", "", "", "", ""])
        for result in members:
            seconds, baseline = result.seconds["minigrad"], result.baselines[0]
            flops = result.benchmark.flops
            rows.append([
                result.benchmark.title,
                format_duration(seconds),
                baseline,
                format_duration(result.seconds[baseline]),
                f"**{result.ratio:.2f}**",
                f"{flops / seconds / peak_flops:.0%}" if flops else "",
            ])  # fmt: skip
        if group in AVERAGED_GROUPS and len(members) > 1:
            rows.append(["geometric mean", "", "", "", format_mean_ratio(members), ""])
    return "\n".join(format_row(*(row if has_flops else row[:-1])) for row in rows)


def save_headline_chart(results, path):
    """Draw each library's speed, relative to minigrad's."""
    figure = Figure(figsize=(8, 0.62 * len(results) + 1.1), layout="constrained")
    ax = figure.subplots()
    for index, (library, color) in enumerate(COLORS.items()):
        seconds = [x.get_library_seconds(library) for x in results]
        speeds = [x.seconds["minigrad"] / t for x, t in zip(results, seconds)]
        positions = [row + 0.27 * (index - 1) for row in range(len(results))]
        bars = ax.barh(positions, speeds, 0.26, color=color, label=library)
        ax.bar_label(bars, list(map(format_duration, seconds)), padding=3, fontsize=8)
    ax.set_yticks(range(len(results)), [x.benchmark.title.split(",")[0] for x in results])
    ax.set_xlabel("training speed relative to minigrad; the labels are the time per step")
    ax.margins(x=0.1, y=0.02)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(COLORS), frameon=False)
    figure.savefig(path, dpi=110)


def save_ratio_chart(results, path):
    """Draw a marker for each row, on the line of its group."""
    groups = group_results(results)
    figure = Figure(figsize=(9, 0.3 * len(groups) + 1), layout="constrained")
    ax = figure.subplots()
    for row, members in enumerate(groups.values()):
        ratios = [x.ratio for x in members]
        ax.plot(ratios, [row] * len(ratios), "o", color=COLORS["minigrad"], alpha=0.6)
    ax.axvline(1, color="black", linewidth=1)
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.minorticks_off()
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.set_xlabel("the fastest baseline's time over minigrad's; one marker for each row")
    ax.set_yticks(range(len(groups)), list(groups))
    ax.set_ylim(len(groups) - 0.5, -0.5)
    ax.grid(alpha=0.3)
    figure.savefig(path, dpi=110)
