"""Every form of data gives the result of a clean array, or an error that names the entry."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from training_kit import (
    LABELS,
    VALUES,
    X,
    assert_same,
    both_paths,
    compute_residuals,
    create_classifier,
    create_regressor,
    get_flat_params,
)

import minigrad as mg
from minigrad import conversion, nn, optim

FRAME = pd.DataFrame(X, columns=["age", "height", "weight", "pulse"])
NAMES = np.array(["ant", "bee", "cat"])


def fit_trainer(X, y, create_trainer=create_classifier, **options):
    trainer = create_trainer(**options)
    trainer.fit(X, y, epochs=2, validation=0.2)
    return trainer


def create_read_only_view(array):
    return np.broadcast_to(array, array.shape)


FORMS = {
    "lists": X.tolist(),
    "tuples": list(map(tuple, X)),
    "rows": list(X),
    "frame": FRAME.set_axis(range(50, 0, -1)),
    "mixed frame": FRAME.astype({"age": "Int64", "height": "uint8", "pulse": "category"}),
    "float32": X.astype(np.float32),
    "float16": X.astype(np.float16),
    "big-endian": X.astype(">f8"),
    "uint8": X.astype(np.uint8),
    "int64": X.astype(np.int64),
    "Fortran": np.asfortranarray(X),
    "strided": np.repeat(X, 2, 1)[:, ::2],
    "read-only": create_read_only_view(X),
    "Tensor": mg.tensor(X),
}
LABEL_FORMS = {
    "list": LABELS.tolist(),
    "floats": LABELS.astype(float),
    "column": LABELS[:, None],
    "uint8": LABELS.astype(np.uint8),
    "series": pd.Series(LABELS, range(50, 0, -1)),
    "frame": pd.DataFrame({"y": LABELS}),
    "text": NAMES[LABELS],
    "text list": NAMES[LABELS].tolist(),
    "text column": NAMES[LABELS, None],
    "categories": pd.Series(NAMES[LABELS], dtype="category"),
}


@both_paths
@pytest.mark.parametrize("form", FORMS)
def test_input_forms_equal_a_clean_array(form, compile):
    trainer, clean = (fit_trainer(x, LABELS, compile=compile) for x in (FORMS[form], X))
    assert_same(trainer, clean)
    np.testing.assert_equal(trainer.predict(FORMS[form]), clean.predict(X))


def test_boolean_inputs_equal_floats():
    assert_same(fit_trainer(X > 2, LABELS), fit_trainer((X > 2).astype(float), LABELS))
    mixed = FRAME.assign(age=FRAME.age > 2)
    assert_same(fit_trainer(mixed, LABELS), fit_trainer(mixed.to_numpy(float), LABELS))


@both_paths
@pytest.mark.parametrize("form", LABEL_FORMS)
def test_label_forms_equal_integer_labels(form, compile):
    trainer, clean = (fit_trainer(X, y, compile=compile) for y in (LABEL_FORMS[form], LABELS))
    assert_same(trainer, clean)
    assert trainer.evaluate(X, LABEL_FORMS[form]) == pytest.approx(clean.evaluate(X, LABELS))


def test_column_and_flat_targets_train_identically():
    flat, column = (fit_trainer(X, y, create_regressor) for y in (VALUES, VALUES[:, None]))
    assert_same(flat, column)
    assert (flat.predict(X).shape, column.predict(X).shape) == ((50,), (50, 1))
    with pytest.raises(ValueError, match="shape"):
        create_regressor().fit(X, X[:, :2])


@pytest.mark.parametrize("compile", ["auto", True])
@pytest.mark.parametrize(
    "loss",
    [
        lambda output, target: ((output - target) ** 2).mean(),
        lambda output, target: ((2 * target - 2 * output) ** 2).mean() / 4,
        lambda output, target: ((output[:, 0] - target) ** 2).mean(),
        lambda output, target: ((output - target[:, None]) ** 2).mean(),
    ],
)
def test_user_loss_does_not_broadcast_output_against_target(loss, compile):
    trainer = create_regressor(loss=loss, compile=compile)
    expected = np.mean(compute_residuals(get_flat_params(trainer)) ** 2)
    assert trainer.evaluate(X, VALUES)["loss"] == pytest.approx(expected)
    trainer = fit_trainer(X, VALUES, create_regressor, loss=loss, compile=compile)
    np.testing.assert_allclose(
        get_flat_params(trainer),
        get_flat_params(fit_trainer(X, VALUES, create_regressor)),
        rtol=1e-10,
    )


def test_target_is_reshaped_to_match_output():
    expected = get_flat_params(fit_trainer(X, VALUES, create_regressor))
    for y, objective in [
        (VALUES, lambda model, x, y: ((model(x) - y) ** 2).mean()),
        (VALUES[:, None], lambda model, x, y: ((model(x)[:, 0] - y) ** 2).mean()),
    ]:
        np.testing.assert_allclose(
            get_flat_params(fit_trainer(X, y, create_regressor, objective=objective)), expected
        )


def test_pairwise_loss_keeps_its_broadcast():
    def compute_ranking_loss(output, target):
        return (((output - output.T) - (target[:, None] - target)) ** 2).mean()

    trainer = create_regressor(loss=compute_ranking_loss)
    assert trainer.evaluate(X, VALUES)["loss"] == pytest.approx(
        2 * compute_residuals(get_flat_params(trainer)).var()
    )


def test_text_labels_are_stored_in_classes():
    trainer = fit_trainer(X, NAMES[LABELS])
    assert trainer.classes.tolist() == NAMES.tolist()
    assert (trainer.predict_labels(X) == NAMES[trainer.predict(X).argmax(1)]).all()
    cats = LABELS == 2
    expected = fit_trainer(X, LABELS).evaluate(X[cats], LABELS[cats])
    assert trainer.evaluate(X[cats], NAMES[LABELS[cats]]) == expected
    with pytest.raises(ValueError, match="row 1, holds 'dog'"):
        trainer.evaluate(X[:2], ["cat", "dog"])


def test_classes_define_the_output_order():
    trainer = fit_trainer(X, np.array([30, 10, 20])[LABELS], classes=[30, 10, 20])
    assert_same(trainer, fit_trainer(X, LABELS))
    with pytest.raises(ValueError, match="distinct"):
        create_classifier(classes=["a", "b", "a"])


def test_two_text_labels_and_one_logit():
    y = np.where(np.median(VALUES) < VALUES, "yes", "no")
    trainer = create_regressor(None, optim.LBFGS, loss=nn.binary_cross_entropy_with_logits)
    trainer.batch_size = None
    trainer.fit(X, y, epochs=10)
    yes = 1 / (1 + np.exp(-trainer.predict(X).ravel()))
    np.testing.assert_allclose(trainer.predict_proba(X), np.c_[1 - yes, yes], atol=1e-12)
    assert trainer.evaluate(X, y)["accuracy"] == np.mean(trainer.predict_labels(X) == y) > 0.85


def test_columns_are_matched_by_name():
    trainer, reversed_frame = fit_trainer(FRAME, LABELS), FRAME[FRAME.columns[::-1]]
    np.testing.assert_equal(trainer.predict(reversed_frame), trainer.predict(X))
    with pytest.raises(ValueError, match=r"\['age'\] are missing, and \['years'\] are new"):
        trainer.predict(FRAME.rename(columns={"age": "years"}))
    trainer.fit(reversed_frame, LABELS, epochs=1)
    (clean := fit_trainer(X, LABELS)).fit(X, LABELS, epochs=1)
    assert_same(trainer, clean)


def corrupt_entry(array, value, dtype=None):
    array = array.astype(dtype or array.dtype)
    array[(41, 2)[: array.ndim]] = value
    return array


INVALID_DATA = [
    (X, corrupt_entry(LABELS, -1), "row 41"),
    (X, corrupt_entry(LABELS, 3), "row 41"),
    (X, corrupt_entry(LABELS, 0.5, float), "row 41"),
    (X, corrupt_entry(LABELS, np.nan, float), "row 41"),
    (X, corrupt_entry(NAMES[LABELS], None, object), "row 41"),
    (corrupt_entry(X, np.nan), LABELS, "row 41, column 2"),
    (corrupt_entry(X, -np.inf), LABELS, "row 41, column 2"),
    (corrupt_entry(X, 1e60), LABELS, "row 41, column 2.*too large"),
    (corrupt_entry(X, "n/a", object).tolist(), LABELS, "row 41, column 2.*text"),
    (FRAME.assign(pulse="fast"), LABELS, "column 'pulse'.*text"),
    (
        FRAME.assign(pulse=pd.array(corrupt_entry(LABELS, None, object))),
        LABELS,
        "41, column 'pulse'",
    ),
    (FRAME.assign(pulse=pd.Timestamp(0)), LABELS, "column 'pulse'"),
    (X, LABELS[:49], "50 rows, but y has 49"),
    (X[:0], LABELS[:0], "no rows"),
    ([[1, 2, 3, 4], [1]], [0, 1], "same shape"),
    (X[:, :3], LABELS, "4.*3|3.*4"),
]


@both_paths
@pytest.mark.parametrize(("x", "y", "message"), INVALID_DATA, ids=range(len(INVALID_DATA)))
def test_invalid_data_raises_before_any_weight_changes(x, y, message, compile):
    trainer = create_classifier(compile=compile)
    with pytest.raises(ValueError, match=message):
        trainer.fit(x, y)
    with pytest.raises(ValueError, match=message):
        trainer.fit(X, LABELS, validation=(x, y))
    with pytest.raises(ValueError, match=message):
        trainer.fit(X, LABELS, validation=lambda: [(X, LABELS), (x, y)])
    assert_same(trainer, create_classifier())
    assert trainer.classes is None
    assert trainer.steps == 0


@pytest.mark.parametrize(
    ("y", "validation", "message"),
    [(corrupt_entry(LABELS, 3), None, "row 41"), (LABELS, (X[:, :3], LABELS), "4.*3|3.*4")],
)
def test_invalid_data_with_user_loss_changes_no_weight(y, validation, message):
    trainer = create_classifier(loss=lambda output, target: nn.cross_entropy(output, target))
    with pytest.raises(ValueError, match=message):
        trainer.fit(X, y, validation=validation)
    assert_same(trainer, create_classifier())


# Large data


@pytest.mark.parametrize(
    ("dtype", "order", "compile"),
    [("u1", "C", "auto"), ("u1", "C", False), ("u1", "F", "auto"), ("f4", "C", "auto")],
)
def test_a_memory_map_is_never_copied_whole(tmp_path, dtype, order, compile):
    rows = 48_000_000 // (1000 * np.dtype(dtype).itemsize)
    np.memmap(tmp_path / "x", dtype, "w+", shape=(rows, 1000), order=order)[:, 3] = 1
    x = np.memmap(tmp_path / "x", dtype, "r", shape=(rows, 1000), order=order)
    y = np.arange(rows) % 3
    trainer = create_classifier(nn.Linear(1000, 3), batch_size=500, compile=compile)

    def run_all_methods(x, y):
        trainer.fit(x, y, epochs=1, validation=0.2)
        return trainer.evaluate(x, y), trainer.predict(x)

    run_all_methods(x[:2000], y[:2000])  # compiles
    assert measure_peak_bytes(run_all_methods, x, y) < x.nbytes / 3


def test_a_memory_map_that_is_the_target_is_never_copied_whole(tmp_path):
    block = np.random.default_rng(0).integers(0, 3, (480, 1000), np.uint8)
    np.memmap(tmp_path / "x", "u1", "w+", shape=(100, 480, 1000))[:] = block
    x = np.memmap(tmp_path / "x", "u1", "r", shape=(48_000, 1000))
    model = nn.Sequential(nn.Linear(1000, 2), nn.Linear(2, 1000))
    trainer = create_classifier(model, loss=nn.mse_loss, batch_size=100)
    trainer.fit(x[:1000], x[:1000], epochs=1, validation=0.2)
    assert measure_peak_bytes(trainer.fit, x, x, 1, 0.2) < x.nbytes / 2
    weights = np.arange(4800.0) % 480  # a chunk ends within a block
    error = np.average((trainer.predict(block) - block) ** 2.0, 0, weights[:480])
    variance = np.average((block - np.average(block, 0, weights[:480])) ** 2, 0, weights[:480])
    expected = {"loss": error.mean(), "rmse": error.mean() ** 0.5}
    expected["r2"] = 1 - (error / variance).mean()
    scores = trainer.evaluate(x[:4800], x[:4800], sample_weight=weights)
    assert scores == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("create_trainer", [create_regressor, create_classifier])
def test_chunked_scores_equal_unchunked_scores(create_trainer, monkeypatch):
    rng = np.random.default_rng(0)
    x, weights = np.sort(rng.normal(size=(1000, 4)), 0), rng.random(1000) * (np.arange(1000) > 300)
    y = x.sum(1) if create_trainer is create_regressor else rng.integers(3, size=1000)
    reference = create_trainer().evaluate(x, y, sample_weight=weights)
    monkeypatch.setattr("minigrad.training.inference._VALUES_PER_CHUNK", 1)
    assert create_trainer().evaluate(x, y, sample_weight=weights) == pytest.approx(
        reference, rel=1e-6
    )


def measure_peak_bytes(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@both_paths
def test_a_memory_map_gives_the_result_of_an_array(tmp_path, compile):
    np.save(tmp_path / "x.npy", np.asfortranarray(X, np.uint8))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_same(
        fit_trainer(mapped, LABELS, compile=compile), fit_trainer(X, LABELS, compile=compile)
    )


def split_batches(*arrays):
    return [tuple(x[i : i + 16] for x in arrays) for i in range(0, 50, 16)]


def generate_reused_buffers():
    x, y = np.empty((16, 4)), np.empty(16)
    for inputs, target in split_batches(X, VALUES):
        x[: len(inputs)], y[: len(inputs)] = inputs, target
        yield x[: len(inputs)], y[: len(inputs)]


@both_paths
@pytest.mark.parametrize(
    "source", [split_batches(X, VALUES), generate_reused_buffers], ids=["list", "function"]
)
def test_iterable_of_batches_equals_arrays(source, compile):
    trainer, reference = (create_regressor(shuffle=False, compile=compile) for _ in range(2))
    history = trainer.fit(source, epochs=3, validation=source)
    expected = reference.fit(X, VALUES, epochs=3, validation=(X, VALUES))
    assert_same(trainer, reference)
    assert history.loss == expected.loss
    assert history.val_loss == pytest.approx(expected.val_loss)
    assert trainer.evaluate(source) == pytest.approx(reference.evaluate(X, VALUES))
    assert trainer.predict(X).shape == (50,)


def test_a_generator_lasts_one_epoch():
    assert create_regressor().fit(generate_reused_buffers()).steps == 4
    with pytest.raises(ValueError, match="pass the function"):
        create_regressor().fit(generate_reused_buffers(), epochs=2)


# Weights and several inputs


@both_paths
def test_integer_sample_weight_equals_repeated_rows(compile):
    counts = np.arange(50) % 4
    weighted, repeated = (create_regressor(batch_size=None, compile=compile) for _ in range(2))
    history = weighted.fit(X, VALUES, epochs=3, sample_weight=counts)
    expected = repeated.fit(X.repeat(counts, 0), VALUES.repeat(counts), epochs=3)
    np.testing.assert_allclose(get_flat_params(weighted), get_flat_params(repeated), rtol=1e-12)
    np.testing.assert_allclose(history.loss, expected.loss, rtol=1e-12)


def test_weights_are_not_normalized_per_batch():
    weights = np.repeat([0, 1, 2, 1], [16, 16, 16, 2])
    trainer, reference = create_regressor(), create_regressor(shuffle=False)
    trainer.fit(split_batches(X, VALUES, weights), epochs=2)
    reference.fit(X, VALUES, epochs=2, sample_weight=weights)
    assert_same(trainer, reference)
    expected = reference.evaluate(X, VALUES, sample_weight=weights)
    assert trainer.evaluate(split_batches(X, VALUES, 7 * weights)) == pytest.approx(expected)


@pytest.mark.parametrize("weights", [-np.ones(50), np.zeros(50), np.ones(49), [np.nan] * 50, X])
def test_invalid_sample_weight_raises(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        create_regressor().fit(X, VALUES, sample_weight=weights)


class Concatenated(nn.Module):
    def __init__(self):
        self.line = create_regressor().model

    def forward(self, left, right):
        return self.line(mg.concatenate([left, right], axis=1))


@pytest.mark.parametrize("compile", ["auto", True])
def test_several_inputs_equal_their_concatenation(compile):
    model, parts = Concatenated(), (X[:, :1], FRAME.iloc[:, 1:])
    sgd = optim.SGD(model.parameters(), 0.01)
    trainer = mg.Trainer(model, sgd, nn.mse_loss, 16, seed=0, compile=compile)
    trainer.fit(parts, VALUES, epochs=2, validation=0.2)
    reference = fit_trainer(X, VALUES, create_regressor)
    np.testing.assert_allclose(trainer.predict(parts), reference.predict(X), rtol=1e-10)
    history = trainer.fit([(parts, VALUES)], epochs=1, validation=(parts, VALUES))
    assert history.val_loss == [trainer.evaluate(parts, VALUES)["loss"]]
    with pytest.raises(ValueError, match=r"X\[0\] has 50 rows, but X\[1\] has 9"):
        trainer.fit((X[:, :1], X[:9, 1:]), VALUES)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_multithreaded_prediction_equals_the_model(dtype):
    X = np.random.default_rng(0).normal(size=(20_001, 4)).astype(dtype)
    trainer = create_classifier()
    expected = trainer.model.eval()(X).numpy()
    np.testing.assert_allclose(trainer.predict(X), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("row", [0, 1500, 4999])
def test_nonfinite_value_is_found_in_any_row(row):
    table = np.ones((5000, 7), order="F")
    assert conversion.sum_of_squares(table) == table.size
    table[row, row % 7] = -np.inf
    with pytest.raises(ValueError, match=f"row {row}, column {row % 7}"):
        conversion.to_finite_array(table, "X")
