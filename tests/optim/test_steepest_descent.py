import minigrad as mg
from minigrad import problems


def test_default_shows_ill_conditioning():
    problem, start = problems.Quadratic([1, 1e5]), [1, 1e-5]  # the worst start
    result = mg.minimize(problem, start, "steepest-descent", line_search="exact", max_iter=100)
    assert result.fun > 0.99 * result.trace.loss[0]  # theory: ((κ - 1) / (κ + 1))²⁰⁰ = 0.996


def test_rescaling_removes_it():
    assert mg.minimize(problems.Quadratic([1, 1e5]), None, "steepest-descent", rescale=True).nit < 5
