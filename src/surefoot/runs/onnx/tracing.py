"""From a function of arrays to nodes of a graph, by way of JAX's trace of it.

jax2onnx does this for far more of JAX, but installing it brings in some 35 packages, Flax, Orbax and TensorStore
among them. A policy needs few operations, and this needs only `onnx`.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from surefoot.numpy_tracing import traced
from surefoot.runs.onnx.graph import Graph, Tensor, Unsupported, Value
from surefoot.runs.onnx.operations import RULES, stack, unstack

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
_LONGEST_SCAN = 1000  # its steps are written out one by one


def trace(graph: Graph, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` as nodes. The arguments and the result are trees of tensors with a batch axis.

    The function sees a batch of one, and `vmap` adds the free size, so that no code has to cope with a symbolic shape.
    """

    def one(*rows: Any) -> Any:
        return jax.tree.map(lambda x: x[0], function(*jax.tree.map(lambda x: x[None], rows)))

    examples = jax.tree.map(lambda tensor: jax.ShapeDtypeStruct(tensor.shape, tensor.dtype), arguments)
    program, results = jax.make_jaxpr(jax.vmap(one), return_shape=True)(*examples)
    return jax.tree.unflatten(jax.tree.structure(results), _translate(graph, program, jax.tree.leaves(arguments)))


def _translate(graph: Graph, program: Any, operands: Sequence[Value]) -> list[Value]:
    jaxpr = getattr(program, "jaxpr", program)
    values: dict[Any, Any] = dict(zip(jaxpr.invars, operands, strict=True))
    values |= zip(jaxpr.constvars, map(_constant, getattr(program, "consts", ())), strict=True)

    def read(variable: Any) -> Value:
        dtype = variable.aval.dtype
        return np.asarray(variable.val, dtype) if isinstance(variable, Literal) else values[variable]

    for equation in _needed(jaxpr):
        results = _results(graph, equation, list(map(read, equation.invars)))
        values |= zip(equation.outvars, results, strict=True)
    return list(map(read, jaxpr.outvars))


def _constant(array: Any) -> np.ndarray:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        raise Unsupported("random numbers")
    return np.asarray(array)


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the results depend on."""
    wanted, equations = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            equations.append(equation)
    return equations[::-1]


def _results(graph: Graph, equation: Any, operands: list[Value]) -> Sequence[Value]:
    name, parameters = equation.primitive.name, equation.params
    outs = [variable.aval for variable in equation.outvars]
    if all(0 in out.shape for out in outs):
        return [graph.broadcast(np.zeros((), out.dtype), out.shape) for out in outs]
    if name in _CALLS:
        return _translate(graph, parameters.get("jaxpr") or parameters["call_jaxpr"], operands)
    if name == "scan":
        return _scan(graph, equation, operands)
    if (rule := RULES.get(name)) is None:
        raise Unsupported(f"the operation `{name}`")
    accepted = inspect.signature(rule).parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted):
        parameters = {each.name: parameters[each.name] for each in accepted if each.kind is each.KEYWORD_ONLY}
    results = rule(graph, outs[0], *operands, **parameters)
    return [results] if isinstance(results, Tensor | np.ndarray) else results


def _scan(graph: Graph, equation: Any, operands: list[Value]) -> list[Value]:
    """A loop, written out. Sequences, in and out, are the last arrays, and have one more axis than the body sees."""
    body, length = equation.params["jaxpr"], equation.params["length"]
    if length > _LONGEST_SCAN:
        raise Unsupported(f"a loop of more than {_LONGEST_SCAN} steps")
    unsliced = sum(len(x.shape) == inner.ndim for x, inner in zip(operands, body.in_avals, strict=True))
    carried = sum(x.aval.ndim == inner.ndim for x, inner in zip(equation.outvars, body.out_avals, strict=True))
    constants, carry = operands[: unsliced - carried], operands[unsliced - carried : unsliced]
    sequences, rows = [unstack(graph, x, 0) for x in operands[unsliced:]], {}
    for step in range(length)[:: -1 if equation.params["reverse"] else 1]:
        results = _translate(graph, body, [*constants, *carry, *(sequence[step] for sequence in sequences)])
        carry, rows[step] = results[:carried], results[carried:]
    return [*carry, *(stack(graph, column, 0) for column in zip(*map(rows.__getitem__, range(length)), strict=True))]


def trace_numpy(graph: Graph, function: Callable[..., Any], *arguments: Any) -> Any:
    """As `trace`, for a function that calls NumPy. Numbers keep their 64 bits."""
    with jax.enable_x64(True):
        return trace(graph, lambda *arrays: traced(function, *arrays), *arguments)
