"""Forking a process in which minigrad has threads, or in which another thread is using it."""

import os
import subprocess
import sys

import pytest

from minigrad.kernels.host import get_thread_count

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

SETUP = """
import os, signal, threading, warnings
import numpy as np
import minigrad as mg
from minigrad import curvature, nn, optim

X, y = np.random.default_rng(0).normal(size=(20_000, 4)), np.arange(20_000) % 3

def create_trainer(*layers):
    model = nn.Sequential(*layers, nn.Linear(4, 256), nn.Tanh(), nn.Linear(256, 3))
    return mg.Trainer(model, optim.Adam(model.parameters()), batch_size=512)

def run_in_child(function):
    if (pid := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if function() else 1)
    return os.waitpid(pid, 0)[1]
"""


def run_script(script):
    return subprocess.check_output([sys.executable, "-c", SETUP + script], text=True).split()


@pytest.mark.skipif(get_thread_count() < 2, reason="needs two cores")
@pytest.mark.parametrize("work", ["trainer.fit(X, y, epochs=1)", "trainer.predict(X)"])
def test_fork_after_threaded_work_does_not_warn(work):
    script = f"""
trainer = create_trainer()
for _ in range(2):  # the workers start again after a fork
    {work}
    print(threading.active_count())
    with warnings.catch_warnings(record=True, action="always") as caught:
        print(run_in_child(lambda: {work} is not None), len(caught))
"""
    assert run_script(script) == ["2", "0", "0"] * 2


def test_fork_while_another_thread_is_inside_predict():
    script = """
entered, released = threading.Event(), threading.Event()

class Blocking(nn.Module):
    def forward(self, x):
        if threading.current_thread() is not threading.main_thread():
            entered.set()
            released.wait()
        return x

trainer = create_trainer(Blocking(), nn.Dropout(0.5))
expected = trainer.predict(X[:9])
threading.Thread(target=trainer.predict, args=[X[:9]]).start()
entered.wait()
warnings.simplefilter("ignore")  # the test's own thread is alive
print(run_in_child(lambda: np.array_equal(trainer.predict(X[:9]), expected)))
print(run_in_child(lambda: all(module.training for module in trainer.model.modules())))
released.set()
"""
    assert run_script(script) == ["0", "0"]


@pytest.mark.parametrize("work", ["trainer.predict(X)", "trainer.predict(X[:1])", "H @ v"])
def test_fork_while_another_thread_runs_compiled_code(work):
    script = f"""
trainer = create_trainer()
H = curvature.hessian(trainer.model, nn.cross_entropy, X[:500], y[:500])
v, done = np.ones(H.shape[0]), threading.Event()
expected = {work}

def repeat():
    while not done.is_set():
        {work}

threading.Thread(target=repeat).start()
warnings.simplefilter("ignore")
print(*[run_in_child(lambda: np.array_equal({work}, expected)) for _ in range(10)])
done.set()
"""
    assert run_script(script) == ["0"] * 10


def test_fork_while_another_thread_compiles():
    script = """
from numba.core.compiler_lock import global_compiler_lock
entered = threading.Event()

def compile_slowly():
    with global_compiler_lock:
        entered.set()
        threading.Event().wait(0.3)

threading.Thread(target=compile_slowly).start()
entered.wait()
warnings.simplefilter("ignore")
print(run_in_child(lambda: create_trainer().predict(X[:9]).shape == (9, 3)))
"""
    assert run_script(script) == ["0"]
