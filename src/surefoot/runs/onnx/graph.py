"""An ONNX graph under construction, whose tensors may have the size of the batch in their shapes."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

import surefoot

OPSET = 18
(BATCH,) = jax.export.symbolic_shape("batch")

Shape = tuple[Any, ...]  # of whole numbers, and multiples of BATCH


class Unsupported(Exception):
    """An operation that has no translation. Its message names it."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """An input of the graph, or the result of a node."""

    name: str
    shape: Shape
    dtype: np.dtype
    reshaped_from: "Tensor | None" = None


Value = Tensor | np.ndarray


def is_fixed(size: Any) -> bool:
    return not jax.export.is_symbolic_dim(size)


def integers(values: Any) -> np.ndarray:
    """Sizes, axes or positions, as ONNX takes them."""
    return np.array(values, np.int64)


def _element_type(dtype: np.dtype) -> int:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise Unsupported(f"numbers of type {dtype}")
    return helper.np_dtype_to_tensor_dtype(dtype)


def _declaration(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = [int(size) if is_fixed(size) else str(size) for size in value.shape]
    return helper.make_tensor_value_info(name, _element_type(value.dtype), shape)


class Graph:
    """Collects nodes. The methods that only move numbers add no node where they would change nothing."""

    def __init__(self) -> None:
        self._inputs: list[Tensor] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[int, tuple[str, np.ndarray]] = {}
        self._numbers = itertools.count()

    def input(self, name: str, shape: Shape, dtype: Any) -> Tensor:
        """A new input, with a batch axis before `shape`."""
        self._inputs.append(Tensor(name, (BATCH, *shape), np.dtype(dtype)))
        return self._inputs[-1]

    def node(self, kind: str, inputs: Sequence[Value], shape: Shape, dtype: Any = None, **attributes: Any) -> Tensor:
        """The result of an ONNX operator. Its type is that of the first input, unless given."""
        result = Tensor(f"{kind}_{next(self._numbers)}", shape, np.dtype(inputs[0].dtype if dtype is None else dtype))
        self._nodes.append(helper.make_node(kind, list(map(self._name, inputs)), [result.name], **attributes))
        return result

    def cast(self, x: Value, dtype: Any) -> Value:
        if x.dtype == dtype:
            return x
        to = _element_type(np.dtype(dtype))
        return x.astype(dtype) if isinstance(x, np.ndarray) else self.node("Cast", [x], x.shape, dtype, to=to)

    def reshape(self, x: Value, shape: Shape) -> Value:
        if isinstance(x, np.ndarray):
            return x.reshape(shape)
        source = x.reshaped_from or x
        if shape in (x.shape, source.shape):
            return x if shape == x.shape else source
        if sum(not is_fixed(size) for size in shape) <= 1:
            sizes: Value = integers([size if is_fixed(size) else -1 for size in shape])
        else:
            sizes = self.sizes(shape)
        return Tensor(self.node("Reshape", [source, sizes], shape).name, shape, x.dtype, source)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if isinstance(x, np.ndarray):
            return x.transpose(order)
        shape = tuple(x.shape[axis] for axis in order)
        if (moved := [axis for axis in order if x.shape[axis] != 1]) == sorted(moved):
            return self.reshape(x, shape)
        return self.node("Transpose", [x], shape, perm=list(map(int, order)))

    def broadcast(self, x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        had = (1,) * (len(shape) - len(x.shape)) + x.shape
        growth = tuple(1 if old == new else new for old, new in zip(had, shape, strict=True))
        return self.node("Expand", [x, self.sizes(growth)], shape)

    def slice(self, x: Value, axis: int, start: int, end: int, step: int = 1) -> Value:
        if start == 0 and end == x.shape[axis] and step == 1:
            return x
        if not is_fixed(x.shape[axis]):
            raise Unsupported("a slice across the batch")
        shape = (*x.shape[:axis], len(range(start, end, step)), *x.shape[axis + 1 :])
        return self.node("Slice", [x, *(integers([number]) for number in (start, end, axis, step))], shape)

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        first, *rest = parts = [part for part in parts if part.shape[axis] != 0]
        shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
        return self.node("Concat", parts, shape, axis=axis) if rest else first

    def pad(self, x: Value, fill: Value, padding: Sequence[tuple[int, int, int]]) -> Value:
        """For each axis, `padding` says how many entries go before, after and between the existing ones."""
        for axis, (_, _, between) in enumerate(padding):
            if between:
                before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
                columns = self.reshape(x, (math.prod(before), size, 1, math.prod(after)))
                spread = self.pad(columns, fill, [(0, 0, 0), (0, 0, 0), (0, between, 0), (0, 0, 0)])
                length = size * (1 + between)
                x = self.slice(self.reshape(spread, (*before, length, *after)), axis, 0, length - between)
        if not any(low or high for low, high, _ in padding):
            return x
        shape = tuple(size + low + high for size, (low, high, _) in zip(x.shape, padding, strict=True))
        return self.node("Pad", [x, integers(padding)[:, :2].T.ravel(), fill], shape)

    def sizes(self, shape: Shape) -> Value:
        """`shape` as a tensor, which is computed when the graph runs if it depends on the batch."""
        if all(map(is_fixed, shape)):
            return integers(shape)
        factors = [size if is_fixed(size) else size // BATCH for size in shape]
        if not all(map(is_fixed, factors)):
            raise Unsupported(f"an array of shape {shape}")
        scales = [integers([1]) if is_fixed(size) else self._batch_size for size in shape]
        return self.node("Mul", [self.concatenate(scales, 0), integers(factors)], (len(shape),))

    def model(self, outputs: Mapping[str, Value], metadata: Mapping[str, str], description: str) -> bytes:
        """The file's content, with only the nodes and constants that `outputs` need."""
        ends = [helper.make_node("Identity", [self._name(value)], [name]) for name, value in outputs.items()]
        needed, nodes = set(outputs), []
        for node in reversed([*self._nodes, *ends]):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            "policy",
            [_declaration(tensor.name, tensor) for tensor in self._inputs],
            [_declaration(name, value) for name, value in outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in self._constants.values() if name in needed],
        )
        model = helper.make_model_gen_version(  # the oldest version of the format that has this opset
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="surefoot",
            producer_version=surefoot.__version__,
            doc_string=description,
        )
        helper.set_model_props(model, dict(metadata))
        onnx.checker.check_model(content := model.SerializeToString(), full_check=True)
        return content

    @functools.cached_property
    def _batch_size(self) -> Tensor:
        return self.node("Shape", self._inputs[:1], (1,), np.int64, start=0, end=1)

    def _name(self, value: Value) -> str:
        if isinstance(value, Tensor):
            return value.name
        # By identity, so that a weight that is used twice is stored once.
        return self._constants.setdefault(id(value), (f"constant_{len(self._constants)}", value))[0]
