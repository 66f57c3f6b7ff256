"""Reads a program that XLA compiled for a GPU, and estimates its time from the text alone.

This is a roofline estimate. Each kernel takes the longer of its arithmetic and its memory traffic,
kernels run one after another, and communication takes no time.
"""

import collections
import dataclasses
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from clozejax.devices.targets import Gpu

_LAUNCH_SECONDS = 2e-6
# cuDNN's attention takes this much longer than plain products with as many FLOPs.
_ATTENTION_SLOWDOWN = 1.6
_COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-permute")
_KERNELS = ("fusion", "custom-call", "copy", "sort")
_PARTIAL_READS = ("dynamic-slice", "slice", "gather")

_COMPUTATION = re.compile(r"(ENTRY )?%([\w.-]+) \(")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*?)\)(,.*)?$")
_NAME = re.compile(r"%([\w.-]+)")
_ARRAY = re.compile(r"\b(?:pred|(?:b?f|[su])(\d+))\[([\d,]*)\]")


class _Instruction(NamedTuple):
    result: str
    """The type of the result, such as `f32[8,128]{1,0}` or a tuple of those."""
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def shape(self) -> list[int]:
        """The shape of the first result."""
        return _dimensions(_ARRAY.findall(self.result)[0][1])

    @property
    def bytes(self) -> int:
        arrays = _ARRAY.findall(self.result)
        return sum(int(bits or 8) * math.prod(_dimensions(sizes)) for bits, sizes in arrays) // 8

    def attribute(self, pattern: str) -> str:
        match = re.search(pattern, self.attributes)
        return match[1] if match else ""

    def callees(self, key: str) -> list[str]:
        return _NAME.findall(self.attribute(rf"\b{key}=(\{{[^}}]*\}}|[^,]*)"))


_Computation = dict[str, _Instruction]


def _dimensions(text: str) -> list[int]:
    return [int(size) for size in re.findall(r"\d+", text)]


class KernelCost(NamedTuple):
    """What one kernel costs in a step, over all the times that it runs."""

    name: str
    kind: str
    """`attention` for a fused attention kernel, `product`, or `memory` for any other."""
    seconds: float
    bytes: float


@dataclasses.dataclass(frozen=True)
class Profile:
    """What one device does in a step."""

    kernels: list[KernelCost]
    collective_bytes: int
    """Each collective counts as the larger of its input and its output."""

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def memory_traffic(self) -> int:
        """The bytes that the kernels read and write."""
        return round(sum(kernel.bytes for kernel in self.kernels))

    @property
    def seconds_by_kind(self) -> dict[str, float]:
        seconds: dict[str, float] = collections.defaultdict(float)
        for kernel in self.kernels:
            seconds[kernel.kind] += kernel.seconds
        return dict(seconds)


