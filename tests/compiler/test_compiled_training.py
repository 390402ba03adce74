"""Compiled training gives what eager training gives."""

import copy
import functools

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim, schedules
from minigrad.kernels.compilation import compile_kernel


def create_mlp():
    return nn.Sequential(
        nn.Linear(5, 37), nn.ReLU(), nn.Dropout(0.3), nn.Linear(37, 19), nn.Tanh(), nn.Linear(19, 3)
    )


def create_normalized_network():
    block = nn.Residual(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU())
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.SiLU(), block, nn.Linear(8, 3))


def create_convolutional_network():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 6, 2, stride=(1, 2), dilation=(2, 1), groups=2),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(6, 3),
    )


def create_recurrent_network(kind):
    layer = kind(4, 6, num_layers=2, batch_first=True, bidirectional=kind is nn.GRU, dropout=0.2)
    width = 12 if kind is nn.GRU else 6
    return nn.Sequential(nn.Embedding(9, 4, 0), layer, nn.LastOutput(), nn.Linear(width, 3))


MODELS = {
    "mlp": (create_mlp, (5,)),
    "normalised": (create_normalized_network, (5,)),
    "conv2d": (create_convolutional_network, (2, 8, 9)),
    "conv1d": (
        lambda: nn.Sequential(nn.Conv1d(2, 3, 3, 2), nn.MaxPool1d(3, 1, 1), nn.Flatten()),
        (2, 4),
    ),
    **{
        k.__name__: (functools.partial(create_recurrent_network, k), None)
        for k in (nn.RNN, nn.GRU, nn.LSTM)
    },
}


def create_data(shape=(5,), rows=77):
    rng = np.random.default_rng(0)
    X = rng.integers(9, size=(rows, 4)) if shape is None else rng.normal(size=(rows, *shape))
    return X, rng.integers(3, size=rows)


def create_sgd(params):
    return optim.SGD(params, schedules.LinearDecay(0.1, steps=10), momentum=0.9)


def assert_agree(
    model, X, y, create_optimizer=create_sgd, compile="auto", tolerance=1e-9, fit=None, **settings
):
    runs = []
    for choice in (compile, False):
        model_copy = copy.deepcopy(model)
        options = {"batch_size": 19, "seed": 1, "compile": choice, **settings}
        trainer = mg.Trainer(model_copy, create_optimizer(model_copy.parameters()), **options)
        history = trainer.fit(X, y, epochs=3, validation=(X[:9], y[:9]), **fit or {})
        assert history.compiled == bool(choice)
        outputs = {"output": trainer.predict(X), "loss": history.loss, "val": history.val_loss}
        runs.append(model_copy.state_dict() | outputs)
    for name, value in runs[0].items():
        np.testing.assert_allclose(value, runs[1][name], tolerance, tolerance, err_msg=name)
    assert any(not np.array_equal(runs[0][k], v) for k, v in model.state_dict().items())


@pytest.mark.parametrize("name", MODELS)
def test_models_with_dropout_a_schedule_and_a_last_batch_of_one_row(name):
    mg.manual_seed(0)
    build, shape = MODELS[name]
    assert_agree(build().to(np.float64), *create_data(shape))


def test_float32():
    mg.manual_seed(0)
    assert_agree(create_mlp(), *create_data(), tolerance=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        nn.CrossEntropyLoss(weight=[1.0, 2.0, 0.5], label_smoothing=0.1),
        nn.hinge_loss,
        nn.binary_cross_entropy_with_logits,
        nn.mse_loss,
        nn.l1_loss,
        functools.partial(nn.huber_loss, delta=0.5),
    ],
)
def test_losses(loss):
    mg.manual_seed(0)
    X, y = create_data()
    takes_labels = loss is nn.hinge_loss or isinstance(loss, nn.Loss)
    assert_agree(create_mlp().to(np.float64), X, y if takes_labels else np.eye(3)[y], loss=loss)


@pytest.mark.parametrize(
    "create_optimizer",
    [
        lambda p: optim.SGD(p, 0.05, schedules.NesterovMomentum(), nesterov=True),
        lambda p: optim.RMSprop(p, 0.01, weight_decay=0.1),
        lambda p: optim.AdamW([{"params": p[:2], "lr": 0.02}, {"params": p[2:]}], lambda k: 0.01),
        optim.LBFGS,
        lambda p: optim.NewtonCG(p, curvature="gauss-newton"),
    ],
)
def test_optimizers(create_optimizer):
    mg.manual_seed(0)
    model = create_mlp().to(np.float64)
    model[1] = nn.Softplus()  # at a kink, a line search would magnify rounding errors
    size = None if create_optimizer(model.parameters()).full_batch else 19
    assert_agree(model, *create_data(), create_optimizer, tolerance=1e-7, batch_size=size)


def test_clipping_and_sample_weights():
    mg.manual_seed(0)
    weights = {"sample_weight": np.arange(77) % 3}
    assert_agree(create_mlp().to(np.float64), *create_data(), fit=weights, clip_grad_norm=0.1)


def test_second_order_step_updates_running_statistics_once():
    mg.manual_seed(0)
    model = create_normalized_network().to(np.float64)
    assert_agree(model, *create_data(), optim.LBFGS, tolerance=1e-7, batch_size=None)
    mg.Trainer(model, optim.LBFGS(model.parameters())).fit(*create_data(), epochs=4)
    assert model[1].num_batches_tracked.item() == 4


class CustomForward(nn.Module):
    def __init__(self, change=lambda h: h):
        self.first, self.second, self.change = nn.Linear(5, 6), nn.Linear(6, 3), change

    def forward(self, x):
        return self.second(self.change(self.first(x)))


