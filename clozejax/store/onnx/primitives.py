"""Translates a traced JAX function to ONNX, with a rule for each primitive that models use.

Scans of a fixed length are unrolled and weights are folded, so that each reaches a plain `MatMul`,
which is what runtimes fuse and quantise. A jitted function with a rule of its name becomes ONNX's
own operator.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal
from jax.lax import GatherScatterMode
from onnx import helper

from clozejax.errors import RunError
from clozejax.store.onnx.graph import Array, Graph, Size, Tensor, declared, is_fixed, needed

OPSET = 20
_HIDDEN = np.float32(-1e30)
_OPERATORS = ("gelu", "gelu_tanh", "layer_norm", "masked_softmax")
_RULES: dict[str, Callable[..., Any]] = {}
"""Each takes the graph, the equation, its operands and its parameters."""
_ELEMENTWISE = {
    **{name: name.title() for name in ("abs", "add", "cos", "div", "erf", "exp", "log", "max")},
    **{name: name.title() for name in ("min", "mul", "neg", "sign", "sin", "sqrt", "sub", "tanh")},
    **{name: name.title() for name in ("and", "ceil", "floor", "not", "or", "pow")},
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
    "add_any": "Add",
    "logistic": "Sigmoid",
    "gelu": "Gelu",
}
_REDUCTIONS = {"sum": "Sum", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


def _used(jaxpr: Any) -> list[Any]:
    """Returns the equations that a jaxpr's results depend on."""
    wanted, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if wanted.intersection(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]


def translate(graph: Graph, closed: Any, operands: Sequence[Array]) -> list[Array]:
    """Adds the nodes of a closed jaxpr, and returns its results."""
    jaxpr = closed.jaxpr
    known = dict(zip(jaxpr.constvars, map(np.asarray, closed.consts), strict=True))
    known |= zip(jaxpr.invars, operands, strict=True)

    def read(var: Any) -> Any:
        aval = var.aval
        return np.asarray(var.val, aval.dtype) if isinstance(var, Literal) else known[var]

    for equation in _used(jaxpr):
        name, params = equation.primitive.name, equation.params
        if name == "jit" and params["name"] in _OPERATORS:
            name = params["name"]
        if name not in _RULES:
            raise RunError(f"This model computes JAX's `{name}`, which the ONNX export lacks.")
        results = _RULES[name](graph, equation, *map(read, equation.invars), **params)
        for var, x in zip(
            equation.outvars, results if type(results) is list else [results], strict=True
        ):
            known[var] = x = Tensor(x, var.aval.shape) if isinstance(x, str) else x
            if isinstance(x, Tensor):
                graph.types[x.name] = declared(x.name, var.aval.dtype, x.shape)
    return list(map(read, jaxpr.outvars))


def _rule(function: Any) -> Any:
    _RULES[function.__name__.removeprefix("_")] = function
    return function


def _result(equation: Any) -> Any:
    return equation.outvars[0].aval


def _elementwise(kind: str, graph: Graph, equation: Any, *operands: Array, **_: Any) -> str:
    """Adds an elementwise node. A bias loses leading axes of size 1: runtimes fuse only vectors."""

    def short(x: Array) -> Array:
        return x.ravel() if isinstance(x, np.ndarray) and x.shape[-1:] == (x.size,) else x

    has_rank = any(isinstance(x, Tensor) and x.ndim for x in operands)
    return graph.op(kind, *(map(short, operands) if has_rank else operands))


def _reduction(kind: str, graph: Graph, equation: Any, x: Array, axes: Any, **_: Any) -> str:
    reduce = functools.partial(graph.op, f"Reduce{kind}", keepdims=0, noop_with_empty_axes=1)
    if _result(equation).dtype == bool:
        return graph.cast(reduce(graph.cast(x, np.int32), list(axes)), bool)
    return reduce(x, list(axes))


