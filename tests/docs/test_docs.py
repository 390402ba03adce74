"""The manual's code runs, its links lead somewhere, and so do the examples in docstrings."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import matplotlib
import pytest

import minigrad as mg

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODULES = [module.name for module in pkgutil.walk_packages(mg.__path__, "minigrad.")]


def extract_code(page):
    """The page's Python, with every other line blank, so that tracebacks give the page's lines."""
    parts = re.split(r"(?ms)^```python$(.*?)^```$", page.read_text("utf-8"))
    return "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))


def make_test_case(page):
    marks = [pytest.mark.torch] if "import torch" in extract_code(page) else []
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize(
    "page", [make_test_case(page) for page in PAGES if extract_code(page).strip()]
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    if "import torch" in extract_code(page):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    exec(compile(extract_code(page), str(page), "exec"), {"__name__": "page"})
    importlib.import_module("matplotlib.pyplot").close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_docstring_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    results = {name: doctest.testmod(importlib.import_module(name)) for name in MODULES}
    assert [name for name, result in results.items() if result.failed] == []
    assert sum(result.attempted for result in results.values()) > 0