def apply_mixed_operations(h):
    total = mg.zeros(6)
    total += h.detach().max(0)
    gram = h[:, :, None] @ h[:, None, :]
    mixed = mg.concatenate([h[:, ::-2].cumsum(1), h[:, [0, 0, 4]].sin()], 1)
    return mixed + gram.softmax(1).var(2) + 0.1 * (mg.randn(*h.shape) + total) + h.tanh().prod()


def test_forward_that_is_declared_pure():
    mg.manual_seed(0)
    assert_agree(CustomForward(apply_mixed_operations).to(np.float64), *create_data(), compile=True)


def test_objective_with_the_derivative_of_the_model():
    def objective(model, x, y):
        return mg.square(mg.elementwise_grad(model)(x) - 1).mean() + nn.cross_entropy(model(x), y)

    mg.manual_seed(0)
    assert_agree(
        CustomForward(mg.tanh).to(np.float64), *create_data(), compile=True, objective=objective
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda h: h + np.random.rand(), "numpy.random"),
        (lambda h: h if h.sum() > 0 else -h, "read into Python"),
        (lambda h: h * h[h > 0].sum(), "read into Python"),
    ],
)
def test_untraceable_code_raises_if_required_and_falls_back_by_default(change, reason):
    model = CustomForward(change)
    before = model.state_dict()
    with pytest.raises(ValueError, match=reason):
        mg.Trainer(model, create_sgd(model.parameters()), compile=True).fit(*create_data())
    np.testing.assert_equal(model.state_dict(), before)
    assert (
        not mg.Trainer(model, create_sgd(model.parameters())).fit(*create_data(), epochs=1).compiled
    )


def test_patched_layer_is_compiled_as_it_is_patched():
    model = nn.Sequential(nn.Linear(5, 3), patched := nn.ReLU())
    patched.forward = lambda x: 0 * x
    history = mg.Trainer(model, create_sgd(model.parameters())).fit(*create_data(), epochs=1)
    assert history.compiled
    assert history.loss == pytest.approx([np.log(3)])


def change_trainer(trainer):
    model, optimizer = trainer.model, trainer.optimizer
    if trainer.steps == 2:
        optimizer.lr = 0.3
    elif trainer.steps == 4:
        model[2].p = 0.6
    elif trainer.steps == 6:
        model[0].weight.requires_grad = False
    elif trainer.steps == 8:
        model[0].requires_grad_(True)
        optimizer.state.clear()
    elif trainer.steps == 10:
        model[1] = nn.Tanh()
        trainer.optimizer = optim.Adam(model.parameters())


def test_callback_changes_take_effect_at_the_next_step():
    mg.manual_seed(0)
    assert_agree(
        create_mlp().to(np.float64),
        *create_data(),
        fit={"callbacks": change_trainer, "eval_every": 2},
    )


def test_pure_code_is_retraced_after_a_callback():
    scale = [1]

    def anneal(trainer):
        scale[0] = 1 / (1 + trainer.epoch)

    def loss(output, y):
        return nn.cross_entropy(output * scale[0], y)

    results = []
    for compile in (True, False):
        mg.manual_seed(0)
        model, scale[0] = create_mlp().to(np.float64), 1
        trainer = mg.Trainer(model, create_sgd(model.parameters()), loss, seed=0, compile=compile)
        results.append(trainer.fit(*create_data(), epochs=3, callbacks=[anneal]).loss)
    np.testing.assert_allclose(*results, rtol=1e-9)


def test_shared_weight_gets_one_update():
    mg.manual_seed(0)
    shared = nn.Linear(5, 5)
    model = nn.Sequential(shared, nn.Tanh(), shared, nn.Linear(5, 3))
    assert_agree(model.to(np.float64), *create_data())


def test_new_sizes_compile_no_new_kernel():
    def train(inputs, widths, classes, batch, rows):
        sizes = [inputs, *widths]
        hidden = [m for a, b in zip(sizes, widths) for m in (nn.Linear(a, b), nn.ReLU())]
        model = nn.Sequential(*hidden, nn.Linear(widths[-1], classes))
        X, y = create_data((inputs,), rows)
        trainer = mg.Trainer(model, optim.Adam(model.parameters()), batch_size=batch)
        trainer.fit(X, y % classes, epochs=1, validation=0.2)
        trainer.predict(X[:1])

    train(64, [64], 10, 32, 100)
    compiled, rng = compile_kernel.cache_info().currsize, np.random.default_rng(0)
    train(1, [1], 2, 1, 5)
    for _ in range(8):
        inputs, classes, batch, *widths = rng.integers(2, 150, rng.integers(4, 7)).tolist()
        train(inputs, widths, classes, batch, 200)
    assert compile_kernel.cache_info().currsize == compiled


@pytest.mark.parametrize("middle", [nn.LayerNorm, nn.BatchNorm1d, lambda width: nn.Dropout(0.1)])
def test_sharding_compiles_no_new_kernel(middle):
    compiled = set()
    for width, batch in (4, 5), (20, 100), (40, 250), (12, 400), (60, 400):
        model = nn.Sequential(nn.Linear(50, width), middle(width), nn.ReLU(), nn.Linear(width, 40))
        trainer = mg.Trainer(model, optim.Adam(model.parameters()), batch_size=batch)
        trainer.fit(*create_data((50,), 2 * batch), epochs=1)
        compiled.add(compile_kernel.cache_info().currsize)
    assert len(compiled) == 1


def test_program_lists_the_kernel_calls():
    model = create_mlp()
    trainer = mg.Trainer(model, optim.Adam(model.parameters()))
    trainer.fit(*create_data(), epochs=1)
    assert trainer.program.count("matmul") == 8  # three forward; no gradient for the input
    assert trainer.program.endswith("update by adam")
