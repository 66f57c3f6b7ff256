"""Running a jitted function over rows of many lengths, in few shapes and bounded memory."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from clozejax.models.architecture import Batch, Params
from clozejax.text.layout import Example, Layout, Row, bucket, stack_rows
from clozejax.text.tokenizer import Encoded
from clozejax.text.windows import Window, windows


def batch_rows(count: int, limit: int) -> int:
    """The size of a batch for `count` rows: a power of 4, up to the limit."""
    size = 1
    while size < min(count, limit):
        size = min(4 * size, limit)
    return size


class Request(NamedTuple):
    """A row to compute."""

    key: Any
    example: Example
    marked: Sequence[int] | np.ndarray = ()
    """The positions that are true in the row's `marked`."""
    target: int = 0


class View(NamedTuple):
    """A window of one text, laid out."""

    text: int
    window: Window
    example: Example

    def positions(self, tokens: Sequence[int]) -> np.ndarray:
        """Where tokens, counted in the whole text, stand in the example."""
        return np.asarray(tokens, int) - self.window.start + int(self.example.real.argmax())


@dataclasses.dataclass(frozen=True)
class Runner:
    layout: Layout
    max_length: int
    batch_size: int
    params: Params

    def views(self, texts: Sequence[Encoded]) -> list[View]:
        """The windows of all the texts, shortest first."""
        views = []
        for index, text in enumerate(texts):
            for window in windows(len(text), self.layout.room(self.max_length)):
                span = slice(window.start, window.end)
                example = self.layout.lay_out([text.ids[span]], [text.word_starts[span]])
                views.append(View(index, window, example))
        return sorted(views, key=lambda view: len(view.example))

    def _row(self, request: Request, length: int) -> Row:
        marked = np.zeros(length, bool)
        marked[np.asarray(request.marked, int)] = True
        target = np.array([request.target], np.int32)
        return self.layout.pad(request.example, length) | {"marked": marked, "target": target}

    def run(
        self, function: Callable[[Params, Batch], Any], requests: Iterable[Request]
    ) -> Iterator[tuple[Request, np.ndarray]]:
        """Each request with its row of the output. Requests should come in order of length."""
        waiting, size = iter(requests), 1
        while group := list(itertools.islice(waiting, self.batch_size)):
            # A few rows run in a small batch, and the last of many in the shape of the others.
            size = max(size, batch_rows(len(group), self.batch_size))
            length = bucket(max(len(request.example) for request in group), self.max_length)
            batch = stack_rows([self._row(request, length) for request in group], size)
            yield from zip(group, jax.device_get(function(self.params, batch)), strict=False)
