"""The curved valley of Goh's "Why Momentum Really Works" (Distill, 2017)."""

import matplotlib.pyplot as plt

import minigrad as mg
from minigrad import plot, problems

VALLEY = problems.Valley()
BOUNDS = [(-1.7, 2.2), (-0.6, 1.8)]


def compute_results():
    return {
        name: mg.minimize(VALLEY, method="sgd", lr=0.003, momentum=alpha, max_iter=150, tol=0)
        for name, alpha in {"gradient descent": 0, "momentum 0.85": 0.85}.items()
    }


def draw_figure(runs):
    figure = plt.figure(figsize=(12, 5), layout="constrained")
    left, right = figure.add_gridspec(1, 2, width_ratios=[6, 5])
    plot.trajectories(VALLEY, runs, BOUNDS, levels=10, resolution=400, ax=figure.add_subplot(left))
    figure.axes[0].legend(fontsize="small", loc="upper center")
    plot.surface(VALLEY, runs, BOUNDS, log=True, ax=figure.add_subplot(right, projection="3d"))
    figure.axes[1].get_legend().remove()
    figure.axes[1].collections[0].set_clim(-1.5, 4)  # keeps the floor darker than the background
    for axis in figure.axes[1].xaxis, figure.axes[1].yaxis, figure.axes[1].zaxis:
        axis.labelpad = 9
    figure.axes[1].set_zlabel("log₁₀(1 + f)")
    figure.axes[1].set_box_aspect(None, zoom=0.85)
    figure.axes[1].view_init(elev=50, azim=-75)
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
