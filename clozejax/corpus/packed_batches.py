"""Batches of shuffled packs: rows filled with whole examples."""

from collections.abc import Sequence

import grain
import numpy as np

from clozejax.corpus.batches import RowPlan, Text, backwards, lay_out
from clozejax.corpus.pack_index import cut_point, load_packing
from clozejax.corpus.split import Split
from clozejax.text.template import SENTENCE_START, Row, Template, stack_rows


class PackedBatches:
    """Training goes round the rows for ever, in a new order each time.

    Validation (`seed` is None) goes round once, and then gives empty rows. It is shuffled too, so
    that its first rows are a fair sample.
    """

    def __init__(
        self,
        split: Split,
        template: Template,
        plan: RowPlan,
        length: int,
        batch_size: int,
        seed: int | None,
    ) -> None:
        self._split, self._layout, self._plan = split, template, plan
        self._length, self._batch_size, self._seed = length, batch_size, seed
        # A pair's texts may lie in different paragraphs, so pairs are cut from whole documents.
        self._slots = max(length // 8, 1) if plan.pairs else 1
        unit, most = ("documents", self._slots) if plan.pairs else ("examples", length)
        unit = "blocks" if plan.blocks else unit
        markers = -template.room(0, 2 if plan.pairs else 1)
        self._packing = load_packing(split, unit, length, markers, most)
        self._order = grain.MapDataset.range(len(self._packing)).shuffle(seed or 0).repeat()

    def __len__(self) -> int:
        return len(self._packing)

    @property
    def steps_per_epoch(self) -> float:
        return len(self) / self._batch_size

    def at(self, step: int, rows: Sequence[int]) -> Row:
        draws = [step * self._batch_size + row for row in rows]
        batch = stack_rows([self._row(draw) for draw in draws])
        if self._seed is None:
            for array in batch.values():
                array[np.array(draws) >= len(self)] = 0
        return batch

    def _row(self, draw: int) -> Row:
        index = self._order[draw]
        assert index is not None
        examples, unknown = [], []
        for shard_index, start, end in self._packing.row(index):
            shard = self._split.store.shard(shard_index)
            examples.append([Text(shard.tokens[start:end], shard.flags[start:end])])
            if self._layout.lexicon:
                unknown.append(shard.unknown_between(start, end))
        extra = self._make_pairs(examples, draw) if self._plan.pairs else {}
        if self._plan.reverse:
            extra["reversed"] = np.array(self._seed is not None and draw % 2 == 1)
            if extra["reversed"]:
                examples = [[backwards(text) for text in texts[::-1]] for texts in examples]
        laid_out = [lay_out(self._layout, texts) for texts in examples]
        row = self._layout.pack(laid_out, self._length, self._slots)
        if unknown:
            row["bytes"][row["tokens"] == self._layout.specials.unk] = np.concatenate(unknown)
        return row | extra

    def _make_pairs(self, examples: list[list[Text]], draw: int) -> Row:
        """Parts each example before a sentence, and swaps half of the second parts for others.

        An example of one sentence stays single, and has no label.
        """
        random = np.random.default_rng([self._seed or 0, draw])
        paired, random_next = np.zeros(self._slots, bool), np.zeros(self._slots, bool)
        for slot, texts in enumerate(examples):
            tokens, flags = texts[0]
            starts = np.flatnonzero(flags[1:] & SENTENCE_START) + 1
            if not len(starts):
                continue
            cut = random.choice(starts)
            second = Text(tokens[cut:], flags[cut:])
            paired[slot], random_next[slot] = True, random.random() < 0.5
            if random_next[slot]:
                second = self._elsewhere(len(second.tokens), random)
            texts[:] = Text(tokens[:cut], flags[:cut]), second
        return {"paired": paired, "random_next": random_next}

    def _elsewhere(self, most: int, random: np.random.Generator) -> Text:
        """Whole sentences from a random place: a broken edge would give the label away."""
        tokens, flags = self._split.read(int(random.integers(len(self._split))), 1024 + most)
        starts = np.flatnonzero(flags & SENTENCE_START)
        fitting = starts[:-1][(np.diff(starts) <= most) & (starts[:-1] < 1024)]
        start = int(fitting[0]) if len(fitting) else 0
        end = cut_point(flags, start, most)
        return Text(tokens[start:end], flags[start:end])
