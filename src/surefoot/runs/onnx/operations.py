"""JAX's primitives as ONNX nodes.

A rule takes the graph, the shape and type of the result, the operands, and whichever of the primitive's parameters
it names.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from surefoot.runs.onnx.graph import Graph, Unsupported, Value, integers, is_fixed

Rule = Callable[..., Value | Sequence[Value]]

_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_LOGIC = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
_ARITHMETIC = {"logistic": "Sigmoid"} | {
    name: name.title()
    for name in (
        *("add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "floor", "ceil"),
        *("sqrt", "pow", "exp", "log", "erf", "tanh", "sin", "cos", "tan", "atan"),
    )
}
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


def _wide(graph: Graph, x: Value) -> Value:
    """`x` in a type that runtimes compute in: most have no kernels for booleans and narrow numbers."""
    if x.dtype.kind == "f":
        return graph.cast(x, np.promote_types(x.dtype, np.float32))
    return graph.cast(x, np.int32 if np.can_cast(x.dtype, np.int32) else np.int64)


def _apply(graph: Graph, out: Any, kind: str, *operands: Any, **attributes: Any) -> Value:
    """An elementwise operator. Python numbers among the operands take the type of the arrays."""
    dtype = next(x.dtype for x in operands if not isinstance(x, int | float))
    wide = [_wide(graph, np.array(x, dtype) if isinstance(x, int | float) else graph.cast(x, dtype)) for x in operands]
    if kind in _COMPARISONS.values():
        return graph.node(kind, wide, out.shape, bool)
    return graph.cast(graph.node(kind, wide, out.shape, **attributes), dtype)


def _elementwise(kind: str) -> Rule:
    return lambda graph, out, *operands: _apply(graph, out, kind, *operands)


def _logic(kind: str) -> Rule:
    def rule(graph: Graph, out: Any, *operands: Value) -> Value:
        return graph.node(kind if out.dtype == bool else f"Bitwise{kind}", operands, out.shape)

    return rule


def _integer_pow(graph: Graph, out: Any, x: Value, *, y: int) -> Value:
    power = functools.reduce(lambda a, b: _apply(graph, out, "Mul", a, b), [x] * abs(y)) if y else None
    if power is None:
        return graph.broadcast(np.ones((), out.dtype), out.shape)
    return power if y > 0 else _apply(graph, out, "Div", 1, power)


def _round(graph: Graph, out: Any, x: Value, *, rounding_method: Any) -> Value:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return _apply(graph, out, "Round", x)
    size = _apply(graph, out, "Floor", _apply(graph, out, "Add", _apply(graph, out, "Abs", x), 0.5))
    return _apply(graph, out, "Mul", _apply(graph, out, "Sign", x), size)


def _select(graph: Graph, out: Any, which: Value, *cases: Value) -> Value:
    result = _wide(graph, cases[0])
    for number, case in enumerate(cases[1:], 1):
        chosen = which if which.dtype == bool else _apply(graph, which, "Equal", which, number)
        result = graph.node("Where", [chosen, _wide(graph, case), result], out.shape, result.dtype)
    return graph.cast(result, out.dtype)


def _reduction(kind: str) -> Rule:
    def rule(graph: Graph, out: Any, x: Value, *, axes: Sequence[int]) -> Value:
        inputs = [_wide(graph, x), integers(axes)]
        return graph.cast(graph.node(f"Reduce{kind}", inputs, out.shape, keepdims=0), out.dtype) if len(axes) else x

    return rule


def _position(kind: str) -> Rule:
    def rule(graph: Graph, out: Any, x: Value, *, axes: Sequence[int]) -> Value:
        return graph.cast(graph.node(kind, [_wide(graph, x)], out.shape, np.int64, axis=axes[0], keepdims=0), out.dtype)

    return rule


def _cumsum(graph: Graph, out: Any, x: Value, *, axis: int, reverse: bool) -> Value:
    sums = graph.node("CumSum", [_wide(graph, x), integers(axis)], out.shape, reverse=int(reverse))
    return graph.cast(sums, out.dtype)


def _reshape(graph: Graph, out: Any, x: Value, *, dimensions: Sequence[int] | None) -> Value:
    return graph.reshape(x if dimensions is None else graph.transpose(x, dimensions), out.shape)


def _broadcast(graph: Graph, out: Any, x: Value, *, broadcast_dimensions: Sequence[int]) -> Value:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return graph.broadcast(graph.reshape(x, tuple(sizes.get(axis, 1) for axis in range(out.ndim))), out.shape)


def _tile(graph: Graph, out: Any, x: Value, *, reps: Sequence[int]) -> Value:
    return graph.cast(graph.node("Tile", [_wide(graph, x), integers(reps)], out.shape), out.dtype)


def _iota(graph: Graph, out: Any, *, dimension: int) -> Value:
    end = graph.reshape(graph.sizes((size := out.shape[dimension],)), ())
    counting = graph.cast(graph.node("Range", [integers(0), end, integers(1)], (size,)), out.dtype)
    return _broadcast(graph, out, counting, broadcast_dimensions=[dimension])


def _slice(graph: Graph, out: Any, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any) -> Value:
    for axis, bounds in enumerate(zip(start_indices, limit_indices, strides or [1] * out.ndim, strict=True)):
        x = graph.slice(x, axis, *bounds)
    return x


def _split(graph: Graph, out: Any, x: Value, *, sizes: Sequence[int], axis: int) -> list[Value]:
    return [graph.slice(x, axis, sum(sizes[:part]), sum(sizes[: part + 1])) for part in range(len(sizes))]


def stack(graph: Graph, parts: Sequence[Value], axis: int) -> Value:
    return graph.concatenate([graph.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def unstack(graph: Graph, x: Value, axis: int) -> list[Value]:
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    return [graph.reshape(graph.slice(x, axis, row, row + 1), shape) for row in range(x.shape[axis])]


def _reverse(graph: Graph, out: Any, x: Value, *, dimensions: Sequence[int]) -> Value:
    count = len(dimensions)
    bounds = ([-1] * count, [np.iinfo(np.int64).min] * count, dimensions, [-1] * count)
    return graph.node("Slice", [x, *map(integers, bounds)], out.shape) if count else x


def _clamped(graph: Graph, index: Value, highest: Any) -> Value:
    """JAX moves an index that is out of bounds to the nearest that is not, where ONNX would fail."""
    index = graph.cast(index, np.int64)
    return graph.node("Min", [graph.node("Max", [index, integers(0)], index.shape), graph.sizes(highest)], index.shape)


def _dynamic_slice(graph: Graph, out: Any, x: Value, *starts: Value) -> Value:
    for axis, (start, size) in enumerate(zip(starts, out.shape, strict=True)):
        if size != x.shape[axis]:
            first = _clamped(graph, graph.reshape(start, (1,)), (x.shape[axis] - size,))
            rows = graph.node("Add", [first, integers(range(size))], (size,))
            x = graph.node("Gather", [x, rows], (*x.shape[:axis], size, *x.shape[axis + 1 :]), axis=axis)
    return x


def _gather(graph: Graph, out: Any, x: Value, indices: Value, *, dimension_numbers: Any, slice_sizes: Any) -> Value:
    """GatherND, with the axes of `x` ordered as: paired with an axis of the indices, indexed, taken whole."""
    numbers, rank = dimension_numbers, len(x.shape)
    paired, indexed = list(numbers.operand_batching_dims), list(numbers.start_index_map)
    whole = [axis for axis in range(rank) if axis not in paired + indexed]
    for axis in whole:
        x = graph.slice(x, axis, 0, slice_sizes[axis])
    index_axes = [*numbers.start_indices_batching_dims]
    index_axes += [axis for axis in range(len(indices.shape) - 1) if axis not in index_axes]
    starts = graph.transpose(indices, [*index_axes, len(index_axes)])
    starts = _clamped(graph, starts, tuple(x.shape[axis] - slice_sizes[axis] for axis in indexed))

    window, leading = tuple(slice_sizes[axis] for axis in indexed), starts.shape[:-1]
    if not (indexed and all(map(is_fixed, window))):
        raise Unsupported("this kind of indexing")
    offsets = integers(list(np.ndindex(window))).reshape(*window, -1)
    starts = graph.reshape(starts, (*leading, *[1] * len(window), len(window)))
    positions = graph.node("Add", [starts, offsets], (*leading, *offsets.shape))
    shape = (*leading, *window, *(x.shape[axis] for axis in whole))
    ordered = graph.transpose(x, paired + indexed + whole)
    taken = graph.node("GatherND", [ordered, positions], shape, batch_dims=len(paired))

    kept = [axis for axis in range(rank) if axis not in (*paired, *numbers.collapsed_slice_dims)]
    place = dict(zip(kept, numbers.offset_dims, strict=True))  # in the result; the other axes have size 1
    free = [axis for axis in range(out.ndim) if axis not in numbers.offset_dims]
    places = [free[axis] for axis in index_axes] + [place.get(axis, -1) for axis in indexed + whole]
    return graph.reshape(graph.transpose(taken, np.argsort(places).tolist()), out.shape)


def _grouped(graph: Graph, x: Value, *groups: Sequence[int]) -> Value:
    """`x` with one axis for each group of its axes."""
    shape = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
    return graph.reshape(graph.transpose(x, [axis for group in groups for axis in group]), shape)


def _dot(graph: Graph, out: Any, a: Value, b: Value, *, dimension_numbers: Any) -> Value:
    (summed_a, summed_b), (paired_a, paired_b) = dimension_numbers
    free_a = [axis for axis in range(len(a.shape)) if axis not in (*summed_a, *paired_a)]
    free_b = [axis for axis in range(len(b.shape)) if axis not in (*summed_b, *paired_b)]
    a = _grouped(graph, _wide(graph, graph.cast(a, out.dtype)), *[paired_a] * bool(paired_a), free_a, summed_a)
    b = _grouped(graph, _wide(graph, graph.cast(b, out.dtype)), *[paired_b] * bool(paired_b), summed_b, free_b)
    product = graph.node("MatMul", [a, b], (*a.shape[:-1], b.shape[-1]))
    return graph.reshape(graph.cast(product, out.dtype), out.shape)


def _convolution(graph: Graph, out: Any, x: Value, kernel: Value, **parameters: Any) -> Value:
    if parameters["batch_group_count"] != 1:
        raise Unsupported("a convolution with groups of its batch")
    input_order, kernel_order, output_order = parameters["dimension_numbers"]
    x, kernel = (graph.cast(array, np.float32) for array in (x, kernel))
    x, padding = graph.transpose(x, input_order), np.array(parameters["padding"], np.int64)
    rest = zip(np.minimum(padding, 0).tolist(), parameters["lhs_dilation"], strict=True)  # what Conv cannot do itself
    x = graph.pad(x, np.zeros((), np.float32), [(0, 0, 0)] * 2 + [(low, high, gap - 1) for (low, high), gap in rest])
    result = graph.node(
        "Conv",
        [x, graph.transpose(kernel, kernel_order)],
        tuple(out.shape[axis] for axis in output_order),
        strides=list(parameters["window_strides"]),
        dilations=list(parameters["rhs_dilation"]),
        pads=np.maximum(padding, 0).T.ravel().tolist(),
        group=parameters["feature_group_count"],
    )
    return graph.cast(graph.transpose(result, np.argsort(output_order).tolist()), out.dtype)


def _pool(kind: str, fill: float) -> Rule:
    def rule(graph: Graph, out: Any, x: Value, **parameters: Any) -> Value:
        window, strides = parameters["window_dimensions"], parameters["window_strides"]
        pooled = [axis for axis in range(out.ndim) if window[axis] > 1 or strides[axis] > 1]
        if not 1 <= len(pooled) <= 3 or max(*parameters["window_dilation"], *parameters["base_dilation"]) > 1:
            raise Unsupported("pooling that is dilated, or not over one to three axes")
        others = [axis for axis in range(out.ndim) if axis not in pooled]
        padding = [(low, high, 0) for low, high in parameters["padding"]]
        x = graph.pad(graph.cast(x, np.float32), np.array(fill, np.float32), padding)
        x = _grouped(graph, x, others, [], *([axis] for axis in pooled))
        sizes, steps, shape = ([each[axis] for axis in pooled] for each in (window, strides, out.shape))
        x = graph.node(kind, [x], (*x.shape[:2], *shape), kernel_shape=sizes, strides=steps)
        if kind == "AveragePool":
            x = _apply(graph, x, "Mul", x, math.prod(sizes))
        x = graph.reshape(x, tuple(out.shape[axis] for axis in others + pooled))
        return graph.cast(graph.transpose(x, np.argsort(others + pooled).tolist()), out.dtype)

    return rule


RULES: dict[str, Rule] = {
    **{name: _elementwise(kind) for name, kind in (_ARITHMETIC | _COMPARISONS).items()},
    **{name: _logic(kind) for name, kind in _LOGIC.items()},
    **{f"reduce_{name}": _reduction(kind) for name, kind in _REDUCTIONS.items()},
    **dict.fromkeys(("copy", "device_put", "name", "optimization_barrier", "stop_gradient"), lambda graph, out, *x: x),
    "ne": lambda graph, out, a, b: graph.node("Not", [_apply(graph, out, "Equal", a, b)], out.shape),
    "is_finite": lambda graph, out, x: _apply(graph, out, "Less", _apply(graph, out, "Abs", x), math.inf),
    "rem": lambda graph, out, a, b: _apply(graph, out, "Mod", a, b, fmod=1),
    "square": lambda graph, out, x: _apply(graph, out, "Mul", x, x),
    "rsqrt": lambda graph, out, x: _apply(graph, out, "Reciprocal", _apply(graph, out, "Sqrt", x)),
    "expm1": lambda graph, out, x: _apply(graph, out, "Sub", _apply(graph, out, "Exp", x), 1),
    "log1p": lambda graph, out, x: _apply(graph, out, "Log", _apply(graph, out, "Add", x, 1)),
    "erfc": lambda graph, out, x: _apply(graph, out, "Sub", 1, _apply(graph, out, "Erf", x)),
    "clamp": lambda graph, out, low, x, high: _apply(graph, out, "Min", _apply(graph, out, "Max", x, low), high),
    "integer_pow": _integer_pow,
    "round": _round,
    "select_n": _select,
    "convert_element_type": lambda graph, out, x: graph.cast(x, out.dtype),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "cumsum": _cumsum,
    "reshape": _reshape,
    "squeeze": lambda graph, out, x: graph.reshape(x, out.shape),
    "transpose": lambda graph, out, x, *, permutation: graph.transpose(x, permutation),
    "broadcast_in_dim": _broadcast,
    "tile": _tile,
    "iota": _iota,
    "concatenate": lambda graph, out, *parts, dimension: graph.concatenate(parts, dimension),
    "stack": lambda graph, out, *parts, axis: stack(graph, parts, axis),
    "unstack": lambda graph, out, x, *, axis: unstack(graph, x, axis),
    "split": _split,
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "rev": _reverse,
    "pad": lambda graph, out, x, fill, *, padding_config: graph.pad(x, fill, padding_config),
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "reduce_window_max": _pool("MaxPool", -math.inf),
    "reduce_window_sum": _pool("AveragePool", 0),
}
