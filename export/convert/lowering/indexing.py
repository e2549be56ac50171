"""Operations that gather, sort or scatter elements."""

import numpy as np

from export.convert.lowering.builder import Builder, register_lowering, to_int64


@register_lowering("TopKV2")
def lower_top_k(op: Builder, values: str, k: str) -> list[str]:
    """tf2onnx sorts every type as float32, which merges close doubles and large integers."""
    if op.get_dtype(values) not in ("float32", "float64", "int32", "int64"):
        values = op.cast(values, "float32" if op.get_dtype(values).kind == "f" else "int64")
    return op.TopK(values, op.Unsqueeze(op.cast(k, "int64"), to_int64(0)), outputs=2)


@register_lowering("StridedSlice")
def lower_strided_slice(op: Builder, x: str, begin: str, end: str, strides: str) -> str | None:
    """Two common cases in one or two nodes: `x[i]`, and `x[..., :n]` with `n` computed in the graph."""
    rank = op.graph.get_rank(x)
    steps = op.get_constant(strides)
    starts = op.get_constant(begin)
    if rank is None or steps is None or starts is None or (steps != 1).any() or op.get_attribute("new_axis_mask"):
        return None
    ellipsis = op.get_attribute("ellipsis_mask", 0)
    shrink = op.get_attribute("shrink_axis_mask", 0)
    if len(starts) == 1 and shrink:
        return op.Gather(x, starts[0].astype("int64"))
    stops = op.get_producer(end)
    if shrink or starts.any() or stops.type != "Concat" or len(stops.input) != len(starts):
        return None
    sliced = [index for index in range(len(starts)) if not (ellipsis | op.get_attribute("end_mask", 0)) >> index & 1]
    if not sliced or any(op.graph.get_shape(stop) != [1] for stop in stops.input):
        return None
    axes = [index + rank - len(starts) if ellipsis and 1 << index > ellipsis else index for index in sliced]
    ends = stops.input[sliced[0]] if len(sliced) == 1 else op.Concat(*(stops.input[index] for index in sliced), axis=0)
    return op.Slice(x, np.zeros(len(sliced), starts.dtype), ends, np.array(axes, starts.dtype))


@register_lowering("Roll")
def lower_roll(op: Builder, x: str, shifts: str, axes: str) -> str | None:
    if (static_axes := op.get_constant(axes)) is None:
        return None
    for index, axis in enumerate(static_axes.ravel().tolist()):
        shift = op.Gather(op.Reshape(op.cast(shifts, "int64"), to_int64(-1)), np.int64(index))
        length = op.Gather(op.Shape(x), np.int64(axis))
        positions = op.Sub(op.Range(np.int64(0), length, np.int64(1)), shift)
        x = op.Gather(x, op.Mod(positions, op.Max(length, np.int64(1))), axis=axis)
    return x


@register_lowering("BroadcastArgs")
def lower_broadcast_shape(op: Builder, left: str, right: str) -> str:
    return op.Shape(op.Expand(op.Expand(np.False_, op.cast(left, "int64")), op.cast(right, "int64")))


def _count_true(op: Builder, mask: str) -> str:
    return op.sum_last_axis(op.cast(mask, "int32"))


@register_lowering("Bucketize")
def lower_bucketize(op: Builder, x: str) -> str:
    boundaries = np.array(op.get_attribute("boundaries"), "float64")
    # `not x < boundary` assigns NaN to the last bin, as in TensorFlow.
    return _count_true(op, op.Not(op.Less(op.Unsqueeze(op.cast(x, "float64"), to_int64(-1)), boundaries)))


@register_lowering("LowerBound", "UpperBound")
def lower_search_sorted(op: Builder, edges: str, values: str) -> str:
    edges = op.Unsqueeze(edges, to_int64(1))
    values = op.Unsqueeze(values, to_int64(2))
    is_below = op.Less(edges, values) if op.node.type == "LowerBound" else op.Not(op.Less(values, edges))
    return _count_true(op, is_below)


@register_lowering("InTopKV2")
def lower_in_top_k(op: Builder, scores: str, targets: str, k: str) -> str:
    target_scores = op.GatherElements(scores, op.Unsqueeze(targets, to_int64(1)), axis=1)
    return op.Less(_count_true(op, op.Greater(scores, target_scores)), op.cast(k, "int32"))


@register_lowering("XlaDynamicUpdateSlice")
def lower_update_slice(op: Builder, x: str, update: str, start: str) -> str:
    max_start = op.Sub(op.Shape(x), op.Shape(update))
    clamped_start = op.Max(op.Min(op.cast(start, "int64"), max_start), np.int64(0))
    pads = op.Concat(clamped_start, op.Sub(max_start, clamped_start), axis=0)
    is_updated = op.cast(op.Pad(op.Expand(np.float32(1), op.Shape(update)), pads), "bool")
    return op.Where(is_updated, op.Pad(update, pads), x)


@register_lowering("ScatterNd")
def lower_scatter_sum(op: Builder, indices: str, updates: str, shape: str) -> str:
    """TensorFlow adds the updates with equal indices, whereas tf2onnx retains only one of them."""
    zeros = op.Expand(np.zeros((), op.get_dtype(updates)), op.cast(shape, "int64"))
    indices = op.cast(indices, "int64")
    if op.graph.opset >= 16:
        return op.ScatterND(zeros, indices, updates, reduction="add")
    rows = op.Flatten(indices, axis=-1)
    distances = op.sum_last_axis(op.Abs(op.Sub(op.Unsqueeze(rows, to_int64(1)), rows)))
    flat_updates = op.Flatten(updates, axis=op.graph.get_rank(indices) - 1)
    totals = op.MatMul(op.cast(op.Equal(distances, np.int64(0)), op.get_dtype(updates)), flat_updates)
    return op.ScatterND(zeros, indices, op.Reshape(totals, op.Shape(updates)))


@register_lowering("LookupTableFindV2")
def lower_lookup(op: Builder, table: str, keys: str, default: str) -> str | None:
    """Supports an integer vocabulary, such as particle codes."""
    if table not in op.tables or op.get_dtype(keys).kind != "i":
        return None
    vocabulary, values = op.tables[table]
    matches = op.cast(op.Equal(op.Unsqueeze(keys, to_int64(-1)), vocabulary), "int64")
    position = op.sum_last_axis(op.Mul(matches, np.arange(1, len(vocabulary) + 1)))
    return op.Gather(op.Concat(op.Reshape(default, to_int64(1)), values, axis=0), position)
