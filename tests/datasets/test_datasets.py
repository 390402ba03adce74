import gzip
import struct

import numpy as np
import pandas as pd
import pytest
import sklearn.datasets

from minigrad import datasets
from minigrad.datasets.splitting import split_indices


@pytest.mark.parametrize(("name", "scale"), [("digits", 16), ("iris", 1), ("breast_cancer", 1)])
def test_bundled_data_matches_sklearn(name, scale):
    X, y = getattr(datasets, name)()
    X_expected, y_expected = getattr(sklearn.datasets, f"load_{name}")(return_X_y=True)
    np.testing.assert_array_equal(X, (X_expected / scale).astype(np.float32), strict=True)
    np.testing.assert_array_equal(y, y_expected.astype(np.int64), strict=True)


@pytest.mark.parametrize("generate", [datasets.spirals, datasets.moons, datasets.noisy_regression])
def test_synthetic_data_is_seeded_and_validates_arguments(generate):
    X, y = generate(101, seed=3)
    assert X.dtype == np.float32
    assert X.flags.c_contiguous
    assert len(X) == 101
    assert y.shape == (101,)
    assert np.array_equal(X, generate(101, seed=3)[0])
    assert not np.array_equal(X, generate(101, seed=4)[0])
    assert np.isfinite(generate(1)[0]).all()
    with pytest.raises(ValueError, match="at least 1"):
        generate(0)
    with pytest.raises(ValueError, match="noise"):
        generate(noise=-1)


def test_synthetic_data_follows_its_formula():
    X, y = datasets.moons(noise=0)
    np.testing.assert_allclose(np.hypot(*(X - np.outer(y, [1, 0.5])).T), 1, atol=1e-6)
    X, y = datasets.spirals(90, noise=0)
    z = X[:, 0] + 1j * X[:, 1]
    expected_phase = np.exp(2j * np.pi * ((abs(z) - 0.1) / 0.9 + y / 3))
    np.testing.assert_allclose(z / abs(z), expected_phase, atol=1e-5)
    assert np.bincount(y).tolist() == [30, 30, 30]
    X, y = datasets.noisy_regression(5000, noise=0.3)
    assert np.std(y - np.sin(np.pi * X[:, 0])) == pytest.approx(0.3, rel=0.05)


def test_held_out_rows_partition_and_keep_every_class():
    rng = np.random.default_rng(0)
    for _ in range(500):
        n, fraction = int(rng.integers(2, 60)), rng.uniform(0.01, 0.99)
        labels = rng.geometric(0.5, n) if rng.random() < 0.8 else None
        training, held_out = split_indices(n, fraction, rng, labels)
        assert len(training)
        assert len(held_out)
        assert sorted([*training, *held_out]) == list(range(n))
        assert np.all(np.diff(training) > 0)
        assert np.all(np.diff(held_out) > 0)
        if labels is None:
            assert abs(len(held_out) - fraction * n) <= 1
        elif len(set(labels)) < n:
            assert set(labels[training]) == set(labels)


@pytest.mark.parametrize(
    "convert",
    [lambda y: y, lambda y: y[:, None], lambda y: np.eye(3)[y], lambda y: y.astype(object)],
)
def test_stratified_split_keeps_class_proportions(convert):
    y = np.repeat([0, 1, 2], [900, 90, 10])
    _, held_out = split_indices(1000, 0.2, np.random.default_rng(0), convert(y))
    assert np.bincount(y[held_out]).tolist() == [180, 18, 2]


def test_split_keeps_frames_and_row_correspondence():
    frame = pd.DataFrame({"a": range(10)}, index=range(10, 0, -1))
    (X, y), (X_test, y_test) = datasets.split(frame, list(range(10)), test=0.3)
    assert X["a"].tolist() == y.tolist()
    assert X_test["a"].tolist() == y_test.tolist()
    assert len(y_test) == 3
    assert datasets.split(frame, range(10), test=0.3)[1][1].tolist() == y_test.tolist()


@pytest.mark.parametrize(
    ("rows", "labels", "test", "message"),
    [(4, 3, 0.2, "4 rows"), (1, 1, 0.2, "2 rows"), (4, 4, 20, "between 0 and 1")],
)
def test_split_rejects_invalid_arguments(rows, labels, test, message):
    with pytest.raises(ValueError, match=message):
        datasets.split(np.zeros(rows), np.zeros(labels), test)


def test_split_keeps_mask():
    X = np.ma.masked_equal(np.arange(10), 3)
    (X_train, y_train), (X_test, y_test) = datasets.split(X, np.arange(10))
    assert [*y_train[X_train.mask], *y_test[X_test.mask]] == [3]


def test_split_rejects_misaligned_indexes():
    frame = pd.DataFrame({"a": range(10)})
    with pytest.raises(ValueError, match="different orders"):
        datasets.split(frame, frame["a"][::-1])


def encode_idx(values):
    header = bytes([0, 0, 8, values.ndim]) + struct.pack(f">{values.ndim}I", *values.shape)
    return header + values.astype(np.uint8).tobytes()


@pytest.fixture
def images(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(5, 28, 28))
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(encode_idx(images[:3])))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(encode_idx(np.arange(3))))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(encode_idx(images[3:]))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(encode_idx(np.array([9, 8])))
    return images.astype(np.uint8)


def test_fashion_mnist_reads_plain_and_gzipped_files(tmp_path, images):
    (X, y), (X_test, y_test) = datasets.fashion_mnist(str(tmp_path))
    np.testing.assert_array_equal(np.concatenate([X, X_test]), images[:, None], strict=True)
    assert y.dtype == np.int64
    assert [*y, *y_test] == [0, 1, 2, 9, 8]
    assert X.flags.writeable


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("train-images-idx3-ubyte.gz", lambda data: data[:-20], "corrupt"),
        ("t10k-images-idx3-ubyte", lambda data: data[:-1], "corrupt"),
        ("t10k-images-idx3-ubyte", lambda data: b"<html>", "not an IDX"),
        ("t10k-labels-idx1-ubyte", lambda data: encode_idx(np.arange(4)), "4 labels"),
    ],
)
def test_corrupt_idx_file_raises(tmp_path, images, name, corrupt, message):
    (tmp_path / name).write_bytes(corrupt((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        datasets.fashion_mnist(tmp_path)


def test_missing_file_error_names_debian_package(tmp_path):
    with pytest.raises(FileNotFoundError, match="dataset-fashion-mnist"):
        datasets.fashion_mnist(tmp_path)
