"""Running a jitted function over examples of many lengths, in few shapes and bounded memory.

Short examples are packed into rows, where they do not see one another. The axis S is a row's slots.
A batch is sharded over the local devices.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from clozejax.corpus.packing import pack, row_lengths
from clozejax.devices.replicas import Program, replica_mesh, run_on_replicas
from clozejax.errors import InputError
from clozejax.layers.architecture import Batch, Params
from clozejax.layers.fused import BLOCK
from clozejax.text.template import Row, Template, TokenSequence, stack_rows
from clozejax.text.tokenizer import Encoded
from clozejax.text.windows import Window, windows

_ROW_STEPS, _MOST_LENGTHS, _TOKENS_PER_SLOT = (64, 128), 4, 12
_PACKED_AT_ONCE = 8192
# Of longer rows a batch has fewer, so that it holds no more tokens.
_FULL_BATCH_UP_TO = 512
# With fewer tokens in a batch, a CPU spends much of its time on fetching the weights.
_SMALL_BATCH = 512
# Positions times weights: a few tenths of a second on a CPU.
_WORTH_A_SHAPE = 1.5e10


def refuse_nan(output: np.ndarray) -> np.ndarray:
    """NaN spreads to the other examples of a row, and would pass for the first label."""
    if np.isnan(output).any():
        raise InputError(
            "The model gave NaN. In float16 it may have overflowed: use --precision float32. "
            "Otherwise its weights are damaged."
        )
    return output


def with_files(pooled: dict[str, Any], by_file: dict[str, Any]) -> dict[str, Any]:
    return pooled | ({"by_file": by_file} if len(by_file) > 1 else {})


class Request(NamedTuple):
    """An example to compute."""

    key: Any
    example: TokenSequence
    marked: range | np.ndarray = range(0)
    """The positions that are true in the row's `marked`."""
    target: int = 0


class View(NamedTuple):
    """A window of one text, laid out."""

    text: int
    window: Window
    example: TokenSequence

    @property
    def owned(self) -> range:
        """Where the tokens that the window owns stand in the example."""
        shift = int(self.example.real.argmax()) - self.window.start
        return range(self.window.owned.start + shift, self.window.owned.stop + shift)


@dataclasses.dataclass(frozen=True)
class Runner:
    template: Template
    max_length: int
    batch_size: int
    """The most rows that one device takes at once."""
    params: Params
    """Replicated over the mesh."""
    mesh: Mesh = dataclasses.field(default_factory=replica_mesh)
    fused: bool = False
    """Whether attention runs in a fused kernel, which computes whole blocks of positions."""

    @property
    def on_cpu(self) -> bool:
        return self.mesh.devices.flat[0].platform == "cpu"

    def batch_rows(self, count: int, limit: int) -> int:
        """Sizes a batch for `count` rows. Each device gets a power of 4, up to the limit."""
        size = 1
        while size < min(math.ceil(count / self.mesh.size), limit):
            size = min(4 * size, limit)
        return size * self.mesh.size

    def call(self, program: Program, batch: Batch) -> Any:
        """Runs a program on one batch, of a size that `batch_rows` gave."""
        return run_on_replicas(self.mesh, program, self.params, batch)

    def views(self, texts: Sequence[Encoded]) -> Iterator[View]:
        """The windows of all the texts."""
        for index, text in enumerate(texts):
            for window in windows(len(text), self.template.room(self.max_length)):
                span = slice(window.start, window.end)
                example = self.template.lay_out([text.ids[span]], [text.word_starts[span]])
                yield View(index, window, example)

    def _packs(self, requests: Iterable[Request]) -> Iterator[tuple[int, list[Request]]]:
        def rows(group: list[Request], step: int) -> Iterator[tuple[int, list[Request]]]:
            lengths = row_lengths(list(map(_size, group)), self.max_length, _MOST_LENGTHS, step)
            return pack(group, _size, {length: _slots(length) for length in set(lengths)})

        waiting = iter(requests)
        while group := sorted(itertools.islice(waiting, _PACKED_AT_ONCE), key=_size):
            if self.fused:
                yield from rows(group, BLOCK)
                continue
            # Short rows make attention cheap, but examples that all have 40 tokens fill them badly.
            sample = group[:: len(group) // 256 + 1]
            short, long = (sum(row[0] for row in rows(sample, step)) for step in _ROW_STEPS)
            yield from rows(group, _ROW_STEPS[long < 0.85 * short])

    def _row(self, requests: Sequence[Request], length: int) -> Row:
        row = self.template.pack([request.example for request in requests], length, _slots(length))
        marked, target, start = np.zeros(length, bool), np.zeros(_slots(length), np.int32), 0
        for slot, request in enumerate(requests):
            if len(request.marked):
                marked[start:][request.marked] = True
            target[slot] = start + request.target
            start += len(request.example)
        return row | {"marked": marked, "target": target, "used": np.arange(len(target)) < slot + 1}

    def _batches(self, requests: Iterable[Request]) -> Iterator[tuple[list[list[Request]], Row]]:
        def batch(rows: list[list[Request]], length: int, size: int) -> Any:
            return rows, stack_rows([self._row(row, length) for row in rows], size)

        def per_device(length: int) -> int:
            return max(self.batch_size * _FULL_BATCH_UP_TO // max(length, _FULL_BATCH_UP_TO), 1)

        def most(length: int) -> int:
            return per_device(length) * self.mesh.size

        pending, compiled = collections.defaultdict(list), set()
        for length, row in self._packs(requests):
            pending[length].append(row)
            if len(pending[length]) == most(length):
                compiled.add(length)
                yield batch(pending.pop(length), length, most(length))
        for length, rows in pending.items():
            # A few rows run in a small batch, and the last of many in the shape of the others.
            size = most(length)
            if length not in compiled:
                size = self.batch_rows(len(rows), per_device(length))
            if self._is_costly((size - len(rows)) * length):
                small = min(max(_SMALL_BATCH // length, 1), per_device(length))
                size = self.batch_rows(len(rows), small)
            for start in range(0, len(rows), size):
                yield batch(rows[start : start + size], length, size)

    def _is_costly(self, positions: int) -> bool:
        """Whether computing so many for nothing is worse than compiling one more shape."""
        weights = sum(x.size for x in jax.tree.leaves(self.params))
        return self.on_cpu and positions * weights > _WORTH_A_SHAPE

    def run(
        self,
        program: Program,
        requests: Iterable[Request],
        by_position: bool = False,
    ) -> Iterator[tuple[Request, np.ndarray]]:
        """Each request with its part of the output [B, S, ...] or, by position, [B, L, ...]."""
        outputs = ((rows, self.call(program, batch)) for rows, batch in self._batches(requests))
        # Looking one ahead keeps the device busy while the host lays out the next batch.
        for (rows, output), _ in itertools.pairwise(itertools.chain(outputs, [([], None)])):
            for row, own in zip(rows, refuse_nan(np.asarray(output)[: len(rows)]), strict=True):
                start = 0
                for slot, request in enumerate(row):
                    end = start + len(request.example)
                    yield request, own[start:end] if by_position else own[slot]
                    start = end


def _size(request: Request) -> int:
    return len(request.example)


def _slots(length: int) -> int:
    return max(length // _TOKENS_PER_SLOT, 1)
