"""Builds an ONNX graph. Constants stay NumPy arrays until a node reads them."""

import ast
import contextlib
import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Size = Any
"""A number, or one of JAX's symbolic dimensions."""

_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}
_FUNCTIONS = {"max": "Max", "min": "Min", "mod": "Mod", "floordiv": "Div"}
# Products with fewer columns are heads. They cost nothing, and their rounding would show.
_NARROWEST_INT8 = 64
# Without VNNI, x86 adds two products in 16 bits, which larger weights would overflow.
_LARGEST_INT8 = 64


@dataclasses.dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[Size, ...]
    base: "Tensor | None" = None
    """The tensor that this one is a reshaping of, if any."""

    @property
    def ndim(self) -> int:
        return len(self.shape)


Array = Tensor | np.ndarray


def is_fixed(sizes: Iterable[Size]) -> bool:
    """Returns whether none of the sizes is symbolic."""
    return all(isinstance(size, int | np.integer) for size in sizes)


def type_code(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declared(name: str, dtype: Any, shape: Sequence[Size]) -> onnx.ValueInfoProto:
    sizes = [int(size) if is_fixed([size]) else str(size) for size in shape]
    return helper.make_tensor_value_info(name, type_code(dtype), sizes)


def read_by(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """Returns the names that the nodes read, also within their subgraphs."""
    return {
        name
        for node in nodes
        for name in (
            *node.input,
            *read_by(x for attribute in node.attribute for x in attribute.g.node),
        )
    }


def needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """Returns the nodes that `outputs` depend on, in their order."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted |= read_by([node])
            kept.append(node)
    return kept[::-1]


class Graph:
    """Collects nodes and constants. One that is asked for twice is made once."""

    def __init__(self, int8: bool = False) -> None:
        self.int8 = int8
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self.types: dict[str, onnx.ValueInfoProto] = {}
        self.dimensions: dict[str, str] = {}
        """For each symbolic dimension, the node that holds its size."""
        self._made: dict[tuple[str, ...], Any] = {}
        self._numbers = itertools.count()

    def unique_name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def name(self, x: Any) -> str:
        """Returns a value's name in the graph, and registers an array as a constant."""
        if isinstance(x, str | Tensor):
            return x if isinstance(x, str) else x.name
        x = np.asarray(x, np.int64 if isinstance(x, list) else None, order="C")
        digest = hashlib.sha256(f"{x.dtype}{x.shape}".encode())
        digest.update(x.data)
        self.constants[name := f"constant_{digest.hexdigest()[:16]}"] = x
        return name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node with one output, and returns that output's name.

        An input is a name, an `Array` or a list of integers.
        """
        names = list(map(self.name, inputs))
        if (key := (kind, repr(attributes), *names)) not in self._made:
            self._made[key] = self.multi_op(1, kind, *names, **attributes)[0]
        return self._made[key]

    def multi_op(self, count: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs, and returns their names."""
        outputs = [self.unique_name(kind) for _ in range(count)]
        names = list(map(self.name, inputs))
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        """Collects the nodes of a loop's body, which nothing outside it may read."""
        outer = self.nodes, self._made, self.types
        self.nodes, self._made, self.types = [], dict(self._made), {}
        yield self.nodes
        self.nodes, self._made, self.types = outer

    def sizes(self, sizes: Sequence[Size]) -> str:
        """Returns the name of an int64 vector that holds these fixed or symbolic sizes."""

        def value(term: Any) -> str:
            if isinstance(term, ast.Name):
                return self.dimensions[term.id]
            if isinstance(term, ast.Call):
                return self.op(_FUNCTIONS[ast.unparse(term.func)], *map(value, term.args))
            if isinstance(term, ast.BinOp):
                return self.op(_ARITHMETIC[type(term.op)], value(term.left), value(term.right))
            if isinstance(term, ast.UnaryOp):
                return self.op("Neg", value(term.operand))
            return self.name([term.value])

        if is_fixed(sizes):
            return self.name(list(sizes))
        # A symbolic dimension prints as the expression that `symbolic_shape` would read.
        terms = (ast.parse(str(size).replace("^", "**"), mode="eval").body for size in sizes)
        return self.op("Concat", *map(value, terms), axis=0)

    def cast(self, x: Any, dtype: Any) -> Any:
        if isinstance(x, np.ndarray):
            return x.astype(dtype, copy=False)
        return self.op("Cast", x, to=type_code(dtype))

    def reshape(self, x: Array, shape: Sequence[Size]) -> Array:
        if isinstance(x, np.ndarray):
            if is_fixed(shape):
                return x.reshape(shape)
            x = Tensor(self.name(x), x.shape)
        x, shape = x.base or x, tuple(shape)
        if x.shape == shape:
            return x
        # 0 copies the input's size, which often leaves a constant.
        sizes = [
            0 if x.shape[axis : axis + 1] == (size,) else size for axis, size in enumerate(shape)
        ]
        return Tensor(self.op("Reshape", x, self.sizes(sizes)), shape, x)

    def transpose(self, x: Array, order: Sequence[int]) -> Array:
        shape = tuple(x.shape[axis] for axis in order)
        if isinstance(x, np.ndarray):
            return x.transpose(order)
        if (moved := [axis for axis in order if x.shape[axis] != 1]) == sorted(moved):
            return self.reshape(x, shape)
        return Tensor(self.op("Transpose", x, perm=list(map(int, order))), shape)

    def slice(self, x: Array, starts: Sequence[Size], ends: Sequence[Size]) -> Array:
        shape = tuple(end - start for start, end in zip(starts, ends, strict=True))
        if shape == x.shape:
            return x
        if isinstance(x, np.ndarray) and is_fixed([*starts, *ends]):
            return x[tuple(map(slice, starts, ends))]
        return Tensor(self.op("Slice", x, self.sizes(starts), self.sizes(ends)), shape)

    def matmul(self, a: Array, b: Array) -> str:
        """Adds a matrix product.

        In int8, each column of weights has a scale, and `a` gets one as the graph runs.
        """
        if not (
            self.int8
            and isinstance(b, np.ndarray)
            and b.ndim == 2
            and b.shape[1] >= _NARROWEST_INT8
        ):
            return self.op("MatMul", a, b)
        scales = np.maximum(np.abs(b).max(0), np.float32(1e-20)) / _LARGEST_INT8
        if (key := ("quantised", self.name(a))) not in self._made:
            self._made[key] = self.multi_op(3, "DynamicQuantizeLinear", a)
        quantised, scale, zero = self._made[key]
        rounded, zeros = np.rint(b / scales).astype(np.int8), np.zeros(len(scales), np.int8)
        product = self.op("MatMulInteger", quantised, rounded, zero, zeros)
        return self.op("Mul", self.cast(product, np.float32), self.op("Mul", scale, scales))

    def fill(self, graph: onnx.GraphProto) -> None:
        """Copies into `graph` the nodes and the constants that its outputs need."""
        nodes = needed(self.nodes, (output.name for output in graph.output))
        graph.node.extend(nodes)
        names = (name for node in nodes for name in node.output)
        graph.value_info.extend(self.types[name] for name in names if name in self.types)
        for name in sorted(read_by(nodes) & self.constants.keys()):
            graph.initializer.append(numpy_helper.from_array(self.constants[name], name))
