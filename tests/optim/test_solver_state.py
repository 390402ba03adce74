"""Saving and loading the typed state of the solvers, including checkpoint format version 1."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from solver_checkpoints import CASES, FIXTURE_DIRECTORY, resume_case

import minigrad as mg
from minigrad import optim, problems
from minigrad.optim.solver import VERSION_1_KEYS

EXPECTED_WEIGHTS = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
SOLVERS = [
    optim.SteepestDescent,
    optim.ConjugateGradient,
    optim.Newton,
    optim.NewtonCG,
    optim.LBFGS,
]


def run_steps(solver_class, step_count):
    x = mg.tensor([-1.2, 1.0], requires_grad=True)
    solver = solver_class([x])
    for _ in range(step_count):
        solver.step(lambda: problems.Rosenbrock()(x))
    return solver


@pytest.mark.parametrize("name", CASES)
def test_version_1_checkpoint_resumes_to_the_released_result(name, tmp_path):
    np.testing.assert_allclose(resume_case(name, tmp_path), EXPECTED_WEIGHTS[name], rtol=1e-7)


@pytest.mark.parametrize("solver_class", SOLVERS)
def test_migration_covers_every_field(solver_class):
    solver = run_steps(solver_class, 3)
    saved = solver.state_dict()
    version_1_memory = {
        key: saved["memory"][section][name]
        for section, names in VERSION_1_KEYS.items()
        for key, name in names.items()
        if name in saved["memory"][section]
    }
    loaded = run_steps(solver_class, 0)
    loaded.load_state_dict(saved | {"memory": version_1_memory})
    np.testing.assert_equal({k: asdict(v) for k, v in loaded.memory.items()}, saved["memory"])


@pytest.mark.parametrize("solver_class", SOLVERS)
def test_state_from_before_the_first_step_resets_the_solver(solver_class):
    solver = run_steps(solver_class, 3)
    solver.load_state_dict(run_steps(solver_class, 0).state_dict())
    assert solver.memory == {}


def test_subclass_entries_in_memory_are_saved():
    solver, loaded = run_steps(optim.LBFGS, 2), run_steps(optim.LBFGS, 0)
    solver.memory["restart_count"] = 3
    loaded.load_state_dict(solver.state_dict())
    assert loaded.memory["restart_count"] == 3
