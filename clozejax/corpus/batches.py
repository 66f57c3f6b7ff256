"""The interface of all sources of batches, and how an objective wants its sequences built."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from clozejax.text.template import WORD_START, Row, Template


@dataclasses.dataclass(frozen=True)
class SequencePlan:
    """How to build an objective's training sequences from a corpus."""

    pairs: bool = False
    """Whether examples are pairs of texts, half of which have a random second text."""
    advance: int = 0
    """If not 0, each sequence continues the one at its index in the last batch, this far on."""
    reverse: bool = False
    """Whether every other training sequence runs backwards."""
    blocks: bool = False
    """Whether the text is cut into full sequences, wherever its examples begin and end."""


class Batches(Protocol):
    """Batches as a pure function of the step, so that a run's position in its data is its step."""

    def __len__(self) -> int:
        """Returns the number of sequences in one epoch."""
        ...

    @property
    def steps_per_epoch(self) -> float: ...

    def at(self, step: int, rows: Sequence[int]) -> Row:
        """Returns the sequences at these indices, in rising order, of the step's global batch."""
        ...


class TokenSpan(NamedTuple):
    """Tokens from the store, with their flags."""

    tokens: np.ndarray
    flags: np.ndarray


def backwards(text: TokenSpan) -> TokenSpan:
    """Reverses a text. What ended a word or a sentence now starts it."""
    return TokenSpan(text.tokens[::-1], np.roll(text.flags[::-1], 1))


Example = Sequence[TokenSpan]
"""One text, or a pair."""


def pack_batch(
    template: Template, sequences: Sequence[Sequence[Example]], length: int, slots: int = 1
) -> Row:
    """Adds the special tokens to each sequence's examples, and packs them into a batch.

    It gives what `Template.lay_out` and `Template.pack` would, but works on the whole batch at
    once, which is what lets one core keep up with eight GPUs.
    """
    examples = [example for sequence in sequences for example in sequence]
    texts = [text for example in examples for text in example]
    text_sizes = np.array([len(text.tokens) for text in texts])
    text_counts = np.array([len(example) for example in examples])
    first_texts = _starts(text_counts)
    special_tokens = np.where(text_counts == 1, -template.room(0, 1), -template.room(0, 2))
    sizes = np.add.reduceat(text_sizes, first_texts) + special_tokens

    # Where each example lies, in the batch as one flat array.
    example_counts = np.array([len(sequence) for sequence in sequences])
    rows, segments = np.arange(len(sequences)).repeat(example_counts), _ranges(example_counts)
    offsets = _starts(sizes)
    starts = rows * length + offsets - offsets[np.arange(len(examples)) - segments]

    size = len(sequences) * length
    flat = {name: np.zeros(size, np.int32) for name in ("segment_ids", "positions", "type_ids")}
    flat["tokens"] = np.full(size, template.specials.pad, np.int32)
    flat["real"], flat["word_starts"] = np.zeros(size, bool), np.ones(size, bool)
    positions = _ranges(sizes)
    places = starts.repeat(sizes) + positions
    flat["positions"][places], flat["segment_ids"][places] = positions, (segments + 1).repeat(sizes)

    pooled_count = sum(pooled for _, _, pooled in template.slots(text_counts[0]))
    pool_positions = np.zeros((len(examples), pooled_count), np.int32)
    text_starts, text_types = np.empty_like(text_sizes), np.empty_like(text_sizes)
    for count in np.unique(text_counts).tolist():
        (chosen,) = (text_counts == count).nonzero()
        place, pooled_places = starts[chosen], []
        for name, type_id, pooled in template.slots(count):
            if pooled:
                pooled_places.append(place % length)
            if name in ("A", "B"):
                which = first_texts[chosen] + "AB".index(name)
                text_starts[which], text_types[which] = place, type_id
                place = place + text_sizes[which]
            else:
                flat["tokens"][place] = getattr(template.specials, name)
                flat["type_ids"][place] = type_id
                place = place + 1
        pool_positions[chosen] = np.transpose(pooled_places)

    places = text_starts.repeat(text_sizes) + _ranges(text_sizes)
    flat["tokens"][places] = np.concatenate([text.tokens for text in texts])
    flat["type_ids"][places], flat["real"][places] = text_types.repeat(text_sizes), True
    flat["word_starts"][places] = np.concatenate([text.flags for text in texts]) & WORD_START
    flat["word_starts"][text_starts[text_sizes > 0]] = True
    flat |= template.derived_arrays(flat["tokens"])

    batch = {name: x.reshape(len(sequences), length, *x.shape[1:]) for name, x in flat.items()}
    batch["pool_positions"] = np.zeros((len(sequences), slots, pooled_count), np.int32)
    has_slot = segments < slots
    batch["pool_positions"][rows[has_slot], segments[has_slot]] = pool_positions[has_slot]
    return batch


def _starts(sizes: np.ndarray) -> np.ndarray:
    """Returns where each of these sizes begins, if they lie end to end."""
    return sizes.cumsum() - sizes


def _ranges(sizes: np.ndarray) -> np.ndarray:
    """Returns `arange(size)` for each of the sizes, joined."""
    return np.arange(sizes.sum()) - _starts(sizes).repeat(sizes)
