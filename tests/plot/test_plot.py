"""The plots draw the right numbers, use only the given axes, and handle diverged runs."""

import io
import subprocess
import sys

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import minigrad as mg
from minigrad import curvature, datasets, nn, optim, plot, problems, schedules

QUADRATIC = problems.Quadratic([1, 10])
X, Y = datasets.moons(60)


@pytest.fixture(autouse=True)
def agg_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def run_descent(lr=0.1, steps=30, f=QUADRATIC):
    return mg.minimize(f, [1.0, 1.0], "sgd", lr=lr, max_iter=steps, tol=0)


def create_network(outputs=2):
    mg.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, outputs))


def train_classifier(X=X, y=Y, **options):
    model = create_network()
    trainer = mg.Trainer(model, optim.Adam(model.parameters(), lr=0.1), seed=0)
    return trainer, trainer.fit(X, y, epochs=30, progress=False, **options)


def render_axes(ax):
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return ax


def get_legend_entries(ax):
    """Return the legend's entries, unescaped."""
    texts = [text.get_text() for text in ax.get_legend().get_texts()]
    assert not any(matplotlib.cbook.is_math_text(t) for t in texts if not t.startswith("theory"))
    return [t.replace(r"\$", "$").replace("\N{ZERO WIDTH SPACE}", "") for t in texts]


PLOT_FUNCTIONS = {
    "contours": lambda **o: plot.contours(QUADRATIC, resolution=20, **o),
    "trajectories": lambda **o: plot.trajectories(
        QUADRATIC, run_descent(), resolution=20, gradients=3, **o
    ),
    "surface": lambda **o: plot.surface(QUADRATIC, run_descent(), resolution=10, **o),
    "convergence": lambda **o: plot.convergence(run_descent(), rate=0.81, **o),
    "comparison": lambda **o: mg.compare(QUADRATIC, ["cg", "lbfgs"]).plot("seconds", **o),
    "learning_curves": lambda **o: train_classifier(validation=0.3, patience=3)[1].plot(**o),
    "records": lambda **o: plot.records(run_descent(), "*_norm", **o),
    "schedules": lambda **o: plot.schedules(schedules.Cosine(1, 10), 20, **o),
    "rate_probe": lambda **o: mg.probe_rates(QUADRATIC, steps=20).plot(**o),
    "line_search": lambda **o: plot.line_search(QUADRATIC, [1, 1], **o),
    "landscape": lambda **o: plot.landscape(
        create_network(), nn.cross_entropy, X, Y, resolution=5, **o
    ),
    "spectrum": lambda **o: plot.spectrum(
        curvature.hessian(create_network(), nn.cross_entropy, X, Y), **o
    ),
    "decision_boundary": lambda **o: plot.decision_boundary(
        create_network(), X, Y, resolution=20, **o
    ),
}


def test_every_plot_is_tested():
    assert {*PLOT_FUNCTIONS, "animate", "explore", "Explorer", "COLORS"} == set(plot.__all__)


@pytest.mark.parametrize("name", PLOT_FUNCTIONS)
def test_plot_draws_only_on_given_axes(name):
    rc_params = dict(matplotlib.rcParams)
    figure = matplotlib.figure.Figure()
    ax = figure.add_subplot(projection="3d" if name == "surface" else None)
    assert PLOT_FUNCTIONS[name](ax=ax) is ax
    assert not plt.get_fignums()
    assert render_axes(ax).get_xlabel()
    assert ax.get_ylabel()
    assert PLOT_FUNCTIONS[name]().figure is not figure
    assert len(plt.get_fignums()) == 1
    assert dict(matplotlib.rcParams) == rc_params