_RULES |= {name: functools.partial(_elementwise, kind) for name, kind in _ELEMENTWISE.items()}
_RULES |= {f"reduce_{name}": functools.partial(_reduction, x) for name, x in _REDUCTIONS.items()}
_RULES |= {
    "jit": lambda g, e, *xs, jaxpr, **_: translate(g, jaxpr, xs),
    "custom_jvp_call": lambda g, e, *xs, call_jaxpr, **_: translate(g, call_jaxpr, xs),
    "custom_vjp_call": lambda g, e, *xs, call_jaxpr, **_: translate(g, call_jaxpr, xs),
    "copy": lambda g, e, x: x,
    "stop_gradient": lambda g, e, x: x,
    "reshape": lambda g, e, x, **_: g.reshape(x, _result(e).shape),
    "squeeze": lambda g, e, x, **_: g.reshape(x, _result(e).shape),
    "transpose": lambda g, e, x, permutation: g.transpose(x, permutation),
    "tile": lambda g, e, x, reps: g.op("Tile", x, g.sizes(reps)),
    "dim_as_value": lambda g, e, dim: g.cast(g.op("Squeeze", g.sizes([dim])), _result(e).dtype),
    "ne": lambda g, e, a, b: g.op("Not", g.op("Equal", a, b)),
    "rem": lambda g, e, a, b: g.op("Mod", a, b, fmod=1),
    "clamp": lambda g, e, low, x, high: g.op("Min", g.op("Max", x, low), high),
    "square": lambda g, e, x: g.op("Mul", x, x),
    "integer_pow": lambda g, e, x, y: g.op("Mul", x, x) if y == 2 else g.op("Pow", x, np.int32(y)),
    "rsqrt": lambda g, e, x, **_: g.op("Reciprocal", g.op("Sqrt", x)),
    "gelu_tanh": lambda g, e, x, **_: g.op("Gelu", x, approximate="tanh"),
    "cumsum": lambda g, e, x, axis, reverse: g.op("CumSum", x, np.int64(axis), reverse=reverse),
}


@_rule
def _layer_norm(
    graph: Graph, equation: Any, x: Array, epsilon: Any, *weights: Any, **_: Any
) -> str:
    return graph.op("LayerNormalization", x, *weights, epsilon=float(epsilon))


@_rule
def _masked_softmax(
    graph: Graph, equation: Any, scores: Array, mask: Array, slot: Any, **_: Any
) -> Any:
    """Adds a masked softmax. Unlike ours, it spreads a fully masked query over all keys.

    Only padding has such queries.
    """
    total = graph.op("Add", scores, graph.op("Where", mask, np.float32(0), _HIDDEN))
    if slot <= _HIDDEN:
        return graph.op("Softmax", total)
    weights = graph.op("Softmax", graph.op("Pad", total, [0, 1], slot, [-1]))
    return graph.op("Slice", weights, [0], [-1], [-1])


@_rule
def _convert_element_type(graph: Graph, equation: Any, x: Array, new_dtype: Any, **_: Any) -> Any:
    return x if equation.invars[0].aval.dtype == new_dtype else graph.cast(x, new_dtype)


@_rule
def _select_n(graph: Graph, equation: Any, which: Array, no: Array, yes: Array) -> str:
    if _result(equation).dtype != bool:
        return graph.op("Where", which, yes, no)
    return graph.op("Or", graph.op("And", which, yes), graph.op("And", graph.op("Not", which), no))


@_rule
def _argmax(graph: Graph, equation: Any, x: Array, axes: Any, index_dtype: Any) -> str:
    indices = graph.op("ArgMax", graph.cast(x, np.float32), axis=axes[0], keepdims=0)
    return graph.cast(indices, index_dtype)


@_rule
def _top_k(graph: Graph, equation: Any, x: Array, k: int, axis: int = -1, **_: Any) -> list[str]:
    values, indices = graph.multi_op(2, "TopK", x, [k], axis=axis)
    return [values, graph.cast(indices, np.int32)]


def _broadcast(graph: Graph, x: Array, axes: Sequence[int], shape: Sequence[Size]) -> Any:
    sizes = dict(zip(axes, x.shape, strict=True))
    x = graph.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))])
    return x if x.shape == tuple(shape) else graph.op("Expand", x, graph.sizes(shape))


@_rule
def _broadcast_in_dim(
    graph: Graph, equation: Any, x: Array, broadcast_dimensions: Any, **_: Any
) -> Any:
    return _broadcast(graph, x, broadcast_dimensions, _result(equation).shape)


@_rule
def _iota(graph: Graph, equation: Any, dtype: Any, shape: Any, dimension: int, **_: Any) -> Any:
    count = graph.op("Squeeze", graph.sizes([shape[dimension]]))
    numbers = graph.cast(graph.op("Range", np.int64(0), count, np.int64(1)), dtype)
    return _broadcast(graph, Tensor(numbers, (shape[dimension],)), [dimension], shape)


