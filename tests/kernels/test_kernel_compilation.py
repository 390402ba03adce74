"""The cache names of kernels, and the example in the package's docstring."""

import re
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest

from minigrad import kernels
from minigrad.kernels import compilation
from minigrad.runtime.command_buffer import CommandBuffer


def test_docstring_example_doubles_an_array():
    example = re.search(r"    import numpy.*tasks, cycles\)", kernels.__doc__, re.DOTALL)[0]
    exec(textwrap.dedent(example), namespace := {})
    x = np.arange(200_003.0)
    CommandBuffer([namespace["make_double_call"](x, thread_count=2)]).run()
    np.testing.assert_array_equal(x, 2 * np.arange(200_003.0))


@pytest.mark.parametrize("source", ["calls.py", "host.py", "microkernels.py", "simd/memory.py"])
def test_cache_name_depends_on_shared_source(tmp_path, monkeypatch, source):
    def hash_copy(name, appended_text):
        directory = shutil.copytree(Path(kernels.__file__).parent, tmp_path / name)
        with (directory / source).open("a") as file:
            file.write(appended_text)
        monkeypatch.setattr(compilation, "_KERNELS_DIRECTORY", directory)
        return compilation._hash_kernel_sources.__wrapped__()

    expected = compilation._hash_kernel_sources()
    assert hash_copy("unchanged", "") == expected
    assert hash_copy("edited", "# edit\n") != expected


def test_lambdas_on_one_line_have_different_cache_names(monkeypatch):
    monkeypatch.setattr(compilation, "_KERNELS_DIRECTORY", Path(__file__).parent)
    sine, cosine = (lambda x: np.sin(x)), (lambda x: np.cos(x))
    assert compilation._describe(sine) != compilation._describe(cosine)
