"""The claims of the gallery's captions on gradient descent, noise and momentum."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from gallery import fit_asymptotic_slope, fit_log_slope, for_each_seed, get_results, load_script
from matplotlib.path import Path
from scipy.stats import entropy

import minigrad as mg


def test_error_contracts_by_predicted_factor():
    runs = get_results("step_size")
    small, right, large = (np.abs(run.trace.x) for run in runs.values())
    np.testing.assert_allclose(small[1:, 0] / small[:-1, 0], 0.97)
    np.testing.assert_allclose(right[1:] / right[:-1], (5 - 1) / (5 + 1))
    np.testing.assert_allclose(large[1:, 1] / large[:-1, 1], 1.1)


@for_each_seed
def test_smaller_batches_have_higher_excess_loss(seed):
    minimum = load_script("batches").REGRESSION.minimum
    full, mini, single = (
        r.trace.loss[75:].mean() - minimum for r in get_results("batches", seed).values()
    )
    assert 100 * full < mini < single / 4


@for_each_seed
def test_batch_gradient_is_unbiased_with_inverse_sqrt_error(seed):
    exact, estimates, errors = get_results("gradient_noise", seed)
    assert fit_log_slope(list(estimates), errors) == pytest.approx(-0.5, abs=0.05)
    for g in estimates.values():
        assert (np.abs(g.mean(0) - exact) < 4 * g.std(0) / np.sqrt(len(g))).all()


@for_each_seed
def test_noise_floor_is_proportional_to_rate(seed):
    minimum = load_script("noise_floor").REGRESSION.minimum
    constant, linear, inverse = (
        r.trace.loss - minimum for r in get_results("noise_floor", seed).values()
    )
    assert fit_asymptotic_slope(constant, 300) == pytest.approx(0, abs=0.1)
    assert fit_asymptotic_slope(linear, 1000) == pytest.approx(0, abs=0.3)
    assert fit_asymptotic_slope(inverse, 300) == pytest.approx(-1, abs=0.3)
    floors = [excess[len(excess) // 2 :].mean() for excess in (constant, linear, inverse)]
    assert 50 < floors[0] / floors[1] < 250  # the rates differ a hundredfold
    assert floors[2] < floors[1] / 3


@for_each_seed
def test_suggested_rate_is_stable_and_interior(seed):
    probe = get_results("rate_probe", seed)
    assert probe.rates[0] < probe.suggested < probe.rates[-1]
    assert probe.stable[0]
    assert not probe.stable[-1]
    assert probe.scores[probe.rates == probe.suggested] < probe.scores[0] / 5
    assert probe.limit / 20 < probe.suggested < probe.limit


def test_twice_the_suggested_rate_learns_nothing_and_is_unstable():
    probe = get_results("rate_probe", 0)
    (index,) = np.flatnonzero(probe.rates == 2 * probe.suggested)
    assert probe.scores[index] == pytest.approx(np.log(10), rel=0.05)
    assert not probe.stable[index]


def test_curvature_grows_during_the_rate_probe():
    X, y = (part[: 14 * 128] for part in mg.datasets.digits())
    mg.manual_seed(0)
    model = mg.nn.Sequential(mg.nn.Linear(64, 32), mg.nn.ReLU(), mg.nn.Linear(32, 10))
    trainer = mg.Trainer(model, mg.optim.SGD(model.parameters(), lr=0.5), batch_size=128, seed=0)
    trainer.fit(X, y, max_steps=100, progress=False)
    eigenvalues, _ = mg.curvature.spectrum(mg.curvature.hessian(model, mg.nn.cross_entropy, X, y))
    assert eigenvalues[-1] > 2 * (2 / get_results("rate_probe", 0).limit)


def test_iterations_scale_with_condition_number():
    kappas, counts = load_script("conditioning").KAPPAS, get_results("conditioning")
    descent, momentum, cg = counts.values()
    assert fit_log_slope(kappas, descent) == pytest.approx(1, abs=0.05)
    assert fit_log_slope(kappas, momentum) == pytest.approx(0.5, abs=0.06)
    assert (cg <= momentum).all()
    assert (momentum < descent).all()
    assert (cg <= np.sqrt(kappas) / 2 * np.log(2e4 * np.sqrt(kappas))).all()  # Chebyshev's bound


def test_momentum_damps_the_swing_across_a_narrow_valley():
    plain, momentum = (run.trace.x for run in get_results("momentum_valley").values())
    np.testing.assert_allclose(plain[1:, 1] / plain[:-1, 1], -0.92)
    sign_changes = np.flatnonzero(np.diff(np.sign(momentum[:, 1])))
    assert set(np.diff(sign_changes)) == {1, 2}
    early, late = (np.linalg.norm(momentum[k : k + 5, 1]) for k in (0, 20))
    assert (late / early) ** (1 / 20) == pytest.approx(0.71, abs=0.02)
    assert (np.diff(momentum[:, 0]) > 0).all()
    assert abs(momentum[-1, 0]) < abs(plain[-1, 0]) / 4


def test_momentum_prolongs_the_swing_at_a_lower_rate():
    valley, options = load_script("momentum_valley").VALLEY, {"lr": 0.04, "max_iter": 25, "tol": 0}
    plain, momentum = (
        np.abs(mg.minimize(valley, [-10, 1.5], "sgd", momentum=alpha, **options).trace.x[20:, 1])
        for alpha in (0, 0.5)
    )
    assert plain.max() < momentum.max() / 10


def test_momentum_follows_a_damped_particle():
    springs, wells = get_results("damped_particle")
    for iterates, particle in springs.values():
        np.testing.assert_allclose(iterates, particle, atol=0.01)
    over, critical, under = (iterates for iterates, _ in springs.values())
    assert under.min() < -0.3 < 0 < min(over.min(), critical.min())
    assert np.abs(critical[60:]).max() < min(np.abs(x[60:]).max() for x in (over, under)) / 5
    at_rest, pushed = wells.values()
    assert at_rest.x < 0 < pushed.x
    assert pushed.fun < at_rest.fun


def test_momentum_step_length_matches_closed_form():
    for alpha, speed in get_results("terminal_speed").items():
        k = np.arange(1, len(speed) + 1)
        np.testing.assert_allclose(speed, (1 - alpha**k) / (1 - alpha))
        assert speed[-1] == pytest.approx(1 / (1 - alpha), rel=1e-4)


def test_momentum_stability_region_matches_theory():
    figure, factors = load_script("momentum_stability"), get_results("momentum_stability")
    curvature, alpha = np.meshgrid(figure.CURVATURES, figure.ALPHAS)
    is_off_boundary = (np.abs(curvature - 2 - 2 * alpha) > 0.02) & (alpha < 0.97)
    np.testing.assert_array_equal(
        (factors < 1)[is_off_boundary], (curvature < 2 + 2 * alpha)[is_off_boundary]
    )
    trace = (1 + alpha - curvature).astype(complex)  # of the recurrence's 2×2 matrix
    radius = np.abs(np.abs(trace) + np.sqrt(trace**2 - 4 * alpha)) / 2
    np.testing.assert_allclose(factors, radius, atol=0.04)
    is_between = (curvature > (1 - np.sqrt(alpha)) ** 2) & (curvature < (1 + np.sqrt(alpha)) ** 2)
    np.testing.assert_allclose(factors[is_between], np.sqrt(alpha)[is_between], atol=0.04)


def test_stability_figure_draws_its_boundaries():
    figure = load_script("momentum_stability").draw_figure(get_results("momentum_stability"))
    (limit, alpha), (lower, _), (upper, _) = (line.get_data() for line in figure.axes[0].lines)
    np.testing.assert_allclose(limit, 2 + 2 * alpha)
    for boundary in lower, upper:  # the recurrence's discriminant is 0
        np.testing.assert_allclose((1 + alpha - boundary) ** 2, 4 * alpha, atol=1e-12)
    plt.close(figure)


def test_only_momentum_reaches_minimizer_of_curved_valley():
    plain, momentum = (run.x - [1, 1 / 3] for run in get_results("curved_valley").values())
    assert np.linalg.norm(momentum) < 0.1
    assert np.linalg.norm(plain) > 1


def test_innermost_contour_of_curved_valley_encloses_the_minimizer():
    figure = load_script("curved_valley").draw_figure(get_results("curved_valley"))
    (polygon,) = figure.axes[0].collections[1].allsegs[0]
    assert Path(polygon).contains_point([1, 1 / 3])
    plt.close(figure)


def test_nesterov_overshoots_less_than_classical_momentum():
    runs, theta, momentum_step, gradient_steps = get_results("nesterov")
    for name, run in runs.items():
        np.testing.assert_allclose(run.trace.x[2], theta + momentum_step + gradient_steps[name])
    classical, nesterov = (np.abs(run.trace.x[5:, 1]).max() for run in runs.values())
    assert nesterov < classical / 4


@for_each_seed
def test_sublinear_rates_match_theory(seed):
    runs = load_script("rates").run_sublinear_methods(seed) if seed else get_results("rates")[0]
    slopes = [fit_asymptotic_slope(run.trace.loss, 100) for run in runs.values()]
    np.testing.assert_allclose(slopes, [-0.5, -1, -2], atol=0.06)


def test_linear_and_quadratic_rates_match_theory():
    _, linear, quadratic = get_results("rates")
    errors = np.linalg.norm(linear.trace.x, axis=1)
    assert errors[-1] / errors[-2] == pytest.approx(9 / 11)
    errors = np.abs(quadratic.trace.x)
    assert errors[5] / errors[4] ** 2 == pytest.approx(0.5, rel=1e-3)  # f'''/2f'' at the minimum


@for_each_seed
def test_faster_growth_converges_faster(seed):
    runs = get_results("local_growth", seed)
    slopes = [fit_asymptotic_slope(run.trace.loss, 50) for run in runs.values()]
    assert slopes == sorted(slopes)
    np.testing.assert_allclose(slopes, [-p / (2 * p - 2) for p in runs], atol=0.15)


def test_inverse_time_decay_is_slower_at_flat_minimum():
    flat = load_script("local_growth").run_sgd(6, decay=1.0)
    sharp = get_results("local_growth", 0)[2]
    assert fit_asymptotic_slope(flat.trace.loss, 300) > fit_asymptotic_slope(sharp.trace.loss, 300)


@for_each_seed
def test_generalization_gap_and_excess_risk_match_theory(seed):
    sizes, (gap, excess) = (
        load_script("generalisation").SAMPLE_SIZES,
        get_results("generalisation", seed),
    )
    assert fit_log_slope(sizes, gap) == pytest.approx(-0.5, abs=0.06)
    assert fit_log_slope(sizes, excess) == pytest.approx(-1, abs=0.06)


def test_cross_entropy_is_entropy_plus_divergence():
    script, (likelihood, losses, run) = load_script("cross_entropy"), get_results("cross_entropy")
    np.testing.assert_allclose(losses, -np.log(likelihood) / 10)
    divergence = entropy([[0.7], [0.3]], [script.Q, 1 - script.Q])
    np.testing.assert_allclose(losses - script.ENTROPY, divergence, atol=1e-12)
    assert script.Q[likelihood.argmax()] == pytest.approx(0.7)
    assert run.fun == pytest.approx(entropy([0.7, 0.3]))


def test_shuffling_beats_independent_draws():
    independent, shuffled = get_results("sampling", 0)[0].values()
    assert fit_asymptotic_slope(independent, 5) == pytest.approx(-1, abs=0.2)
    assert fit_asymptotic_slope(shuffled, 5) < -2


def test_correlated_rows_give_a_larger_error():
    sizes, errors = load_script("sampling").SAMPLE_SIZES, get_results("sampling", 0)[1]
    for rho, error in errors.items():
        assert error[-1] == pytest.approx(np.sqrt((1 + rho) / (1 - rho) / sizes[-1]), rel=0.15)
    assert errors[0.99][sizes == 64] > 0.8 * errors[0.99][0]


def test_svrg_converges_linearly_and_leads_by_rows():
    comparison = get_results("variance_reduction")
    minimum = load_script("variance_reduction").LOGISTIC.minimum
    descent, constant, decaying, svrg = (
        np.median([run.result.trace.loss for run in runs], axis=0) - minimum
        for runs in comparison.groups().values()
    )
    assert comparison.summary()["rows_processed"] == pytest.approx([8000] * 4, rel=0.01)
    assert fit_asymptotic_slope(constant, 200) == pytest.approx(0, abs=0.2)
    assert 1000 * svrg[-1] < descent[-1] < decaying[-1] < constant[-1]
    assert np.corrcoef(np.arange(len(svrg)), np.log(svrg))[0, 1] < -0.99
    assert descent[40] < svrg[40] / 1000
