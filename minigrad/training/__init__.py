"""`Trainer` and its components.

trainer.py          the public class
fit_loop.py         the loop of one `fit`: step, evaluate, run callbacks, save
model_with_loss.py  a model and a loss, as one function of a batch
reading.py          the forms of the data arguments, their checks, and the validation split
encoding.py         their conversion to arrays; class labels and column names
dataset.py          the converted arrays
dry_run.py          runs on a few rows, which check the data before training
loss_probe.py       one observed call of a user's loss
task_inference.py   what the outputs mean: classes, independent logits or a regression
batches.py          the rows of each step
train_step.py       one step, which step_runner.py runs eagerly or compiled
inference.py        evaluation and prediction over a data set
metrics.py          accuracy, RMSE and R²
checkpointer.py         the contents of a checkpoint, whose file format is in checkpoint.py
run_identity.py     what a resumed run must not change
"""

from .callbacks import ReduceOnPlateau
from .history import History, TrainingWarning
from .trainer import Trainer
