"""The explorer in a Tk window on a virtual X display, driven by the X server's own pointer."""

import os
import shutil
import subprocess
import sys
import time

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import ImageGrab

from minigrad import plot, problems

TIMEOUT_SECONDS = 60


@pytest.fixture
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs the programs Xvfb and xdotool")
    pytest.importorskip("tkinter", exc_type=ImportError)
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x800x24", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()


def test_pointer_moves_a_slider_and_the_start(display, tmp_path):
    environment = {**os.environ, "DISPLAY": display, "MPLBACKEND": "tkagg"}
    subprocess.run([sys.executable, __file__, tmp_path], env=environment, check=True, timeout=300)
    state = np.load(tmp_path / "state.npz")
    assert state["lr"] == pytest.approx(0.17, rel=0.05)
    np.testing.assert_allclose(state["path"][0], [-1.5, 1.2], atol=0.02)
    np.testing.assert_allclose(
        state["path"][1], state["path"][0] * (1 - state["lr"] * np.r_[1, 10])
    )
    np.testing.assert_array_equal(state["screen"], state["full_draw"])


def drive_window(output_directory):
    """Drag a slider and the start. Save the state, the screen, and a full draw of the figure."""
    explorer = plot.explore(
        problems.Quadratic([1, 10]), ["sgd", "momentum"], bounds=[(-2, 2), (-1.5, 1.5)], lr=0.02
    )
    canvas, slider = explorer.figure.canvas, explorer.sliders["sgd"]["lr"]
    widget, releases = canvas.get_tk_widget(), []
    canvas.mpl_connect("button_release_event", releases.append)

    def wait_until(condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline
            canvas.start_event_loop(0.02)

    def drag_pointer(ax, points):
        pixels = ax.transData.transform(points) * [1, -1] + [0, widget.winfo_height()]
        pixels += [widget.winfo_rootx(), widget.winfo_rooty()]
        first, *others = (f"mousemove {x:.0f} {y:.0f}" for x, y in pixels)
        releases.clear()
        subprocess.run(
            f"xdotool {first} mousedown 1 {' '.join(others)} mouseup 1".split(), check=True
        )
        wait_until(lambda: releases)

    plt.show(block=False)
    wait_until(widget.winfo_viewable)
    canvas.start_event_loop(0.2)
    drag_pointer(slider.ax, [(0.02, 0.5), (0.1, 0.5), (0.17, 0.5)])
    drag_pointer(explorer.path_ax, [(1, 1), (0, 1), (-1.5, 1.2)])
    canvas.flush_events()
    left, top = widget.winfo_rootx(), widget.winfo_rooty()
    screen = ImageGrab.grab((left, top, left + widget.winfo_width(), top + widget.winfo_height()))
    screen.save(f"{output_directory}/screen.png")
    canvas.draw()
    np.savez(
        f"{output_directory}/state.npz",
        lr=slider.val,
        path=explorer.results["sgd"].trace.x,
        screen=np.asarray(screen),
        full_draw=np.asarray(canvas.buffer_rgba())[..., :3],
    )


if __name__ == "__main__":
    drive_window(sys.argv[1])
