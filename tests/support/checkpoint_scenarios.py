"""The runs behind `fixtures/checkpoints_v1`, written with the public interface only.

With commit c4e15e9 on PYTHONPATH, `python checkpoint_scenarios.py DIRECTORY` wrote each run's
version-1 checkpoint, and the result of resuming it. Never regenerate them with a later commit.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import minigrad as mg
from minigrad import nn, optim, schedules

X = np.sin(np.arange(200.0) ** 2).reshape(50, 4)
TARGETS = X @ [1.0, -2.0, 0.5, 0.0] + np.cos(np.arange(50.0) ** 3)
LABELS = np.digitize(TARGETS, [-0.7, 0.7])


def create_model(output_count):
    mg.manual_seed(0)
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2)
    return nn.Sequential(*layers, nn.Linear(8, output_count)).to(np.float64)


def create_classifier(lr):
    model = create_model(3)
    return mg.Trainer(model, optim.Adam(model.parameters(), lr), batch_size=16, seed=0)


def run_early_stopping(**options):
    """The best weights precede the checkpoint, and ReduceOnPlateau has scaled the schedule."""
    trainer = create_classifier(schedules.LinearDecay(0.3, steps=200))
    callbacks = [mg.ReduceOnPlateau(0.5, patience=3)]
    trainer.fit(X, LABELS, 40, 0.3, patience=12, min_delta=0.001, callbacks=callbacks, **options)
    return trainer


def run_attribute_overrides(**options):
    def change_attributes(trainer):
        if trainer.epoch == 1:
            trainer.optimizer.lr, trainer.model[3].p = 0.01, 0.5
            trainer.model[0].requires_grad_(False)
            trainer.model[1].eval()

    trainer = create_classifier(0.03)
    trainer.fit(X, LABELS, 5, callbacks=change_attributes, **options)
    return trainer


def run_extra_parameters(**options):
    model, gain = create_model(1), nn.Parameter(np.ones(1))
    optimizer = optim.SGD([*model.parameters(), gain], lr=0.05, momentum=0.8)

    def compute_loss(model, x, y):
        return nn.mse_loss(gain * model(x)[:, 0], y)

    trainer = mg.Trainer(model, optimizer, objective=compute_loss, batch_size=16, seed=0)
    trainer.fit(X, TARGETS, 20, 0.3, patience=6, **options)
    return trainer


def run_frame_with_records(**options):
    """Text classes, frame columns and records. The checkpoint is in the middle of an epoch."""
    trainer = create_classifier(0.03)
    frame = pd.DataFrame(X, columns=["age", "height", "weight", "pulse"])
    labels = np.array(["ant", "bee", "cat"])[LABELS]
    trainer.fit(frame, labels, 4, record=["loss", "lr", "first_moment"], record_every=2, **options)
    return trainer


def run_wrapped_loss(**options):
    """Version 1 stratified the validation rows of any user's loss by an integer target."""
    model = create_model(1)
    optimizer = optim.SGD(model.parameters(), 0.05)
    trainer = mg.Trainer(model, optimizer, lambda z, y: nn.mse_loss(z, y), 16, seed=0)
    trainer.fit(X, LABELS, 5, 0.3, **options)
    return trainer


SCENARIOS = {  # the function, and the step of its checkpoint
    "early_stopping": (run_early_stopping, 30),
    "attribute_overrides": (run_attribute_overrides, 8),
    "extra_parameters": (run_extra_parameters, 18),
    "frame_with_records": (run_frame_with_records, 6),
    "wrapped_loss": (run_wrapped_loss, 6),
}


def collect_results(trainer):
    history = trainer.history
    names = "loss", "val_loss", "epoch_steps", "work", "steps"
    return {
        **{f"parameter/{i}": p.numpy() for i, p in enumerate(trainer.optimizer.params)},
        **{f"model/{name}": x for name, x in trainer.model.state_dict().items()},
        **{f"history/{name}": np.array(getattr(history, name)) for name in names},
        **{f"records/{name}": x for name, x in history.records.items()},
        "best_step": np.array(history.best_step or 0),
        "lr": np.array(trainer.optimizer.setting("lr")),
    }


if __name__ == "__main__":
    for name, (run, step) in SCENARIOS.items():
        path = Path(sys.argv[1], f"{name}.safetensors")
        run(checkpoint=path, max_steps=step)
        with tempfile.TemporaryDirectory() as directory:
            trainer = run(checkpoint=shutil.copy(path, directory), resume=True)
        mg.save(collect_results(trainer), path.with_suffix(".expected.safetensors"))
        print(name, trainer.history)
