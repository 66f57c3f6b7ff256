"""Traces a JAX function of token arrays into an ONNX model of any batch size and length."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
import onnx
from onnx import helper

from clozejax.layers.architecture import Params
from clozejax.store.onnx.graph import Graph, Tensor, declared
from clozejax.store.onnx.primitives import OPSET, translate
from clozejax.store.onnx.signature import Arrays

_IR_VERSION = 9


def traced(
    function: Callable[[Params, Arrays], Arrays],
    params: Params,
    inputs: Sequence[str],
    shortest: int,
    int8: bool = False,
) -> onnx.ModelProto:
    """Returns the ONNX model of `function`, with its outputs in the order that it gives them.

    The inputs are int64 [batch, length], with a length of at least `shortest`.
    """
    shape = jax.export.symbolic_shape("batch, length", constraints=[f"length >= {shortest}"])
    names: list[str] = []

    def on_lists(params: Params, arrays: list[jax.Array]) -> list[jax.Array]:
        by_name = function(params, dict(zip(inputs, arrays, strict=True)))
        names.extend(by_name)
        return list(by_name.values())

    closed = jax.make_jaxpr(on_lists)(params, [jax.ShapeDtypeStruct(shape, np.int32)] * len(inputs))
    graph = Graph(int8)
    for axis, size in enumerate(shape):
        graph.dimensions[str(size)] = graph.op("Shape", inputs[0], start=axis, end=axis + 1)
    narrowed = [Tensor(graph.cast(name, np.int32), tuple(shape)) for name in inputs]
    results = translate(graph, closed, [*map(np.asarray, jax.tree.leaves(params)), *narrowed])
    outputs = []
    for name, result, aval in zip(names, results, closed.out_avals, strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.name(result)], [name], name))
        outputs.append(declared(name, aval.dtype, aval.shape))
    model = helper.make_model(
        helper.make_graph([], "clozejax", [declared(x, np.int64, shape) for x in inputs], outputs),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="clozejax",
    )
    graph.fill(model.graph)
    return model
