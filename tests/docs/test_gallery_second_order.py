"""The claims of the gallery's captions on conjugate gradients, Newton's method and curvature."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from gallery import for_each_seed, get_results, load_script

import minigrad as mg
from minigrad.lab.curves import get_curve


def test_steps_are_orthogonal_or_conjugate():
    A = load_script("conjugate").A
    steepest, *conjugate = (
        np.diff(run.trace.x, axis=0) for run in get_results("conjugate").values()
    )
    units = steepest / np.linalg.norm(steepest, axis=1, keepdims=True)
    assert len(steepest) > 10
    np.testing.assert_allclose((units[1:] * units[:-1]).sum(1), 0, atol=1e-6)
    for first, second in conjugate:
        assert first @ A @ second == pytest.approx(0, abs=1e-12)
        assert abs(first @ second) > 0.1
        np.testing.assert_allclose(first + second, [4, 0], atol=1e-12)


def test_quadratic_separates_in_other_coordinates():
    (A, x), (diagonal, y), (_, z) = get_results("change_of_coordinates").values()
    assert np.linalg.norm(x[-1]) > 0.01
    np.testing.assert_allclose(diagonal, np.diag(np.linalg.eigvalsh(A)), atol=1e-12)
    np.testing.assert_allclose([y[2], z[2]], 0, atol=1e-7)
    assert (z[1] - z[0]) @ (z[2] - z[1]) == pytest.approx(0, abs=1e-7)


def test_cg_minimizes_over_the_expanding_subspace():
    quadratic = load_script("expanding_subspace").QUADRATIC
    (_, steepest), (x, cg) = get_results("expanding_subspace").values()
    assert max(np.tril(cg).max(), np.diag(steepest).max()) < 1e-6
    assert np.diag(steepest, -1).min() > 0.6
    for k in range(1, len(x)):
        P = np.diff(x[: k + 1], axis=0).T
        y = np.linalg.solve(P.T @ quadratic.A @ P, P.T @ (quadratic.b - quadratic.A @ x[0]))
        np.testing.assert_allclose(x[k], x[0] + P @ y, atol=1e-9)


def test_polak_ribiere_beats_fletcher_reeves():
    standard_start, random_starts = get_results("nonlinear_cg")
    assert standard_start["Polak-Ribière"].nit < standard_start["Fletcher-Reeves"].nit
    fletcher, polak = (
        np.array([r.result.nit for r in runs]) for runs in random_starts.groups().values()
    )
    assert np.median(polak) < np.median(fletcher) / 1.5
    assert np.mean(polak <= fletcher) > 0.7


def test_line_searches_satisfy_wolfe_conditions():
    f = load_script("line_search").ROSENBROCK
    for run, c2 in zip(get_results("line_search"), [0.9, 0.1]):
        (x, after), p = run.trace.x[6:8], run.trace.direction[6]
        slope_before, slope_after = (mg.grad(f)(point).numpy() @ p for point in (x, after))
        assert f(after).item() <= f(x).item() + 1e-4 * run.trace.step_length[6] * slope_before
        assert abs(slope_after) <= c2 * abs(slope_before)


def test_each_wolfe_condition_excludes_steps_in_both_panels():
    figure = load_script("line_search").draw_figure(get_results("line_search"))
    figure.draw_without_rendering()
    widths = []
    for ax in figure.axes:
        green, grey = (band.get_paths()[0].get_extents() for band in ax.collections)
        assert 0 < green.x0 < ax.lines[-1].get_xdata()[0] < green.x1 < grey.x0 < grey.x1
        legend_box = ax.get_legend().get_window_extent().transformed(ax.transData.inverted())
        assert legend_box.y0 > green.y1
        widths.append(green.width / grey.x0)
    assert widths[0] > 5 * widths[1]
    plt.close(figure)


def test_lbfgs_usually_accepts_its_first_try():
    assert np.mean(get_results("line_search")[0].trace.step_length == 1) > 0.6


def test_newton_step_minimizes_taylor_model():
    runs, taylor = get_results("newton_model"), load_script("newton_model").evaluate_taylor_model
    x_current, x_next = runs[1].trace.x[:2]
    assert taylor(x_current, x_next) < min(
        taylor(x_current, x_next + 1e-4), taylor(x_current, x_next - 1e-4)
    )
    for lr in [0.7, 0.3]:
        x = runs[lr].trace.x
        assert x[20] / x[19] == pytest.approx(1 - lr, abs=0.005)


def test_only_fixed_step_newton_converges_to_saddle():
    fixed, safeguarded, descent = get_results("newton_saddle").values()
    assert fixed.status == "saddle"
    assert np.abs(fixed.x).max() < 1e-6
    np.testing.assert_allclose([safeguarded.x, descent.x], [[0, 1], [0, 1]], atol=1e-6)


def test_safeguarded_newton_divides_by_twice_the_absolute_eigenvalue():
    _, safeguarded, _ = get_results("newton_saddle").values()
    x, y = start = safeguarded.trace.x[0]
    gradient, eigenvalues = np.array([x, y**3 - y]), np.array([1, 3 * y**2 - 1])
    assert eigenvalues[1] < 0
    np.testing.assert_allclose(safeguarded.trace.x[1] - start, -gradient / (2 * abs(eigenvalues)))


def test_sampled_newton_improves_with_sample_size():
    groups = get_results("noisy_hessian").groups().values()
    norms = np.array([[run.result.trace.grad_norm[[0, -1]] for run in runs] for runs in groups])
    ratios = norms[..., 1] / norms[..., 0]
    assert (ratios[0] > 1).all()
    assert (ratios[-1] < 1e-8).all()
    assert (np.diff(ratios, axis=0) < 0).all()


def test_second_order_methods_need_far_fewer_steps():
    comparison = get_results("network_race")

    def count_steps_to_target(history):
        return history.epoch_steps[np.flatnonzero(np.array(history.loss) < 1e-4)[0]]

    sgd, adam, lbfgs, hessian_free = (
        np.array([count_steps_to_target(run.result) for run in runs])
        for runs in comparison.groups().values()
    )
    assert (hessian_free < lbfgs).all()
    assert (5 * lbfgs < adam).all()
    assert (adam < sgd).all()


def test_adam_leads_by_rows_and_hessian_free_ends_lowest():
    def count_rows_to_target(trial):
        rows, losses = get_curve(trial.result, "rows", "loss", trial.batching)
        return rows[np.flatnonzero(losses < 1e-3)[0]]

    groups = (comparison := get_results("network_race")).groups()
    rows = {
        label: np.median(list(map(count_rows_to_target, runs))) for label, runs in groups.items()
    }
    assert min(rows, key=rows.get) == "Adam"
    assert comparison.best() == "Hessian-free"


@for_each_seed
def test_training_shrinks_negative_eigenvalues(seed):
    spectra, _ = get_results("hessian_spectrum", seed)
    (first, _), _, (last, fractions) = spectra.values()
    assert first[0] < 3 * last[0] < 0
    assert fractions[np.abs(last) < 0.05 * last[-1]].sum() > 0.9


def test_loss_rises_in_every_direction_of_the_random_plane():
    script, (_, model) = load_script("hessian_spectrum"), get_results("hessian_spectrum", 0)
    ax = mg.plot.landscape(model, mg.nn.cross_entropy, script.X, script.Y, resolution=11)
    bands = ax.collections[0]
    assert bands.levels[0] == pytest.approx(mg.nn.cross_entropy(model(script.X), script.Y).item())
    assert len(bands.allsegs[0]) == 1  # a single basin
    plt.close(ax.figure)


def test_top_eigenvalue_rises_to_the_edge_of_stability():
    for lr, ((_, losses), (_, eigenvalues)) in get_results("edge_of_stability", 0).items():
        assert eigenvalues[0] < 0.8 * 2 / lr
        assert max(eigenvalues[:15]) > 1.1 * 2 / lr
        assert np.median(eigenvalues[-15:]) == pytest.approx(2 / lr, rel=0.05)
        assert np.mean(np.diff(losses[-600:]) > 0) > 0.1
        assert losses[-100:].mean() < 0.9 * losses[-600:-500].mean()
