"""docs/reference.md lists every public name, each under its own module, and no others."""

import importlib
import inspect
import re
import runpy
from pathlib import Path

import pytest

import minigrad as mg

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "reference.md").read_text("utf-8")
PARTS = re.split(r"(?m)^## `(.*)`$", PAGE)
SECTIONS = dict(zip(PARTS[1::2], PARTS[2::2]))


def get_public_names(module):
    """`__all__`; or else what a package exports, or what a plain module defines."""
    if hasattr(module, "__all__"):
        return set(module.__all__)
    home = "minigrad" if hasattr(module, "__path__") else module.__name__
    return {
        name
        for name, value in vars(module).items()
        if not name.startswith("_")
        and not inspect.ismodule(value)
        and getattr(value, "__module__", "").startswith(home)
    }


@pytest.mark.parametrize("name", SECTIONS)
def test_no_public_name_is_missing(name):
    listed = set(re.findall(r"`(\w+)[`(]", SECTIONS[name]))
    assert get_public_names(importlib.import_module(name)) - listed == set()


@pytest.mark.parametrize("name", SECTIONS)
def test_every_listed_name_exists(name):
    module = importlib.import_module(name)
    for header, *rows in (t.splitlines() for t in re.findall(r"(?m)(?:^\|.*\n)+", SECTIONS[name])):
        column = 1 if header.startswith("| Name") else 2
        for row in rows:
            assert [
                n
                for n in re.findall(r"`(\w+)[`(]", row.split("|")[column])
                if not hasattr(module, n)
            ] == []


def test_no_public_module_is_missing():
    for name in "nn", "optim", "schedules", "curvature", "problems", "plot", "datasets":
        assert getattr(mg, name).__name__ in SECTIONS


def test_signatures_page_is_current():
    expected = runpy.run_path(str(DOCS / "write_signatures.py"))["format_page"]()
    assert (DOCS / "signatures.md").read_text("utf-8") == expected, "run docs/write_signatures.py"
