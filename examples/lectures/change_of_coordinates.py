"""In the right coordinates, a quadratic separates into one problem for each variable."""

import matplotlib.pyplot as plt
import numpy as np

import minigrad as mg
from minigrad import plot, problems

A, B, START = np.array([[3.0, 2.4], [2.4, 3.0]]), np.zeros(2), np.array([-2.0, 0.6])


def search_along_axes(A, x, step_count):
    """Minimize ½ xᵀA x exactly along each coordinate in turn."""
    path = [x]
    for step in range(step_count):
        axis = np.eye(2)[step % 2]
        path.append(path[-1] - (axis @ A @ path[-1]) / (axis @ A @ axis) * axis)
    return np.array(path)


def compute_results():
    """For each system of coordinates, the matrix and a path in it."""
    eigenvalues, P = np.linalg.eigh(A)
    root = P * np.sqrt(eigenvalues) @ P.T
    diagonal = P.T @ A @ P
    cg = mg.minimize(
        problems.Quadratic.from_matrix(A, B), START, "cg", line_search="exact", max_iter=2
    )
    return {
        "x": (A, search_along_axes(A, START, 12)),
        "y": (diagonal, search_along_axes(diagonal, P.T @ START, 2)),
        "z": (np.eye(2), cg.trace.x @ root),
    }


def draw_figure(results):
    figure, axes = plt.subplots(1, 3, figsize=(12, 4.5), layout="constrained")
    titles = ["x: along the axes", "y = Pᵀx: along the axes", "z = √A x: CG's steps"]
    for ax, title, (name, (matrix, path)) in zip(axes, titles, results.items()):
        quadratic, limit = problems.Quadratic.from_matrix(matrix, B), 1.2 * np.abs(path).max()
        plot.trajectories(quadratic, path, [(-limit, limit)] * 2, ax=ax)
        ax.set(title=title, xlabel=f"{name}₁", ylabel=f"{name}₂")
    return figure


if __name__ == "__main__":
    draw_figure(compute_results())
    plt.show()
