"""Lets `pickle` and `joblib` load the optimizers, trainers and estimators that 0.1.0 saved.

A pickle refers to each class by its module and its name. This module resolves the names that no
longer exist, and the `__setstate__` of each class migrates its attributes.
"""

import sys
from types import ModuleType, SimpleNamespace

from .optim.fused_update import FusedUpdate
from .training import metrics
from .training.model_with_loss import ModelWithLoss

_SOLVER_NAMES = "Solver", "Criterion", "_PerRow", "_penalized"
_PICKLED_NAMES: dict[str, dict[str, object]] = {
    "minigrad.optim.rule_runner": {"RuleRunner": FusedUpdate},
    "minigrad.training.task": {"Task": ModelWithLoss},
    "minigrad.training.metrics": {name: name for name in metrics.BUILT_IN},
    "minigrad.sklearn.solvers": dict.fromkeys(_SOLVER_NAMES, SimpleNamespace),
}

for _module, _names in _PICKLED_NAMES.items():
    vars(sys.modules.setdefault(_module, ModuleType(_module))).update(_names)
