"""Running a jitted function over examples of many lengths, in few shapes and bounded memory.

Short examples are packed into rows, where they do not see one another. The axis S is a row's slots.
"""

import bisect
import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from clozejax.errors import InputError
from clozejax.layers.architecture import Batch, Params
from clozejax.text.layout import Example, Layout, Row, stack_rows
from clozejax.text.tokenizer import Encoded
from clozejax.text.windows import Window, windows

_SHORTEST_ROW, _ROW_STEP, _TOKENS_PER_SLOT = 64, 128, 12
_PACKED_AT_ONCE = 8192


def batch_rows(count: int, limit: int) -> int:
    """The size of a batch for `count` rows: a power of 4, up to the limit."""
    size = 1
    while size < min(count, limit):
        size = min(4 * size, limit)
    return size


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
    example: Example
    marked: range | np.ndarray = range(0)
    """The positions that are true in the row's `marked`."""
    target: int = 0


class View(NamedTuple):
    """A window of one text, laid out."""

    text: int
    window: Window
    example: Example

    @property
    def owned(self) -> range:
        """Where the tokens that the window owns stand in the example."""
        shift = int(self.example.real.argmax()) - self.window.start
        return range(self.window.owned.start + shift, self.window.owned.stop + shift)


@dataclasses.dataclass(frozen=True)
class Runner:
    layout: Layout
    max_length: int
    batch_size: int
    params: Params

    def views(self, texts: Sequence[Encoded]) -> Iterator[View]:
        """The windows of all the texts."""
        for index, text in enumerate(texts):
            for window in windows(len(text), self.layout.room(self.max_length)):
                span = slice(window.start, window.end)
                example = self.layout.lay_out([text.ids[span]], [text.word_starts[span]])
                yield View(index, window, example)

    def _fill(self, rising: list[Request], shortest: int) -> Iterator[tuple[int, list[Request]]]:
        """Rows with their lengths. Each repeatedly takes the longest example that still fits."""
        left, sizes = list(rising), [len(request.example) for request in rising]
        while left:
            rounded = shortest if sizes[-1] <= shortest else -(-sizes[-1] // _ROW_STEP) * _ROW_STEP
            free = length = min(rounded, self.max_length)
            row: list[Request] = []
            while len(row) < _slots(length) and (at := bisect.bisect_right(sizes, free)):
                free -= sizes.pop(at - 1)
                row.append(left.pop(at - 1))
            yield length, row

    def _packs(self, requests: Iterable[Request]) -> Iterator[tuple[int, list[Request]]]:
        waiting = iter(requests)
        while group := list(itertools.islice(waiting, _PACKED_AT_ONCE)):
            group.sort(key=lambda request: len(request.example))
            # Short rows make attention cheap, but examples that all have 40 tokens fill them badly.
            short, long = (
                sum(length for length, _ in self._fill(group[:: len(group) // 256 + 1], shortest))
                for shortest in (_SHORTEST_ROW, _ROW_STEP)
            )
            yield from self._fill(group, _ROW_STEP if long < 0.85 * short else _SHORTEST_ROW)

    def _row(self, requests: Sequence[Request], length: int) -> Row:
        row = self.layout.pack([request.example for request in requests], length, _slots(length))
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

        pending, compiled = collections.defaultdict(list), set()
        for length, row in self._packs(requests):
            pending[length].append(row)
            if len(pending[length]) == self.batch_size:
                compiled.add(length)
                yield batch(pending.pop(length), length, self.batch_size)
        for length, rows in pending.items():
            # A few rows run in a small batch, and the last of many in the shape of the others.
            size = batch_rows(len(rows), self.batch_size)
            yield batch(rows, length, self.batch_size if length in compiled else size)

    def run(
        self,
        function: Callable[[Params, Batch], Any],
        requests: Iterable[Request],
        by_position: bool = False,
    ) -> Iterator[tuple[Request, np.ndarray]]:
        """Each request with its part of the output [B, S, ...] or, by position, [B, L, ...]."""
        outputs = ((rows, function(self.params, batch)) for rows, batch in self._batches(requests))
        # Looking one ahead keeps the device busy while the host lays out the next batch.
        for (rows, output), _ in itertools.pairwise(itertools.chain(outputs, [([], None)])):
            for row, own in zip(rows, refuse_nan(np.asarray(output)[: len(rows)]), strict=True):
                start = 0
                for slot, request in enumerate(row):
                    end = start + len(request.example)
                    yield request, own[start:end] if by_position else own[slot]
                    start = end


def _slots(length: int) -> int:
    return max(length // _TOKENS_PER_SLOT, 1)