@_rule
def _concatenate(graph: Graph, equation: Any, *parts: Any, dimension: int) -> Any:
    filled = [part for part in parts if part.shape[dimension] != 0]
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts, dimension)
    return filled[0] if len(filled) == 1 else graph.op("Concat", *filled, axis=dimension)


@_rule
def _stack(graph: Graph, equation: Any, *parts: Array, axis: int) -> Any:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return _concatenate(graph, equation, *(graph.reshape(x, shape) for x in parts), dimension=axis)


def _slice_axis(graph: Graph, x: Array, axis: int, start: Size, end: Size) -> Array:
    starts, ends = [0] * x.ndim, list(x.shape)
    starts[axis], ends[axis] = start, end
    return graph.slice(x, starts, ends)


@_rule
def _unstack(graph: Graph, equation: Any, x: Array, axis: int) -> list[Array]:
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [
        graph.reshape(_slice_axis(graph, x, axis, index, index + 1), shape)
        for index in range(x.shape[axis])
    ]


@_rule
def _split(graph: Graph, equation: Any, x: Array, sizes: Any, axis: int) -> list[Array]:
    return [
        _slice_axis(graph, x, axis, sum(sizes[:n]), sum(sizes[: n + 1])) for n in range(len(sizes))
    ]


@_rule
def _slice(
    graph: Graph, equation: Any, x: Array, start_indices: Any, limit_indices: Any, strides: Any
) -> Any:
    x = graph.slice(x, start_indices, limit_indices)
    if set(strides or [1]) == {1}:
        return x
    ends = graph.sizes(x.shape)
    return graph.op("Slice", x, [0] * x.ndim, ends, list(range(x.ndim)), list(strides))


@_rule
def _dynamic_slice(graph: Graph, equation: Any, x: Array, *starts: Any, slice_sizes: Any) -> Any:
    begin = graph.op("Concat", *(graph.reshape(start, [1]) for start in starts), axis=0)
    return _window(graph, x, range(x.ndim), graph.cast(begin, np.int64), slice_sizes)


def _window(graph: Graph, x: Array, axes: Any, begin: Any, sizes: Sequence[Size]) -> Tensor:
    end = graph.op("Add", begin, graph.sizes([sizes[axis] for axis in axes]))
    return Tensor(graph.op("Slice", x, begin, end, list(axes)), tuple(sizes))


@_rule
def _rev(graph: Graph, equation: Any, x: Array, dimensions: Any) -> str:
    back = [-1] * len(dimensions)
    return graph.op("Slice", x, back, [-(2**62)] * len(back), list(dimensions), back)


