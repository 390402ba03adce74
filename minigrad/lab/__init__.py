"""Experiments on optimizers.

sweep.py       `compare`: a grid of methods × hyperparameters × seeds
trials.py      one run of it
sharing.py     runs of a model that share their compiled step, on all cores
comparison.py  its result, as tables
rate_probe.py  `probe_rates`: a learning-rate range test
curves.py      a run as a curve against steps, derivative evaluations, rows or seconds
isolation.py   keeps an experiment from changing the global random state or emitting warnings
"""

from .comparison import Comparison, Trial
from .rate_probe import RateProbe, probe_rates
from .sweep import compare

__all__ = ["Comparison", "RateProbe", "Trial", "compare", "probe_rates"]
