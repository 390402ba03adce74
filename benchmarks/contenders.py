"""The ways to train a workload with Adam, in minigrad, PyTorch and JAX.

Each contender is constructed from the workload and a minigrad model, whose weights it copies.
`compute_first_losses()` returns the losses of CHECK_STEP_COUNT steps on the first batch, and
`run_epochs(epoch_count)` is the work that is timed.
"""

import copy
from contextlib import contextmanager
from functools import partial

import jax
import jax_models
import numpy as np
import optax
import torch
from workloads import LR, import_for_pytorch

import minigrad as mg

CHECK_STEP_COUNT = 4
LOSS_TOLERANCE = 2e-4  # relative; Adam amplifies the rounding error of a gradient near 0
TORCH_THREAD_COUNT = torch.get_num_threads()
# Small workloads are often faster on one thread.
TORCH_THREAD_COUNTS = {
    f"PyTorch, {n} thread{'s' * (n > 1)}": n for n in sorted({1, TORCH_THREAD_COUNT})
}


def set_up_contenders(workload, factories, epoch_count):
    """Return {name: one run}, having checked that all contenders' first losses are minigrad's."""
    jax.config.update("jax_enable_x64", workload.data[0].dtype == np.float64)
    model = workload.create_model()
    contenders = {
        name: create(workload, copy.deepcopy(model)) for name, create in factories.items()
    }
    set_noise_scale(contenders, 0)
    losses = {name: x.compute_first_losses() for name, x in contenders.items()}
    for name, actual in losses.items():
        message = f"the first losses of {name} differ from minigrad's"
        np.testing.assert_allclose(
            actual, losses["minigrad"], LOSS_TOLERANCE, equal_nan=False, err_msg=message
        )
    set_noise_scale(contenders, 1)
    return {name: partial(x.run_epochs, epoch_count) for name, x in contenders.items()}


def set_noise_scale(contenders, scale):
    """Set the VAE's `noise_scale`. It is an input of compiled code, so nothing compiles again."""
    for contender in contenders.values():
        if isinstance(contender, JaxContender):
            if "noise_scale" in (state := contender.carry[1]):
                state["noise_scale"] = jax.numpy.float32(scale)
        elif hasattr(contender.model, "noise_scale"):
            contender.model.noise_scale.fill_(scale)


def split_batches(workload, convert):
    parts = [np.split(x, workload.step_count) for x in workload.data]
    return [tuple(map(convert, batch)) for batch in zip(*parts)]


def make_step(model, objective, optimizer):
    """Return the hand-written step, which is the same in minigrad and in PyTorch."""

    def run_step(*batch):
        optimizer.zero_grad()
        loss = objective(model, *batch)
        loss.backward()
        optimizer.step()
        return loss

    return run_step


class Loop:
    """A Python loop over `self.batches`, which are ready in memory, that calls `self.run_step`."""

    def compute_first_losses(self):
        return [self.run_step(*self.batches[0]).item() for _ in range(CHECK_STEP_COUNT)]

    def run_epochs(self, epoch_count):
        for batch in self.batches * epoch_count:
            loss = self.run_step(*batch)
        return loss.item()  # waits for JAX's asynchronous dispatch


class MinigradLoop(Loop):
    def __init__(self, workload, model, uses_jit=False):
        self.model, self.batches = model, split_batches(workload, mg.tensor)
        run_step = make_step(model, workload.get_objective(), mg.optim.Adam(model.parameters(), LR))
        self.run_step = mg.jit(run_step) if uses_jit else run_step


class MinigradFit:
    def __init__(self, workload, model, record=(), **options):
        self.workload, self.model = workload, model
        self.fit = partial(
            workload.create_trainer(model, **options).fit, record=record, progress=False
        )

    def compute_first_losses(self):
        batch = [x[: self.workload.batch_size] for x in self.workload.data]

        def stop_after_check(trainer):
            if trainer.steps == CHECK_STEP_COUNT:
                trainer.stop()

        # A fit of few epochs would not be compiled, and so would not check the code that is timed.
        return self.fit(*batch, epochs=10**6, callbacks=stop_after_check).loss

    def run_epochs(self, epoch_count):
        history = self.fit(*self.workload.data, epochs=epoch_count)
        if history.stop_reason != "epochs":
            raise RuntimeError(f"the fit stopped early: {history.message}")


