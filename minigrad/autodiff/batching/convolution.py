"""The batching rules of convolution and pooling.

Images have shape (G, C, ..., N), and filters (G, O, C, ...). If the examples share the filters,
their images are further images along N. Otherwise each example is further groups along G.
"""

import math
from typing import Any

import numpy as np

from .. import ops
from ..ops.convolution import Geometry, convolution, convolution_filters_p, convolution_images_p
from ..primitive import Primitive
from ..tensor import Tensor
from .operands import Batch, BatchingRule, batch_by_looping, merge_axes, split_axis

# A convolution of vectors copies each entry once for each tap, which np.correlate avoids.
MAX_BATCHED_TAP_COUNT = 64


def _apply_merged(op: Primitive, inputs: list[Tensor], axis: int, size: int, params: Any) -> Tensor:
    """Apply `op` to `inputs` that have the batch within `axis`, and split it off the result."""
    if "shape" in params:
        shape = list(params["shape"])
        shape[axis] *= size
        params["shape"] = tuple(shape)
    return split_axis(op.apply(tuple(inputs), params), axis, size)


def _batch_filtering(op: Primitive, w: Batch, x: Batch, **params: Any) -> Tensor:
    if not w.is_batched:
        return _apply_merged(op, [w.values, merge_axes(x.values, -1)], -1, x.size, params)
    if op is convolution and not x.is_batched:  # further output channels
        return _apply_merged(op, [merge_axes(w.values, 1), x.values], 1, w.size, params)
    return _apply_merged(op, [merge_axes(w.values, 0), merge_axes(x.stack(), 0)], 0, w.size, params)


def _batch_filter_gradient(op: Primitive, g: Batch, x: Batch, geometry: Geometry) -> Tensor:
    """The kernel vectorizes over N, which is often 1 here, so this multiplies by the windows."""
    (kernel, stride, dilation), (group_count, channel_count, *image_shape) = geometry, x.shape
    params = {"kernel": kernel, "stride": stride, "dilation": dilation}
    windows = ops.windows.apply((ops.reshape(x.values, (-1, *image_shape)),), params)
    rows = ops.reshape(g.values, (*g.values.shape[: g.is_batched + 2], -1))
    matrix_shape = channel_count * math.prod(kernel), rows.shape[-1]
    columns = ops.reshape(windows, (-1, group_count, *matrix_shape))
    return ops.reshape(rows @ columns.mT, (g.size, *g.shape[:2], channel_count, *kernel))


def _batch_windows(op: Primitive, x: Batch, **params: Any) -> Tensor:
    return _apply_merged(op, [merge_axes(x.values, -1)], -1, x.size, params)


def _batch_correlation(op: Primitive, a: Batch, v: Batch) -> Tensor:
    if v.shape[0] > min(MAX_BATCHED_TAP_COUNT, a.shape[0]) or a.values.dtype.kind != "f":
        return batch_by_looping(op, a, v)
    w = v._replace(values=v.values[..., np.newaxis, np.newaxis, np.newaxis, :])
    x = a._replace(values=a.values[..., np.newaxis, np.newaxis, :, np.newaxis])
    return _batch_filtering(convolution, w, x, geometry=(v.shape, (1,), (1,)))[:, 0, 0, :, 0]


CONVOLUTION_RULES: dict[Primitive, BatchingRule] = {
    convolution: _batch_filtering,
    convolution_images_p: _batch_filtering,
    convolution_filters_p: _batch_filter_gradient,
    ops.windows: _batch_windows,
    ops.correlate_p: _batch_correlation,
}