class _Program:
    def __init__(self, text: str) -> None:
        self.computations: dict[str, _Computation] = {}
        current: _Computation = {}
        for line in text.splitlines():
            if header := _COMPUTATION.match(line):
                current = self.computations.setdefault("ENTRY" if header[1] else header[2], {})
            elif parts := _INSTRUCTION.match(line):
                operands = _NAME.findall(parts[4])
                current[parts[1]] = _Instruction(parts[2], parts[3], operands, parts[5] or "")

    def executed(
        self, name: str, times: float, unknown_trips: int
    ) -> Iterator[tuple[_Instruction, _Computation, float]]:
        """Yields each instruction that runs, with its computation and how often it runs."""
        computation = self.computations[name]
        for instruction in computation.values():
            if instruction.opcode == "while":
                trips = instruction.attribute(r'"known_trip_count":{"n":"(\d+)') or unknown_trips
                callees, calls = instruction.callees("body"), times * int(trips)
            elif instruction.opcode == "conditional":
                keys = ("branch_computations", "true_computation", "false_computation")
                callees = [callee for key in keys for callee in instruction.callees(key)]
                calls = times / len(callees)
            elif instruction.opcode in ("call", "async-start"):
                callees, calls = instruction.callees("(?:to_apply|calls)"), times
            else:
                yield instruction, computation, times
                continue
            for callee in callees:
                yield from self.executed(callee, calls, unknown_trips)

    def _fused(self, fusion: _Instruction) -> _Computation:
        return self.computations[fusion.callees("calls")[0]]

    def flops(self, instruction: _Instruction, computation: _Computation) -> float:
        if instruction.opcode == "fusion":
            inner = self._fused(instruction)
            return sum(self.flops(part, inner) for part in inner.values())
        operands = (computation[name] for name in instruction.operands)
        if instruction.opcode == "dot" or "__cublas" in instruction.attributes:
            summed = instruction.attribute(r'lhs_contracting_dim\w+"?[=:][\[{]([^\]}]*)')
            left = next(operands).shape
            depth = math.prod(left[axis] for axis in _dimensions(summed))
            return 2 * math.prod(instruction.shape) * depth
        if _is_attention(instruction):
            query_BQHE, key_BKHE = next(operands).shape, next(operands).shape
            products = 5 if "Backward" in instruction.attributes else 2
            return 2 * products * math.prod(query_BQHE) * key_BKHE[1] * _ATTENTION_SLOWDOWN
        return 0

    def traffic(self, instruction: _Instruction, computation: _Computation) -> int:
        """Returns the bytes that a kernel reads and writes. A slice counts for its own size."""
        if instruction.opcode != "fusion":
            return instruction.bytes + sum(computation[x].bytes for x in instruction.operands)
        inner, read, written = self._fused(instruction), 0, instruction.bytes
        for name, part in inner.items():
            if part.opcode == "parameter":
                read += _bytes_read(name, inner)
            elif part.opcode == "dynamic-update-slice":
                written += inner[part.operands[1]].bytes - part.bytes
        return read + max(written, 0)


def _is_attention(instruction: _Instruction) -> bool:
    return "__cudnn$fmha" in instruction.attributes


def _bytes_read(parameter: str, fusion: _Computation) -> int:
    users = [part for part in fusion.values() if parameter in part.operands]
    if users and all(user.operands[0] == parameter for user in users):
        if all(user.opcode in _PARTIAL_READS for user in users):
            return sum(user.bytes for user in users)
        if all(user.opcode == "dynamic-update-slice" for user in users):
            return 0
    return fusion[parameter].bytes


def _collective_bytes(instruction: _Instruction, computation: _Computation) -> int:
    operand_bytes, result = (
        sum(computation[x].bytes for x in instruction.operands),
        instruction.bytes,
    )
    if instruction.opcode in ("all-gather-start", "collective-permute-start"):
        # The result of these starts with their input.
        result -= operand_bytes
    return max(operand_bytes, result)


def profile(text: str, gpu: Gpu, unknown_trips: int) -> Profile:
    """Estimates a compiled program's costs on `gpu`.

    A loop of unknown length runs `unknown_trips` times, and all branches are equally likely.
    """
    program, kernels, collective_bytes = _Program(text), [], 0.0
    for instruction, computation, times in program.executed("ENTRY", 1, unknown_trips):
        if instruction.opcode.removesuffix("-start") in _COLLECTIVES:
            collective_bytes += times * _collective_bytes(instruction, computation)
        elif instruction.opcode in _KERNELS and "AllocateBuffer" not in instruction.attributes:
            flops = program.flops(instruction, computation)
            traffic = program.traffic(instruction, computation)
            seconds = max(
                flops / gpu.sustained_flops,
                traffic / gpu.sustained_bytes_per_second,
                _LAUNCH_SECONDS,
            )
            kind = "product" if flops else "memory"
            if _is_attention(instruction):
                kind = "attention"
            name = instruction.attribute(r'op_name="([^"]*)') or instruction.opcode
            kernels.append(KernelCost(name, kind, times * seconds, times * traffic))
    return Profile(kernels, round(collective_bytes))