def test_matplotlib_is_imported_lazily():
    program = """if True:
        import sys, minigrad as mg
        assert "matplotlib" not in sys.modules
        from minigrad import plot
        assert mg.plot is plot
        assert not hasattr(mg, "plots")"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_trajectories_draw_iterates_and_level_sets():
    def f(x):
        return (x[0] - 1) ** 2 + 4 * x[1] ** 2

    run = run_descent(f=f)
    ax = plot.trajectories(f, run, [(-2, 3), (-1, 2)], resolution=50)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), run.trace.x)
    contour_set = ax.collections[1]
    for level, contour in zip(contour_set.levels, contour_set.get_paths(), strict=True):
        np.testing.assert_allclose(f(contour.vertices.T), level, atol=0.01)


def test_arrows_equal_negative_gradient():
    run = run_descent()
    ax = plot.trajectories(QUADRATIC, run, gradients=4, resolution=10)
    (arrows,) = [c for c in ax.collections if isinstance(c, matplotlib.quiver.Quiver)]
    np.testing.assert_allclose(np.column_stack([arrows.U, arrows.V]), -run.trace.x[:4] * [1, 10])


@pytest.mark.parametrize("start", [2.0, [2.0]])
def test_univariate_trajectory_lies_on_graph(start):
    def f(x):
        return mg.sum(x**2)

    run = mg.minimize(f, start, "sgd", lr=0.2, max_iter=5)
    x, y = plot.trajectories(f, run).lines[1].get_data()
    np.testing.assert_allclose([x, y], [2 * 0.6 ** np.arange(6), 4 * 0.36 ** np.arange(6)])


@pytest.mark.parametrize("lr, steps", [(0.3, 20), (0.3, 2000), (1e200, 5)])
def test_diverged_run_does_not_set_axis_limits(lr, steps):
    runs = {"good": run_descent(), "bad": run_descent(lr, steps)}
    ax = render_axes(plot.trajectories(QUADRATIC, runs, resolution=10))
    assert np.abs([ax.get_xlim(), ax.get_ylim()]).max() < 3
    assert get_legend_entries(ax) == ["good", "bad (diverged)"]
    assert render_axes(plot.surface(QUADRATIC, runs, resolution=10)).get_zlim()[1] < 100
    assert render_axes(plot.convergence(runs)).get_ylim()[1] < 1e4
    render_axes(plot.convergence(runs["bad"], minimizer=[0, 0], rate=0.5, against="work"))
    render_axes(plot.trajectories(lambda x: QUADRATIC(x), runs["bad"], resolution=10))
    render_axes(plot.records(runs["bad"], "grad_norm"))


@pytest.mark.parametrize(
    "f", [lambda x: mg.log(x[0]) + x[1], lambda x: 0 * x[0], lambda x: x[0] * np.nan]
)
def test_constant_and_nan_functions_render(f):
    render_axes(plot.contours(f, [(-1, 1), (-1, 1)], resolution=8))
    render_axes(plot.surface(f, bounds=[(-1, 1), (-1, 1)], resolution=8, log=True))
    render_axes(plot.line_search(f, [0.5, 1], [-1, 0]))
    render_axes(plot.landscape(f, [0.5, 1], resolution=4))


def test_labels_are_escaped():
    names = ["_private", r"$\bad{$", "5$ or 6$"]
    runs = dict.fromkeys(names, run_descent())
    for ax in [
        plot.trajectories(QUADRATIC, runs, resolution=5),
        plot.convergence(runs),
        plot.schedules(dict.fromkeys(names, 0.1), 3),
        mg.compare(QUADRATIC, {name: {"method": "cg"} for name in names}).plot(),
    ]:
        assert get_legend_entries(render_axes(ax)) == names


def test_each_run_has_distinct_line_style():
    ax = plot.convergence({k: run_descent() for k in range(10)})
    plot.convergence([run_descent(), run_descent()], ax=ax)
    assert len({(line.get_color(), line.get_linestyle()) for line in ax.lines}) == 12
    assert get_legend_entries(ax)[-2:] == ["sgd 1", "sgd 2"]


def test_limits_include_earlier_plot_on_same_axes():
    ax = plot.convergence(np.geomspace(1, 1e-9, 10))
    low, high = plot.convergence(np.geomspace(1e3, 200, 10), ax=ax).get_ylim()
    assert ax.get_yscale() == "log"
    assert low < 1e-9
    assert high > 1e3


def test_reference_line_has_given_slope():
    data, theory = plot.convergence(run_descent(), minimizer=[0, 0], rate=0.9).lines
    np.testing.assert_allclose(data.get_ydata()[1:], 0.9 ** np.arange(1, 31))
    np.testing.assert_allclose(np.diff(np.log(theory.get_ydata())), np.log(0.9))
    k, line = (
        plot.convergence({"a": run_descent(), "b": run_descent()}, power={"b": -2})
        .lines[2]
        .get_data()
    )
    np.testing.assert_allclose(line * k**2, line[0])


def test_convergence_supports_work_axis_and_negative_losses():
    run = mg.minimize(problems.Saddle(), method="newton-cg")
    ax = plot.convergence(run, against="work")
    assert ax.lines[0].get_xdata()[-1] == run.njev + run.nhev
    assert ax.get_ylim()[0] < -0.25
    solved = optim.solve_cg(QUADRATIC.A, [1, 1])
    assert (
        plot.convergence(solved, against="work").lines[0].get_xdata()[-1] == solved.trace.nhev[-1]
    )


def test_learning_curves_mark_the_best_step():
    _, history = train_classifier(validation=0.3, patience=3)
    training, validation, best = plot.learning_curves(history).lines
    np.testing.assert_array_equal(training.get_data(), [history.epoch_steps, history.loss])
    np.testing.assert_array_equal(validation.get_data(), [history.val_steps, history.val_loss])
    assert best.get_xdata()[0] == history.best_step
    ax = plot.learning_curves({"a": history, "b": history}, metric="accuracy")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), history.val_metrics["accuracy"])


@pytest.mark.parametrize("lr", [3.0, 1e30])
def test_diverged_history_is_labelled(lr):
    model = nn.Linear(2, 1)
    trainer = mg.Trainer(model, optim.SGD(model.parameters(), lr=lr), loss=nn.mse_loss, seed=0)
    with pytest.warns(Warning, match="diverged"):
        history = trainer.fit(X, X[:, 0], epochs=200, validation=0.2, progress=False)
    assert any("diverged" in entry for entry in get_legend_entries(render_axes(history.plot())))
    render_axes(plot.convergence(history, y="val_loss", against="seconds"))


def test_divergence_in_first_epoch_does_not_set_axis_limits():
    options = {"loss": nn.mse_loss, "batch_size": 8, "epochs": 30, "validation": 0.2}
    compared = mg.compare(
        lambda: nn.Linear(2, 1),
        {"sgd": {"lr": [0.01, 5.0]}},
        data=(X, X[:, 0]),
        record=["grad_norm"],
        **options,
    )
    good, bad = (run.result for run in compared.runs)
    assert 1e6 < bad.loss[0] < np.inf
    runs = {"good": good, "bad": bad}
    for ax in plot.learning_curves(runs), plot.convergence(runs), compared.plot(y="val_loss"):
        bottom, top = ax.get_ylim()
        assert bottom < min(good.val_loss) * 2
        assert max(good.loss) < top < 1e3
    assert bad.plot().get_ylim()[1] > bad.loss[0]  # as the only run, it sets the limits
    assert get_legend_entries(plot.records(bad, "grad_norm")) == ["diverged"]


def test_clipped_points_are_labelled():
    ax = plot.line_search(QUADRATIC, run_descent(lr=3.0, steps=2))
    assert ax.lines[-1].get_ydata() == [ax.get_ylim()[1]]
    assert "off the scale" in get_legend_entries(ax)[-1]
    ax = mg.probe_rates(QUADRATIC, rates=[0.1, 1]).plot()
    assert get_legend_entries(ax)[0] == "unstable, off the scale"
    assert ax.lines[1].get_xdata() == [1]


def test_records_plot_matches_history():
    _, history = train_classifier(record=["loss", "grad_norm"], record_every=2)
    (line,) = plot.records(history, "loss").lines
    np.testing.assert_array_equal(
        line.get_data(), [history.records["step"], history.records["loss"]]
    )


def test_schedules_plot_matches_schedule_values():
    lines = plot.schedules([0.5, lambda k: k, schedules.StepDecay(1, 2)], 3).lines
    np.testing.assert_allclose(
        [line.get_ydata() for line in lines], [[0.5] * 3, [0, 1, 2], [1, 1, 0.1]]
    )


def test_schedule_labels_are_class_names_unless_ambiguous():
    cosines = [schedules.Cosine(1, 2), schedules.Cosine(1, 3)]
    ax = plot.schedules([0.5, schedules.StepDecay(1, 2), *cosines], 3)
    assert get_legend_entries(ax) == ["0.5", "StepDecay", *map(repr, cosines)]


def test_line_search_shades_the_wolfe_interval():
    # For f = x² from x = 1 along p = -2, the slope is -4 (1 - 2η): within half for η in [¼, ¾].
    ax = plot.line_search(lambda x: x**2, 1.0, c2=0.5)
    eta, phi = ax.lines[0].get_data()
    np.testing.assert_allclose(phi, (1 - 2 * eta) ** 2)
    shaded = ax.collections[0].get_paths()[0].vertices[:, 0]
    np.testing.assert_allclose([shaded.min(), shaded.max()], [0.25, 0.75], atol=0.01)


@pytest.mark.parametrize("method", ["cg", "adam"])
def test_line_search_marks_the_step_taken(method):
    run = mg.minimize(problems.Rosenbrock(), method=method, max_iter=5)
    actual = plot.line_search(problems.Rosenbrock(), run, step=3).lines[-1].get_ydata()
    assert actual == pytest.approx([run.trace.loss[4]])


def test_landscape_matches_loss_and_leaves_model_unchanged():
    model = nn.Sequential(nn.Linear(2, 1, bias=False), nn.Dropout(0.5))
    w = model[0].weight.numpy().copy()
    t, loss = plot.landscape(model, nn.mse_loss, X, Y, directions=[[1, 2]]).lines[0].get_data()
    expected = (((w + t[:, None] * [1, 2]) @ X.T - Y) ** 2).mean(1)
    np.testing.assert_allclose(loss, expected, rtol=1e-5)
    assert model.training
    assert (model[0].weight.numpy() == w).all()


def test_spectrum_counts_eigenvalues():
    edges, fractions = plot.spectrum(np.diag([-1.0, 0, 0, 5])).lines[0].get_data()
    actual = fractions[np.searchsorted(edges, [-1, 0, 5]) - 1]
    np.testing.assert_allclose(actual, [0.25, 0.5, 0.25])


def test_model_with_nan_weights_renders():
    model = create_network()
    nn.init.constant_(model[0].weight, np.nan)
    with np.errstate(all="ignore"):
        H = curvature.hessian(model, nn.cross_entropy, X, Y)
    assert get_legend_entries(render_axes(plot.spectrum(H))) == ["not finite"]
    render_axes(plot.decision_boundary(model, X, Y, resolution=10))
    for directions in 1, 2:
        ax = plot.landscape(model, nn.cross_entropy, X, Y, directions=directions, resolution=3)
        assert ax.get_xlim() == (-1, 1)
        assert "not finite" in ax.texts[0].get_text()


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), ("no", "yes")])
def test_decision_boundary_lies_where_the_logit_is_zero(labels):
    model = nn.Linear(2, 1)
    model.load_state_dict({"weight": [[1, -2]], "bias": [0.5]})
    ax = plot.decision_boundary(model, X, np.array(labels)[Y])
    edge = ax.collections[1].get_paths()[0].vertices
    np.testing.assert_allclose(edge @ [1, -2] + 0.5, 0, atol=0.02)
    assert get_legend_entries(ax) == [str(label) for label in labels]


def test_decision_boundary_uses_frame_columns_and_labels():
    frame, names = pd.DataFrame(X, columns=["$cost$", "age"]), pd.Series(np.array(["a", "_b"])[Y])
    ax = render_axes(
        plot.decision_boundary(train_classifier(frame, names)[0], frame, names, resolution=20)
    )
    assert get_legend_entries(ax) == ["_b", "a"]
    assert ax.get_ylabel() == "age"


def test_animation_has_one_frame_per_step(tmp_path):
    runs = {
        "short": run_descent(steps=2),
        "long": run_descent(0.05, 4),
        "diverged": run_descent(1e200),
    }
    animation = plot.animate(QUADRATIC, runs, tmp_path / "a.gif", resolution=8, dpi=30)
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 5
    np.testing.assert_array_equal(animation.ax.lines[1].get_xydata(), runs["long"].trace.x)
    assert animation._repr_html_().count("data:image/png") == 5


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: plot.trajectories(QUADRATIC, np.zeros((4, 3))), "one or two variables"),
        (lambda: plot.trajectories(QUADRATIC, {}), "no runs"),
        (lambda: plot.contours(lambda x: x[0]), "bounds is required"),
        (lambda: plot.contours(QUADRATIC, [(1, 0), (0, 1)]), "low, high"),
        (lambda: plot.surface(QUADRATIC, ax=plt.gca()), "3-D axes"),
        (lambda: plot.convergence(run_descent(), against="hours"), "steps"),
        (lambda: plot.convergence(run_descent(), y="accuracy"), "grad_norm"),
        (lambda: plot.convergence(run_descent(), rate={"adam": 0.5}), "no run 'adam'"),
        (lambda: plot.records(run_descent(), "velocity"), "not recorded"),
        (lambda: plot.line_search(QUADRATIC, run_descent(), step=30), "no step 30"),
        (lambda: plot.decision_boundary(create_network(), np.zeros((5, 3))), "two columns"),
        (lambda: plot.landscape(QUADRATIC, [0, 0], directions=3), "directions must"),
    ],
)
def test_invalid_plot_arguments_raise(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_landscape_reads_text_labels_as_the_trainer_does():
    model, names = create_network(), np.array(["no", "yes"])

    def get_slice(X, y, **options):
        ax = plot.landscape(model, nn.cross_entropy, X, y, directions=1, resolution=2, **options)
        return ax.lines[0].get_ydata()

    expected = get_slice(X, Y)
    assert expected[4] == pytest.approx(nn.cross_entropy(model(X), Y).item())
    np.testing.assert_array_equal(get_slice(pd.DataFrame(X), pd.Series(names[Y])), expected)
    np.testing.assert_array_equal(get_slice(X, names[1 - Y], classes=["yes", "no"]), expected)
    with pytest.raises(ValueError, match="classes="):
        get_slice(X[Y == 1], names[Y[Y == 1]])
