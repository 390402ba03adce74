"""examples/train_digits.py in PyTorch. The argument is a file with the split digits."""

import copy
import sys

import numpy as np
import torch
from torch import nn

X, y, X_val, y_val, X_test, y_test = map(torch.from_numpy, np.load(sys.argv[1]).values())
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10))
adam = torch.optim.Adam(model.parameters(), 1e-2, fused=True)
schedule = torch.optim.lr_scheduler.LinearLR(adam, 1, 0.01, 3000)
curve = []
while len(curve) < 100 and (not curve or len(curve) - np.argmin(curve) <= 15):
    model.train()
    for rows in torch.randperm(len(y)).split(32):
        adam.zero_grad()
        nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
        adam.step()
        schedule.step()
    with torch.no_grad():
        curve.append(nn.functional.cross_entropy(model.eval()(X_val), y_val).item())
    if curve[-1] == min(curve):
        best = copy.deepcopy(model.state_dict())
model.load_state_dict(best)
print(f"held-out accuracy: {(model(X_test).argmax(1) == y_test).float().mean()}")
