"""The layering of docs/architecture.md, checked on the source, inside functions too."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = sorted(path for path in (ROOT / "minigrad").rglob("*.py"))
PACKAGES = {path.relative_to(ROOT).with_suffix("").parts[1] for path in SOURCES} - {"__init__"}


def read_layers():
    """Return each package's row in the table of layers."""
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| (`.*?) \|", page.split("## Layers")[1].split("\n## ")[0])
    return {name: index for index, row in enumerate(rows) for name in re.findall(r"`(\w+)`", row)}


def find_imports(path):
    """Yield each imported package of minigrad, and whether the import is lazy."""
    parent = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                prefix = resolve_name("." * node.level + (node.module or ""), parent) + "."
            for alias in node.names:
                root, package, *_ = f"{prefix}{alias.name}.".split(".")
                if root == "minigrad":
                    yield package if package in PACKAGES else "__init__", node.is_lazy


def get_sources(package):
    return [x for x in SOURCES if x.relative_to(ROOT).with_suffix("").parts[1] == package]


def find_packages_that_match(pattern):
    texts = {name: "".join(x.read_text("utf-8") for x in get_sources(name)) for name in PACKAGES}
    return {name for name, text in texts.items() if re.search(pattern, text)}


def test_every_package_has_a_layer():
    assert set(read_layers()) == PACKAGES


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_a_package_imports_only_from_lower_layers(package):
    layers = read_layers()
    allowed = {name for name, index in layers.items() if index < layers[package]} | {package}
    violations = [
        (path.name, imported)
        for path in get_sources(package)
        for imported, is_lazy in find_imports(path)
        if imported not in allowed and not (imported == "plot" and is_lazy)
    ]
    assert violations == []


def test_only_the_compiler_and_the_runtime_take_addresses():
    pattern = r"get_address|\.ctypes|__array_interface__"
    assert find_packages_that_match(pattern) == {"compiler", "runtime"}


def test_only_the_runtime_starts_threads():
    pattern = r"\bThread\(|ThreadPoolExecutor|prange|parallel=True"
    assert find_packages_that_match(pattern) == {"runtime"}
