"""The check that a training step's loss is differentiable with respect to the model."""

from collections.abc import Callable

from ..autodiff import Tensor
from ..autodiff.tape import sort_topologically
from ..nn import Module
from ..optim import Optimizer


class GradientFlowCheck:
    """Wraps the loss of a batch, to find the Tensors that its first gradient reaches. A
    derivative-free optimizer takes no gradient, so it is exempt."""

    def __init__(self, model: Module, optimizer: Optimizer, loss: Callable[[], Tensor]) -> None:
        self.model, self.optimizer, self.loss = model, optimizer, loss
        self._reached: set[Tensor] | None = set()  # None once the check has passed

    def compute_loss(self) -> Tensor:
        if self._reached is None:
            return self.loss()
        old_gradients = {p: p.grad for p in self.optimizer.params}
        loss = self.loss()
        tape = sort_topologically([loss] if isinstance(loss, Tensor) else [])
        # A user's objective may call backward() itself.
        self._reached = {p for p, old in old_gradients.items() if p.grad is not old}
        self._reached |= old_gradients.keys() & tape
        return loss

    def check_gradient(self) -> None:
        """Raise `ValueError` if the step would update no parameter of the model.

        A step may leave the model alone if the model is frozen, or if the optimizer holds only
        extra parameters (an input, or a physical constant) and all of those have a gradient.
        """
        optimizer, trainable = self.optimizer, set(self.optimizer.trainable())
        updated = trainable.intersection(self._reached or ())
        model_params = {p for p in self.model.parameters() if p.requires_grad}
        if updated and (updated == trainable or updated & model_params or not model_params):
            self._reached = None
            return
        if model_params and model_params.isdisjoint(trainable):
            raise ValueError(
                f"no parameter of the model gets a gradient update: the {type(optimizer).__name__} "
                "optimizer holds none of the trainable parameters of trainer.model. After "
                "replacing the model, assign a new trainer.optimizer, created from "
                "trainer.model.parameters()."
            )
        raise ValueError(
            "no parameter of the model gets a gradient: the loss does not depend on them through "
            "Tensor operations. In `forward`, `loss` and `objective`, compute with the Tensors "
            "themselves: .numpy(), .item(), .detach(), float(), argmax and no_grad() drop the "
            "gradient."
        )
