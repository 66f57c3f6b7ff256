"""Running a jitted program over inputs of many lengths, in few shapes and bounded memory.

Short inputs are packed into one sequence, where they do not see one another. The axis S is a
sequence's slots for them. Inference and a task's validation both run here.
"""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from clozejax.corpus.bucketed_batches import BucketedBatches
from clozejax.corpus.packing import bucket_lengths, pack
from clozejax.devices.mesh import local_batch_indices, put_batch
from clozejax.devices.replicas import Program, replica_mesh, run_on_replicas
from clozejax.errors import InputError, flag
from clozejax.layers.architecture import Batch, Params, PyTree
from clozejax.layers.fused import BLOCK
from clozejax.text.template import Row, Template, TokenSequence, stack_rows
from clozejax.text.tokenizer import Encoded
from clozejax.text.windows import Window, windows

Key = TypeVar("Key")

# Sequence lengths are multiples of one of these, and a call compiles at most four of them.
_LENGTH_STEPS, _MOST_LENGTHS = (64, 128), 4
_TOKENS_PER_SLOT, _PACKED_AT_ONCE = 12, 8192
# A batch of longer sequences has fewer of them, so that it holds no more tokens.
_FULL_BATCH_UP_TO = 512
# With fewer tokens in a batch, a CPU spends much of its time on fetching the weights.
_SMALL_BATCH = 512
# Positions times weights: a few tenths of a second on a CPU.
_WORTH_A_COMPILATION = 1.5e10


def refuse_nan(output: np.ndarray) -> np.ndarray:
    """Refuses NaN, which spreads within a sequence and would pass for the first label."""
    if np.isnan(output).any():
        raise InputError(
            "The model gave NaN. In float16 it may have overflowed: use "
            f"{flag('precision', 'float32')}. Otherwise its weights are damaged."
        )
    return output


class Request(NamedTuple):
    """One input to compute. Its `key` is the caller's, and comes back with the output."""

    key: Any
    sequence: TokenSequence
    marked: range | np.ndarray = range(0)
    """The positions that are true in the batch's `marked`."""
    target: int = 0
    """The position that the batch's `target` points at."""


class TextWindow(NamedTuple):
    """A window of one text, with its special tokens."""

    text: int
    window: Window
    sequence: TokenSequence

    @property
    def owned(self) -> range:
        """The positions in the sequence of the tokens that this window is responsible for."""
        shift = int(self.sequence.real.argmax()) - self.window.start
        return range(self.window.owned.start + shift, self.window.owned.stop + shift)


