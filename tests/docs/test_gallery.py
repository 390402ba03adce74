"""The gallery's figures are legible, documented, and can be written in each format."""

import ast

import matplotlib.pyplot as plt
import numpy as np
import pytest
from gallery import (
    LECTURES,
    NAMES,
    ROOT,
    get_results,
    load_script,
)
from matplotlib.text import Text
from matplotlib.transforms import Bbox


def count_covered_points(ax, box):
    """Count the vertices of the curves of `ax` that are visible, and lie within `box`."""
    curves = [line.get_xydata() for line in ax.lines if line.get_transform() == ax.transData]
    points = ax.transData.transform(np.vstack([np.empty((0, 2)), *curves]))
    visible = Bbox.intersection(box, ax.bbox)
    return visible.count_contains(points) if visible else 0


@pytest.mark.parametrize("name", NAMES)
@plt.rc_context(load_script("build").STYLE)
def test_figure_is_unclipped_labelled_and_legible_on_a_slide(name):
    has_seed_parameter = load_script(name).compute_results.__code__.co_varnames[:1] == ("seed",)
    plt.switch_backend("agg")
    figure = load_script(name).draw_figure(
        get_results(name, 0) if has_seed_parameter else get_results(name)
    )
    figure.draw_without_rendering()
    content_box, figure_box = figure.get_tightbbox(), figure.bbox_inches.padded(0.03)
    assert figure_box.contains(*content_box.p0)
    assert figure_box.contains(*content_box.p1)
    for ax in figure.axes:
        assert ax.get_ylabel()
        assert ax.get_xlabel() or ax.get_label() == "<colorbar>"
        if (legend := ax.get_legend()) is not None:
            assert figure.bbox.contains(*legend.get_window_extent().p0)
            assert count_covered_points(ax, legend.get_window_extent()) == 0
    scale = min(np.divide([13.33, 7.5], figure.get_size_inches()))
    assert scale * min(text.get_size() for text in figure.findobj(Text) if text.get_text()) >= 14
    plt.close(figure)


@pytest.mark.parametrize("name", NAMES)
def test_script_uses_public_api_and_is_documented(name):
    for node in ast.walk(ast.parse((LECTURES / f"{name}.py").read_text("utf-8"))):
        if isinstance(node, ast.Attribute):
            assert node.attr == "__init__" or not node.attr.startswith("_")
        assert not (isinstance(node, ast.ImportFrom) and node.module.startswith("minigrad."))
    assert f"(gallery/{name}.png)" in (ROOT / "docs" / "gallery.md").read_text("utf-8")
    assert (ROOT / "docs" / "gallery" / f"{name}.png").exists()


def test_pictures_are_under_5_megabytes():
    pictures = [file for suffix in ("png", "gif") for file in (ROOT / "docs").rglob(f"*.{suffix}")]
    assert sum(file.stat().st_size for file in pictures) < 5e6


@pytest.mark.parametrize(
    ("suffix", "header"), [("png", b"PNG"), ("pdf", b"%PDF"), ("svg", b"<svg")]
)
def test_build_script_writes_each_format(suffix, header, tmp_path, monkeypatch):
    options = ["--format", suffix, "--out", str(tmp_path / "new")]
    monkeypatch.setattr("sys.argv", ["build.py", "expanding_subspace", *options])
    load_script("build").main()
    assert header in (tmp_path / "new" / f"expanding_subspace.{suffix}").read_bytes()[:300]