class MinigradFallback(MinigradFit):
    """The objective appends to a list, so the default settings run it in Python."""

    def __init__(self, workload, model):
        objective, losses = workload.get_objective(), []

        def log_loss(model, *batch):
            loss = objective(model, *batch)
            losses.append(loss.item())
            return loss

        super().__init__(workload, model, objective=log_loss)


@contextmanager
def configure_torch(thread_count):
    """Subnormal numbers are flushed, as XLA does: an LSTM's vanishing gradients produce them.
    The flag belongs to the calling thread, so it is reset for the other contenders."""
    torch.set_num_threads(thread_count)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def convert_to_torch(x):
    layout = torch.channels_last if x.ndim == 4 else torch.contiguous_format
    return torch.from_numpy(x).contiguous(memory_format=layout)


def create_torch_model(workload, model):
    """Return the workload's PyTorch model, with the weights of minigrad's `model`."""
    torch_model = workload.create_model(import_for_pytorch())
    torch_model.load_state_dict({name: torch.tensor(x) for name, x in model.state_dict().items()})
    return torch_model.to(memory_format=torch.channels_last)


class TorchLoop(Loop):
    def __init__(self, workload, model, thread_count=TORCH_THREAD_COUNT, uses_compile=False):
        self.model, self.thread_count = create_torch_model(workload, model), thread_count
        self.workload, self.batches = workload, split_batches(workload, convert_to_torch)
        objective = workload.get_objective(import_for_pytorch())
        if uses_compile:
            objective = torch.compile(objective, fullgraph=True, dynamic=False)
        adam = torch.optim.Adam(self.model.parameters(), LR, fused=True)
        self.run_step = make_step(self.model, objective, adam)

    def compute_first_losses(self):
        with configure_torch(self.thread_count):
            return super().compute_first_losses()

    def run_epochs(self, epoch_count):
        with configure_torch(self.thread_count):
            super().run_epochs(epoch_count)


class TorchFit(TorchLoop):
    """Shuffles by indexing, which is faster than a `DataLoader`."""

    def __init__(self, workload, model, **options):
        super().__init__(workload, model, **options)
        self.data = list(map(convert_to_torch, workload.data))

    def run_epochs(self, epoch_count):
        with configure_torch(self.thread_count):
            for _ in range(epoch_count):
                for rows in torch.randperm(len(self.data[0])).split(self.workload.batch_size):
                    self.run_step(*[x[rows] for x in self.data])


def get_torch_factories(contender_class):
    return {
        name: partial(contender_class, thread_count=thread_count)
        for name, thread_count in TORCH_THREAD_COUNTS.items()
    }


class JaxContender:
    def __init__(self, workload, model):
        adam, (params, state) = optax.adam(LR), jax_models.convert_model(model)
        self.carry = params, state, adam.init(params)
        self.pure_step = jax_models.make_step(workload, adam)


class JaxLoop(JaxContender, Loop):
    """One call of a jitted function for each step."""

    def __init__(self, workload, model):
        super().__init__(workload, model)
        self.batches = split_batches(workload, jax_models.convert_data)
        self.jitted_step = jax.jit(self.pure_step, donate_argnums=0)

    def run_step(self, *batch):
        self.carry, loss = self.jitted_step(self.carry, batch)
        return loss


class JaxFit(JaxContender):
    """One call of a jitted `lax.scan` for each epoch. NumPy shuffles, because it is faster."""

    def __init__(self, workload, model):
        super().__init__(workload, model)
        self.data = list(map(jax_models.convert_data, workload.data))
        self.shape, self.rng = (workload.step_count, workload.batch_size), np.random.default_rng(0)

        def scan_batches(carry, data, row_indices):
            def run_step(carry, rows):
                return self.pure_step(carry, [x[rows] for x in data])

            return jax.lax.scan(run_step, carry, row_indices)

        self.scan_batches = jax.jit(scan_batches, donate_argnums=0)

    def run_epoch(self, row_indices):
        row_indices = row_indices.astype(np.int32).reshape(self.shape)
        self.carry, losses = self.scan_batches(self.carry, self.data, row_indices)
        return losses

    def compute_first_losses(self):
        step_count, batch_size = self.shape
        losses = self.run_epoch(np.tile(np.arange(batch_size), step_count))
        return np.asarray(losses)[:CHECK_STEP_COUNT]

    def run_epochs(self, epoch_count):
        for _ in range(epoch_count):
            losses = self.run_epoch(self.rng.permutation(len(self.data[0])))
        losses.block_until_ready()