@dataclasses.dataclass(frozen=True)
class Runner:
    """Runs on the local devices, each of which has a copy of the weights."""

    template: Template
    max_length: int
    batch_size: int
    """The most sequences that one device takes at once."""
    params: Params
    mesh: Mesh = dataclasses.field(default_factory=replica_mesh)
    fused: bool = False
    """Whether attention runs in a fused kernel, which computes whole blocks of positions."""

    @property
    def on_cpu(self) -> bool:
        return self.mesh.devices.flat[0].platform == "cpu"

    def batch_size_for(self, count: int, limit: int) -> int:
        """Sizes a batch for `count` sequences. Each device gets a power of 4, up to the limit."""
        size = 1
        while size < min(math.ceil(count / self.mesh.size), limit):
            size = min(4 * size, limit)
        return size * self.mesh.size

    def call(self, program: Program, batch: Batch) -> PyTree:
        return run_on_replicas(self.mesh, program, self.params, batch)

    def _local_indices(self, batch_size: int) -> Sequence[int]:
        """Returns the rows of a batch that this process builds."""
        return range(batch_size)

    def _run(
        self, program: Program, batches: Iterable[tuple[Key, Batch]]
    ) -> Iterator[tuple[Key, PyTree]]:
        """Yields each batch's output. It starts the next batch first, to keep the device busy."""
        started = ((key, self.call(program, batch)) for key, batch in batches)
        for current, _ in itertools.pairwise(itertools.chain(started, [None])):
            assert current
            yield current[0], jax.device_get(current[1])

    def run_padded(
        self, program: Program, batches: BucketedBatches
    ) -> Iterator[tuple[list[int], PyTree]]:
        """Yields the indices of each batch's inputs, with the program's output for that batch."""
        rows, steps = self._local_indices(batches.batch_size), range(batches.steps_per_epoch)
        keyed = ((batches.members(step).tolist(), batches.at(step, rows)) for step in steps)
        return self._run(program, keyed)

    def run_packed(
        self, program: Program, requests: Iterable[Request], by_position: bool = False
    ) -> Iterator[tuple[Request, np.ndarray]]:
        """Yields each request with its part of an output [B, S, ...] or, by position, [B, L, ...].

        They come in any order.
        """
        for packs, outputs in self._run(program, self._packed_batches(requests)):
            for requests, output in zip(packs, refuse_nan(outputs[: len(packs)]), strict=True):
                start = 0
                for slot, request in enumerate(requests):
                    end = start + len(request.sequence)
                    yield request, output[start:end] if by_position else output[slot]
                    start = end

    def windows(self, texts: Sequence[Encoded]) -> Iterator[TextWindow]:
        for index, text in enumerate(texts):
            for window in windows(len(text), self.template.room(self.max_length)):
                span = slice(window.start, window.end)
                sequence = self.template.lay_out([text.ids[span]], [text.word_starts[span]])
                yield TextWindow(index, window, sequence)

    def _packs(self, requests: Iterable[Request]) -> Iterator[tuple[int, list[Request]]]:
        """Yields a sequence length with the requests that share a sequence of that length."""

        def packs(group: list[Request], step: int) -> Iterator[tuple[int, list[Request]]]:
            lengths = bucket_lengths(list(map(_size, group)), self.max_length, _MOST_LENGTHS, step)
            return pack(group, _size, {length: _slots(length) for length in set(lengths)})

        waiting = iter(requests)
        while group := sorted(itertools.islice(waiting, _PACKED_AT_ONCE), key=_size):
            step = BLOCK
            if not self.fused:
                # Short sequences make attention cheap, but inputs of 40 tokens fill them badly.
                sample = group[:: len(group) // 256 + 1]
                short, long = (sum(length for length, _ in packs(sample, x)) for x in _LENGTH_STEPS)
                step = max(_LENGTH_STEPS) if long < 0.85 * short else min(_LENGTH_STEPS)
            yield from packs(group, step)

    def _row(self, requests: Sequence[Request], length: int) -> Row:
        slots = _slots(length)
        row = self.template.pack([request.sequence for request in requests], length, slots)
        marked, target, start = np.zeros(length, bool), np.zeros(slots, np.int32), 0
        for slot, request in enumerate(requests):
            if len(request.marked):
                marked[start:][request.marked] = True
            target[slot] = start + request.target
            start += len(request.sequence)
        return row | {"marked": marked, "target": target, "used": np.arange(slots) < len(requests)}

    def _packed_batches(
        self, requests: Iterable[Request]
    ) -> Iterator[tuple[list[list[Request]], Row]]:
        def batch(packs: list[list[Request]], length: int, size: int) -> Any:
            whole = stack_rows([self._row(requests, length) for requests in packs], size)
            local = list(self._local_indices(size))
            return packs, whole if len(local) == size else {k: x[local] for k, x in whole.items()}

        def per_device(length: int) -> int:
            return max(self.batch_size * _FULL_BATCH_UP_TO // max(length, _FULL_BATCH_UP_TO), 1)

        pending, compiled = collections.defaultdict(list), set()
        for length, packed in self._packs(requests):
            pending[length].append(packed)
            if len(pending[length]) == (size := per_device(length) * self.mesh.size):
                compiled.add(length)
                yield batch(pending.pop(length), length, size)
        for length, packs in pending.items():
            # A few sequences run in a small batch, and the last of many in the shape of the others.
            size = per_device(length) * self.mesh.size
            if length not in compiled:
                size = self.batch_size_for(len(packs), per_device(length))
            if self._is_worth_compiling((size - len(packs)) * length):
                small = min(max(_SMALL_BATCH // length, 1), per_device(length))
                size = self.batch_size_for(len(packs), small)
            for start in range(0, len(packs), size):
                yield batch(packs[start : start + size], length, size)

    def _is_worth_compiling(self, wasted_positions: int) -> bool:
        """Tells whether computing so much padding is worse than compiling one more shape."""
        weights = sum(x.size for x in jax.tree.leaves(self.params))
        return self.on_cpu and wasted_positions * weights > _WORTH_A_COMPILATION


class MeshRunner(Runner):
    """Runs on a training mesh, over all hosts. The weights are sharded as training has them."""

    def call(self, program: Program, batch: Batch) -> PyTree:
        return _on_mesh(program, self.mesh)(self.params, put_batch(self.mesh, dict(batch)))

    def _local_indices(self, batch_size: int) -> Sequence[int]:
        return local_batch_indices(self.mesh, batch_size)


@functools.lru_cache(2)
def _on_mesh(program: Program, mesh: Mesh) -> Any:
    """Compiles a program so that every host gets all of its output."""
    return jax.jit(program.__call__, out_shardings=NamedSharding(mesh, PartitionSpec()))


def _size(request: Request) -> int:
    return len(request.sequence)


def _slots(length: int) -> int:
    return max(length // _TOKENS_PER_SLOT, 1)
