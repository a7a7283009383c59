"""Short convolutions, as an inner product for each entry of the result."""

import math

import numpy as np
from jax import lax

from jaxshim.fusion.frontend.graph import Node, UnsupportedError
from jaxshim.fusion.ir.builder import Builder
from jaxshim.fusion.ir.dtypes import FLOATS
from jaxshim.fusion.ir.values import Values
from jaxshim.fusion.rules.rule import EITHER, Item, Labels, rule

_MAX_TERMS = 48  # of one inner product
_MAX_MULTIPLICATIONS = 4096  # for one group of one input


def _label_convolution(node: Node) -> Labels:
    """`vmap` makes its axis the batch, the output features, or a group for each of those."""
    values, params = node.operands + node.results, node.params
    if values[0].dtype not in FLOATS or len({value.dtype for value in values}) > 1:
        raise UnsupportedError("is not in one real floating-point dtype")
    if isinstance(params["precision"], lax.DotAlgorithm | lax.DotAlgorithmPreset):
        raise UnsupportedError("names an algorithm")
    specs = params["dimension_numbers"]
    source, kernel, result = (
        [value.shape[i] for i in spec] for value, spec in zip(values, specs, strict=True)
    )
    counts = params["batch_group_count"], params["feature_group_count"]
    term_count, group_count = math.prod(kernel[1:]), math.prod(counts)
    work = term_count * math.prod(result[1:]) // group_count
    if term_count > _MAX_TERMS or work > _MAX_MULTIPLICATIONS:
        raise UnsupportedError("is too long to unroll")
    labels: list[list[str | None]] = [[None] * len(source) for _ in values]
    if counts[0] == 1:
        labels[0][specs[0][0]] = labels[2][specs[2][0]] = "batch"
    grouped = int(counts[0] == 1)
    if group_count == 1 or group_count == source[grouped] == result[1]:
        labels[1][specs[1][0]] = labels[2][specs[2][1]] = "feature"
        if group_count > 1:
            labels[0][specs[0][grouped]] = "feature"
    return labels


def _extract_windows(item: Item, x: Values, sizes: list[int], zero: Values) -> Values:
    """Replace each spatial axis of `x` by two: the result's index, and the kernel's."""
    params, (shape,) = item.params, item.shapes
    for i, size in reversed(list(enumerate(sizes))):
        count = shape[params["dimension_numbers"].out_spec[2 + i]]
        starts = np.arange(count) * params["window_strides"][i] - params["padding"][i][0]
        dilated = starts[:, None] + np.arange(size) * params["rhs_dilation"][i]
        indices, remainders = np.divmod(dilated, params["lhs_dilation"][i])
        is_inside = (remainders == 0) & (indices >= 0) & (indices < x.shape[2 + i])
        padded = np.insert(x, x.shape[2 + i], zero, 2 + i)
        x = padded.take(np.where(is_inside, indices, -1), 2 + i)
    return x


@rule("conv_general_dilated", _label_convolution, "map", EITHER)
def _lower_convolution(builder: Builder, item: Item, x: Values, kernel: Values) -> Values:
    source_spec, kernel_spec, result_spec = item.params["dimension_numbers"]
    x, kernel = x.transpose(source_spec), kernel.transpose(kernel_spec)
    shape = [item.shapes[0][i] for i in result_spec]
    batch_groups, feature_groups = len(x) // shape[0], x.shape[1] // kernel.shape[1]
    x = _extract_windows(item, x, list(kernel.shape[2:]), builder.make_constant(0, item.dtype))
    # To the axes: batch, group, position, and the terms in the kernel's order.
    x = x.reshape(batch_groups, shape[0], feature_groups, kernel.shape[1], *x.shape[2:])
    x = x.transpose(1, 0, 2, *range(4, x.ndim, 2), 3, *range(5, x.ndim, 2))
    group_count, term_count = batch_groups * feature_groups, kernel[0].size
    windows = x.reshape(shape[0], group_count, 1, -1, term_count)
    weights = kernel.reshape(group_count, -1, 1, term_count)
    terms = np.stack(np.broadcast_arrays(windows, weights), -1).reshape(-1, 2 * term_count)
    result = builder.apply_to_rows("dot", item.dtype, terms)
    return result.reshape(shape).transpose(np.argsort(result_spec))
