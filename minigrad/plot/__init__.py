"""Plots of optimizers and models. Each function draws on `ax`, or on a new figure, and returns the
axes. None of them changes Matplotlib's settings or opens a window.

style.py       axes, colors, labels and scales
grid.py        evaluating a function on a grid; paths and plot limits
paths.py       contours, trajectories, surface
animation.py   animate
explorer.py    explore; sliders.py has its widgets, and blitting.py its fast redraws
progress.py    convergence, comparison
training.py    learning_curves, records, schedules, rate_probe
slices.py      line_search
landscapes.py  landscape
models.py      spectrum, decision_boundary
"""

from .animation import animate
from .explorer import Explorer, explore
from .landscapes import landscape
from .models import decision_boundary, spectrum
from .paths import contours, surface, trajectories
from .progress import comparison, convergence
from .slices import line_search
from .style import COLORS
from .training import learning_curves, rate_probe, records, schedules

__all__ = [
    "COLORS",
    "Explorer",
    "animate",
    "comparison",
    "contours",
    "convergence",
    "decision_boundary",
    "explore",
    "landscape",
    "learning_curves",
    "line_search",
    "rate_probe",
    "records",
    "schedules",
    "spectrum",
    "surface",
    "trajectories",
]
