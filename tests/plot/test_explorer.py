"""The explorer on an offscreen canvas, with synthetic mouse events."""

import gc
import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.backend_bases import MouseEvent

import minigrad as mg
from minigrad import optim, plot, problems

QUADRATIC = problems.Quadratic([1, 10])
OPTIONS = {"bounds": [(-2, 2), (-2, 2)], "steps": 20, "resolution": 10}


@pytest.fixture(autouse=True)
def offscreen_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def explorer():
    explorer = plot.explore(QUADRATIC, {"sgd": {"lr": 0.05}, "nesterov": {"lr": 0.01}}, **OPTIONS)
    explorer.figure.canvas.draw()
    return explorer


def send_mouse_event(ax, name, point, button=1):
    canvas = ax.figure.canvas
    canvas.callbacks.process(name, MouseEvent(name, canvas, *ax.transData.transform(point), button))


def compute_descent_path(start, lr, steps=20):
    return start * (1 - lr * QUADRATIC.eigenvalues) ** np.arange(steps + 1)[:, None]


def test_slider_redraws_only_its_method(explorer):
    other = explorer.results["nesterov"]
    explorer.sliders["sgd"]["lr"].set_val(0.15)
    expected = compute_descent_path([1, 1], 0.15)
    np.testing.assert_allclose(explorer.path_ax.lines[0].get_xydata(), expected)
    np.testing.assert_allclose(explorer.loss_ax.lines[0].get_ydata(), expected**2 @ [0.5, 5])
    assert explorer.results["nesterov"] is other


def test_start_follows_a_drag_until_release(explorer):
    send_mouse_event(explorer.path_ax, "button_press_event", (1, 1))
    send_mouse_event(explorer.path_ax, "motion_notify_event", (-1.5, 0.5))
    send_mouse_event(explorer.path_ax, "button_release_event", (-1.5, 0.5))
    send_mouse_event(explorer.path_ax, "motion_notify_event", (0, 0))
    expected = compute_descent_path([-1.5, 0.5], 0.05)
    np.testing.assert_allclose(explorer.results["sgd"].trace.x, expected)


def test_other_clicks_keep_the_start(explorer):
    send_mouse_event(explorer.path_ax, "button_press_event", (0, 1), button=3)
    send_mouse_event(explorer.loss_ax, "button_press_event", (5, 1e-3))
    explorer.figure.canvas.widgetlock(object())  # as the toolbar's zoom does
    send_mouse_event(explorer.path_ax, "button_press_event", (0, 1))
    np.testing.assert_array_equal(explorer.start, [1, 1])


def test_partial_redraws_give_the_pixels_of_a_full_one(explorer, monkeypatch):
    canvas = explorer.figure.canvas
    with monkeypatch.context() as patch:
        patch.setattr(canvas, "draw_idle", lambda: pytest.fail("the whole figure was drawn"))
        explorer.sliders["sgd"]["lr"].set_val(2)
        explorer.sliders["nesterov"]["momentum"].set_val(0)
        explorer.set_start([-2, 2])
        explorer.sliders["sgd"]["lr"].set_val(0.1)
        explorer.sliders["nesterov"]["momentum"].set_val(0.5)
    blitted = np.array(canvas.buffer_rgba())
    canvas.draw()
    np.testing.assert_array_equal(blitted, canvas.buffer_rgba())


def test_saved_figure_has_the_paths(explorer):
    explorer.steps_slider.set_val(40)
    explorer.figure.savefig(file := io.StringIO(), format="svg")
    assert file.getvalue().count("fill: #0072b2; stroke: #0072b2") >= 41  # a marker per iterate


def test_headers_report_divergence_and_invalid_values(explorer):
    explorer.sliders["sgd"]["lr"].set_val(2)
    explorer.sliders["nesterov"]["momentum"].set_val(0)
    texts = [text.get_text() for ax in explorer.figure.axes for text in ax.texts]
    assert "sgd: diverged" in texts
    assert any("requires momentum > 0" in text for text in texts)


class Scaled(optim.Optimizer):
    def __init__(self, params, lr=1, gain=0.5, repeats=2, verbose=False):
        super().__init__(params, lr=lr, gain=gain, repeats=repeats)

    def update(self, objective):
        objective.move_to(objective.position() * self.gain ** len(range(self.repeats)))


def test_every_numeric_hyperparameter_has_a_slider():
    methods = {"adam": {"lr": mg.schedules.Cosine(0.1, 20)}, Scaled: {}, "cg": {}}
    explorer = plot.explore(QUADRATIC, methods, ranges={"gain": (0.1, 0.9)}, **OPTIONS)
    assert list(explorer.sliders["adam"]) == ["betas[0]", "betas[1]", "eps", "weight_decay"]
    assert list(explorer.sliders["Scaled"]) == ["lr", "gain", "repeats"]
    assert explorer.sliders["Scaled"]["gain"].valmax == 0.9
    explorer.sliders["adam"]["betas[1]"].set_val(0.5)
    explorer.sliders["Scaled"]["repeats"].set_val(3.0)
    assert explorer.settings["adam"]["betas"] == (0.9, 0.5)
    np.testing.assert_allclose(explorer.results["Scaled"].trace.x[1], 0.125)


def test_function_of_one_variable_is_drawn_as_a_graph():
    explorer = plot.explore(
        lambda x: (x - 1) ** 2 + 5, "sgd", 0.0, lr=0.25, steps=1, bounds=(-2, 3)
    )
    send_mouse_event(explorer.path_ax, "button_press_event", (-1, 7))
    np.testing.assert_allclose(explorer.path_ax.lines[1].get_xydata(), [[-1, 9], [0, 6]], atol=1e-9)
    assert explorer.minimum == pytest.approx(5)


def test_unbounded_function_has_a_linear_loss_axis():
    explorer = plot.explore(lambda x: x[0] ** 2 - x[1] ** 2, "sgd", **OPTIONS)
    assert (explorer.minimum, explorer.loss_ax.get_yscale()) == (None, "linear")


def test_figure_keeps_the_explorer_alive():
    ax = plot.explore(QUADRATIC, "sgd", **OPTIONS).path_ax
    gc.collect()
    send_mouse_event(ax, "button_press_event", (-1, 0.5))
    np.testing.assert_allclose(ax.lines[0].get_xydata()[0], [-1, 0.5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"f": problems.Rosenbrock(3)}, "one or two variables"),
        ({"f": lambda x: x @ x}, "x0 or bounds"),
        ({"ranges": {"rate": (0, 1)}}, "the sliders are"),
        ({"ranges": {"lr": (1, 0)}, "resolution": 5}, "pair"),
        ({"max_iter": 5}, "steps="),
        ({"rho": 0.5}, "options are"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        plot.explore(**{"f": QUADRATIC, "methods": "sgd", **arguments})
