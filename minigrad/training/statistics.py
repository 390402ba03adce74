"""The running statistics of batch normalization, for full-batch optimizers.

An exponential moving average lags the weights by dozens of steps, and L-BFGS or Newton may have
converged by then. On a full batch, one forward pass gives the exact statistics.
"""

from .. import nn
from ..autodiff.context import override_context
from .dataset import Dataset
from .model_with_loss import ModelWithLoss


def measure_statistics(model_with_loss: ModelWithLoss, data: Dataset) -> None:
    """Set the statistics of each layer in training mode to those of all rows of `data`, without
    dropout. If the objective calls a layer several times, they are the mean over the calls."""
    layers = [m for m in model_with_loss.modules if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]
    layers = [m for m in layers if m.training and m.track_running_stats]
    saved = [(m, m.momentum, m.state_dict()) for m in layers]
    batch = data.gather_tensors(data.get_row_indices())
    with model_with_loss.evaluating(), override_context(update_buffers=True):
        try:
            for layer in layers:
                layer.training, layer.momentum = True, None  # a cumulative average
                for buffer in layer.buffers():  # so that rounding does not depend on the old values
                    buffer[...] = 0
            model_with_loss.batch_loss(batch, data.input_count, data.weighted)
        finally:
            for layer, momentum, state in saved:
                if not layer.num_batches_tracked.item():  # the pass did not measure this layer
                    layer.load_state_dict(state)
                layer.momentum = momentum
                layer.num_batches_tracked[...] = state["num_batches_tracked"]
