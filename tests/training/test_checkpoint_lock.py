"""One run at a time uses a checkpoint file."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from training_kit import LABELS, X, call_at_epoch, create_classifier, raise_os_error

import minigrad as mg

LOCK_HOLDER = """
import os, sys
from pathlib import Path
from minigrad.serialization import lock_path

with lock_path(Path(sys.argv[1])):
    if sys.argv[2] != "no child" and (child := os.fork()) == 0:
        if sys.argv[2] == "running child":
            sys.stdin.read()
        sys.exit()
    if sys.argv[2] == "exited child":
        os.waitpid(child, 0)
    print("locked", flush=True)
    sys.stdin.read()
"""


def assert_in_use(path, resume=True):
    with pytest.raises(FileExistsError, match="in use by another run"):
        create_classifier().fit(X, LABELS, epochs=2, checkpoint=path, resume=resume)


@pytest.mark.parametrize("epoch", [1, 2])  # before and after the first save
@pytest.mark.parametrize("resume", [True, False])
def test_second_run_is_refused_in_any_thread_and_through_a_symlink(tmp_path, epoch, resume):
    path, symlink = tmp_path / "run", tmp_path / "latest"
    symlink.symlink_to(path)

    def start_second_runs(trainer):
        assert_in_use(path, resume)
        assert_in_use(symlink, resume)
        with ThreadPoolExecutor() as executor:
            executor.submit(assert_in_use, path, resume).result()

    trainer = create_classifier()
    trainer.fit(X, LABELS, 3, callbacks=call_at_epoch(epoch, start_second_runs), checkpoint=path)
    np.testing.assert_equal(mg.load(path), trainer.model.state_dict())
    assert set(tmp_path.iterdir()) == {path, symlink}


@pytest.mark.parametrize("other_name", ["run", "other"])
def test_second_run_keeps_the_temporary_file_of_the_first(tmp_path, monkeypatch, other_name):
    def start_second_run(descriptor):
        monkeypatch.undo()
        if other_name == "run":
            assert_in_use(tmp_path / "run")
        else:
            create_classifier().fit(X, LABELS, 1, checkpoint=tmp_path / other_name, resume=True)
        assert len(list(tmp_path.glob(".*.tmp"))) == 1

    monkeypatch.setattr(os, "fsync", start_second_run)
    assert (
        create_classifier().fit(X, LABELS, 1, checkpoint=tmp_path / "run").stop_reason == "epochs"
    )


def test_exception_releases_the_lock(tmp_path):
    path = tmp_path / "run"
    with pytest.raises(OSError, match="simulated"):
        create_classifier().fit(
            X, LABELS, callbacks=call_at_epoch(2, raise_os_error), checkpoint=path
        )
    with pytest.raises(FileExistsError, match="resume=True"):
        create_classifier().fit(X, LABELS, checkpoint=path)
    assert list(tmp_path.iterdir()) == [path]
    assert create_classifier().fit(X, LABELS, 2, checkpoint=path, resume=True).steps == 8


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
@pytest.mark.parametrize("child", ["no child", "running child", "exited child"])
def test_lock_lasts_exactly_as_long_as_its_process(tmp_path, child):
    path = tmp_path / "run"
    command = [sys.executable, "-c", LOCK_HOLDER, path, child]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"locked\n"
        assert_in_use(path)
        holder.kill()
        holder.wait()
        create_classifier().fit(X, LABELS, epochs=1, checkpoint=path, resume=True)
    assert list(tmp_path.iterdir()) == [path]
