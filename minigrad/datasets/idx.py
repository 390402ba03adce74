"""Fashion-MNIST, read from its IDX files.

An IDX file is two zero bytes, a type code (8 for unsigned bytes), the number of axes, each axis's
length as a big-endian 32-bit integer, and then the values in row-major order.
"""

import gzip
import math
import os
import struct
import zlib
from pathlib import Path

import numpy as np

type ImagesAndLabels = tuple[np.ndarray, np.ndarray]


def fashion_mnist(
    folder: str | os.PathLike[str] = "/usr/share/datasets/fashion-mnist",
) -> tuple[ImagesAndLabels, ImagesAndLabels]:
    """Load Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017). MNIST's files load too.

    Args:
        folder: the directory of the four IDX files, gzipped or not. The default is where Debian's
            package `dataset-fashion-mnist` installs them.

    Returns:
        `(X_train, y_train), (X_test, y_test)`: uint8 images (N, 1, 28, 28) and int64 labels.

    Raises:
        FileNotFoundError: if a file is missing.
        ValueError: if a file is corrupt.
    """
    directory = Path(folder).expanduser()
    return _load_split(directory, "train"), _load_split(directory, "t10k")


def _load_split(directory: Path, prefix: str) -> ImagesAndLabels:
    images = _read_idx(directory / f"{prefix}-images-idx3-ubyte", ndim=3)
    labels = _read_idx(directory / f"{prefix}-labels-idx1-ubyte", ndim=1)
    if len(images) != len(labels):
        raise ValueError(f"{directory} has {len(images)} {prefix} images, but {len(labels)} labels")
    return images[:, None].copy(), labels.astype(np.int64)


def _read_idx(path: Path, ndim: int) -> np.ndarray:
    if path.is_file():
        data = path.read_bytes()
    elif (path := path.with_suffix(".gz")).is_file():
        try:
            data = gzip.decompress(path.read_bytes())
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is corrupt: {error}") from error
    else:
        raise FileNotFoundError(
            f"there is no {path}. On Debian, run `apt-get install dataset-fashion-mnist`; "
            "elsewhere, set `folder` to a directory with the four files from "
            "https://github.com/zalandoresearch/fashion-mnist"
        )
    header_size = 4 + 4 * ndim
    if len(data) < header_size or data[:4] != bytes([0, 0, 8, ndim]):
        raise ValueError(f"{path} is not an IDX file of bytes with {ndim} axes")
    shape = struct.unpack(f">{ndim}I", data[4:header_size])
    if (size := len(data) - header_size) != math.prod(shape):
        raise ValueError(f"{path} is corrupt: {size} values for the shape {shape}")
    return np.frombuffer(data, np.uint8, offset=header_size).reshape(shape)