@_rule
def _pad(graph: Graph, equation: Any, x: Array, value: Array, padding_config: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    assert not any(between)
    return graph.op("Pad", x, graph.sizes(before + after), value)


@_rule
def _gather(
    graph: Graph,
    equation: Any,
    x: Array,
    indices: Array,
    dimension_numbers: Any,
    slice_sizes: Any,
    mode: Any,
    **_: Any,
) -> Any:
    """Adds a gather of either one window of `x`, or single entries along the indexed axes."""
    numbers, shape = dimension_numbers, _result(equation).shape
    indexed, shared = numbers.start_index_map, numbers.operand_batching_dims
    rest = [axis for axis in range(x.ndim) if axis not in (*indexed, *shared)]
    ends = [slice_sizes[axis] if axis in rest else size for axis, size in enumerate(x.shape)]
    x, starts = graph.slice(x, [0] * x.ndim, ends), graph.cast(indices, np.int64)
    if mode == GatherScatterMode.CLIP:
        last = graph.sizes([x.shape[axis] - slice_sizes[axis] for axis in indexed])
        starts = graph.op("Min", graph.op("Max", starts, [0]), last)
    if indices.ndim == 1:
        return graph.reshape(_window(graph, x, indexed, starts, slice_sizes), shape)

    # An axis that is taken whole can only start at 0.
    single = [position for position, axis in enumerate(indexed) if slice_sizes[axis] == 1]
    rest = [axis for axis in range(x.ndim) if axis not in (*shared, *(indexed[n] for n in single))]
    if any(slice_sizes[axis] != x.shape[axis] for axis in rest):
        raise RunError("This model gathers windows of an array, which the ONNX export lacks.")
    if len(single) < len(indexed):
        starts, indexed = graph.op("Gather", starts, single, axis=-1), [indexed[n] for n in single]
    paired = numbers.start_indices_batching_dims
    order = [*paired, *(axis for axis in range(indices.ndim - 1) if axis not in paired)]
    starts = Tensor(graph.name(starts), (*indices.shape[:-1], len(indexed)))
    starts = graph.transpose(starts, [*order, len(order)])
    x = graph.transpose(x, [*shared, *indexed, *rest])
    if len(indexed) == 1 and not shared:
        gathered = graph.op("Gather", x, graph.reshape(starts, starts.shape[:-1]))
    elif len(indexed) == 1 and not rest and starts.ndim == x.ndim + 1:
        gathered = graph.op("GatherElements", x, graph.reshape(starts, starts.shape[:-1]), axis=-1)
    else:
        gathered = graph.op("GatherND", x, starts, batch_dims=len(shared))
    # Where each gathered axis goes in the result. Those of size 1 may be missing from either.
    by_index = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    result_axes = [by_index[axis] for axis in order] + [
        a for a in numbers.offset_dims if shape[a] != 1
    ]
    whole = Tensor(gathered, starts.shape[:-1] + x.shape[len(shared) + len(indexed) :])
    picked = graph.reshape(whole, [shape[axis] for axis in result_axes])
    return graph.reshape(graph.transpose(picked, np.argsort(result_axes).tolist()), shape)


@_rule
def _dot_general(
    graph: Graph, equation: Any, a: Array, b: Array, dimension_numbers: Any, **_: Any
) -> Array:
    def matrices(x: Array, batch: Any, summed: Any, is_left: bool) -> Array:
        free = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
        groups = [[axis] for axis in batch] + ([free, summed] if is_left else [summed, free])
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        order = [axis for group in groups for axis in group]
        return graph.reshape(graph.transpose(x, order), sizes)

    summed, batch = dimension_numbers
    a = matrices(a, batch[0], summed[0], is_left=True)
    b = matrices(b, batch[1], summed[1], is_left=False)
    if b.ndim == 2 and isinstance(a, Tensor) and a.base and a.base.shape[-1:] == a.shape[-1:]:
        a = a.base
    product = Tensor(graph.matmul(a, b), a.shape[:-1] + b.shape[-1:])
    return graph.reshape(product, _result(equation).shape)


@_rule
def _scan(
    graph: Graph, equation: Any, *operands: Array, jaxpr: Any, length: Size, reverse: bool, **_: Any
) -> list[Any]:
    # Releases of JAX count these under different names, but the ranks tell them apart.
    inputs, outputs = jaxpr.in_avals, jaxpr.out_avals
    unscanned = sum(x.ndim == inner.ndim for x, inner in zip(operands, inputs, strict=True))
    carried = sum(
        x.aval.ndim == inner.ndim for x, inner in zip(equation.outvars, outputs, strict=True)
    )
    fixed, state = operands[: unscanned - carried], operands[unscanned - carried : unscanned]
    scanned: list[list[Array]] = []
    if is_fixed([length]):
        steps = [_unstack(graph, equation, x, 0) for x in operands[unscanned:]]
        for step in range(length)[:: -1 if reverse else 1]:
            results = translate(graph, jaxpr, [*fixed, *state, *(x[step] for x in steps)])
            state = tuple(results[:carried])
            scanned.insert(0 if reverse else step, results[carried:])
        return [*state, *(_stack(graph, equation, *x, axis=0) for x in zip(*scanned, strict=True))]

    with graph.subgraph() as nodes:
        body_inputs = [
            declared(graph.unique_name("step"), x.dtype, x.shape) for x in inputs[len(fixed) :]
        ]
        tensors = [
            Tensor(x.name, y.shape) for x, y in zip(body_inputs, inputs[len(fixed) :], strict=True)
        ]
        names = [
            graph.multi_op(1, "Identity", x)[0] for x in translate(graph, jaxpr, [*fixed, *tensors])
        ]
    body_outputs = [
        declared(name, x.dtype, x.shape) for name, x in zip(names, outputs, strict=True)
    ]
    return graph.multi_op(
        len(outputs),
        "Scan",
        *operands[len(fixed) :],
        body=helper.make_graph(
            needed(nodes, names), graph.unique_name("body"), body_inputs, body_outputs
        ),
        num_scan_inputs=len(operands) - unscanned,
        scan_input_directions=[int(reverse)] * (len(operands) - unscanned),
        scan_output_directions=[int(reverse)] * (len(outputs) - carried),
    )
