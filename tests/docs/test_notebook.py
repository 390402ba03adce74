"""The lecture notebook runs in a Jupyter kernel, where its first explorer follows the mouse."""

import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "examples" / "lectures.ipynb"

# Sends the messages that ipympl's JavaScript sends for a click.
CLICK_CELL = """
import json
import numpy as np

canvas = explorer.figure.canvas

def click_point(ax, point):
    x, y = ax.transData.transform(point)
    for name in "button_press", "button_release":
        message = {"x": x, "y": explorer.figure.bbox.height - y, "button": 0, "buttons": 1}
        canvas.manager.handle_json({"type": name, "modifiers": [], **message})

canvas.manager.handle_json({"type": "draw"})
click_point(explorer.sliders["sgd"]["lr"].ax, (0.08, 0.5))
click_point(explorer.path_ax, (1, -1))
mode = canvas._current_image_mode
blitted = np.array(canvas.buffer_rgba())
canvas.draw()
is_current = np.array_equal(blitted, canvas.buffer_rgba())
print(json.dumps([*explorer.results["sgd"].trace.x[1], is_current, mode]))
"""


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The outputs of each code cell, and last those of `CLICK_CELL`."""
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLICK_CELL))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        NotebookClient(notebook, timeout=300).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def test_notebook_runs_and_its_explorer_follows_the_mouse(outputs):
    for cell_outputs in outputs[1:-1]:
        assert any(
            "application/vnd.jupyter.widget-view+json" in x.get("data", ()) for x in cell_outputs
        )
        assert [x.text for x in cell_outputs if x.get("name") == "stderr"] == []
    *second_iterate, is_current, image_mode = json.loads(outputs[-1][-1].text)
    assert second_iterate == pytest.approx([1 - 0.08, -(1 - 0.08 * 20)])
    assert is_current
    assert image_mode == "full"  # a browser may drop a frame, so differences leave stale pixels
