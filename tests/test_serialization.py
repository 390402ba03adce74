"""Saving and loading weights."""

import errno
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def test_model_round_trips(path):
    x = np.random.default_rng(0).normal(size=(8, 3))
    model, other = (
        nn.Sequential(nn.Standardize(table), nn.Linear(3, 2), nn.BatchNorm1d(2))
        for table in (x, 2 * x)
    )
    model(x)
    mg.save(model, str(path))
    other.load_state_dict(mg.load(path))
    assert other.eval()(x).tolist() == model.eval()(x).tolist()


def test_every_layout_and_dtype_round_trips(path):
    a = np.arange(24.0).reshape(2, 3, 4)
    arrays = {
        "transposed": a.T, "strided": a[:, ::-2, 1], "0-d": np.array(2.5), "scalar": np.int64(3),
        "broadcast": np.broadcast_to(a[0, 0], (2, 4)), "empty": a[:0], "mask": a > 3,
        "big-endian": a.astype(">f4"), "half": a.astype(np.float16), "list": [1, 2], "é $/": a,
    }  # fmt: skip
    mg.save(arrays | {"tensor": mg.tensor(a, requires_grad=True).T}, path)
    loaded = mg.load(path)
    assert loaded.keys() == arrays.keys() | {"tensor"}
    for name, values in (arrays | {"tensor": a.T}).items():
        np.testing.assert_array_equal(loaded[name], values)
        assert loaded[name].shape == np.shape(values)
        assert loaded[name].flags.writeable
        assert loaded[name].dtype.name == np.asarray(values).dtype.name


def test_truncated_file_raises(path):
    mg.save({"w": np.ones(3)}, path)
    data = path.read_bytes()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="truncated"):
            mg.load(path)


@pytest.mark.parametrize("data", [b"a,b\n1,2\n" * 9, pickle.dumps({"w": [1.0]}), b"PK\3\4" * 20])
def test_other_file_format_raises(path, data):
    path.write_bytes(data)
    with pytest.raises(ValueError, match="not a safetensors file"):
        mg.load(path)


def test_error_names_the_missing_file_or_directory(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        mg.load(path)
    with pytest.raises(FileNotFoundError, match="/inner'"):
        mg.save({}, path / "inner")


@pytest.mark.parametrize("state", [{"w": ["text"]}, {1: [1]}, {"w": [1j]}, {"w": {"a": 1}}, [1]])
def test_unsupported_value_writes_no_file(path, state):
    with pytest.raises(TypeError):
        mg.save(state, path)
    assert not list(path.parent.iterdir())


def test_full_disk_preserves_the_previous_file(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    mg.save({"w": [1]}, path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=f"No space.*{path.name}"):
        mg.save({"w": [2]}, path)
    assert mg.load(path)["w"] == 1
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_sigkill_during_save_preserves_the_previous_file(path):
    mg.save({"w": [1]}, path)
    script = (
        "import os, sys, minigrad as mg\n"
        "os.fsync = lambda descriptor: os.kill(os.getpid(), 9)\n"
        "mg.save({'w': [2]}, sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert mg.load(path)["w"] == 1


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_overwriting_preserves_symlinks_and_permissions(path):
    mg.save({"w": [1]}, path)
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    mg.save({"w": [2]}, link)
    assert link.is_symlink()
    assert mg.load(path)["w"] == 2
    assert path.stat().st_mode & 0o777 == 0o600
