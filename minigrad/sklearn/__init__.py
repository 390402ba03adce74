"""scikit-learn's `MLPClassifier` and `MLPRegressor`, trained by minigrad's optimizers.

estimators.py  what differs between the two: target encoding and prediction
base.py        what they share: initialization and `fit`
stochastic.py  mini-batch solvers, with scikit-learn's schedules and stopping rules
full_batch.py  full-batch solvers, with the stopping rules of SciPy's L-BFGS-B
state.py       the hyperparameters and the fitted attributes
validation.py  the conversion of X, y and sample_weight to arrays
objective.py   scikit-learn's objective in terms of minigrad's losses
"""

from .estimators import MLPClassifier, MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
