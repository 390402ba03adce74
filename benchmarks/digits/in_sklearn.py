"""examples/train_digits.py in scikit-learn, which has neither dropout nor a schedule for Adam.
The argument is a file with the split digits."""

import sys

import numpy as np
from sklearn.neural_network import MLPClassifier

X, y, X_val, y_val, X_test, y_test = np.load(sys.argv[1]).values()
stopping = {"early_stopping": True, "validation_fraction": 0.15, "n_iter_no_change": 15}
model = MLPClassifier([128], batch_size=32, learning_rate_init=1e-2, random_state=0, **stopping)
model.fit(np.concatenate([X, X_val]), np.concatenate([y, y_val]))
print(f"held-out accuracy: {model.score(X_test, y_test)}")
