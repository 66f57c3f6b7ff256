"""Batches of packed sequences, each of which is filled with whole examples."""

from collections.abc import Sequence

import grain
import numpy as np

from clozejax.corpus.batches import SequencePlan, TokenSpan, backwards, lay_out
from clozejax.corpus.pack_index import cut_point, load_packing
from clozejax.corpus.split import Split
from clozejax.disk.cache import fingerprint
from clozejax.text.template import SENTENCE_START, Row, Template, stack_rows


class PackedBatches:
    """For training, repeats the sequences for ever, in a new order in each epoch.

    For validation (`seed` is None), it gives one epoch, and then empty sequences. That is shuffled
    too, so that its first sequences are a fair sample.
    """

    steps_per_draw = 1

    def __init__(
        self,
        split: Split,
        template: Template,
        plan: SequencePlan,
        length: int,
        batch_size: int,
        seed: int | None,
    ) -> None:
        self._split, self._template, self._plan = split, template, plan
        self._length, self._batch_size, self._seed = length, batch_size, seed
        # A pair's texts may lie in different paragraphs, so pairs are cut from whole documents.
        self._slots = max(length // 8, 1) if plan.pairs else 1
        unit, max_spans = ("documents", self._slots) if plan.pairs else ("examples", length)
        unit = "blocks" if plan.blocks else unit
        special_tokens = -template.room(0, 2 if plan.pairs else 1)
        self._packing = load_packing(split, unit, length, special_tokens, max_spans)
        self._order = grain.MapDataset.range(len(self._packing)).shuffle(seed or 0).repeat()
        self.tokens = len(split)
        self.key = fingerprint(self._packing.name, seed)

    def __len__(self) -> int:
        return len(self._packing)

    @property
    def steps_per_epoch(self) -> float:
        return len(self) / self._batch_size

    @property
    def tokens_per_sequence(self) -> float:
        return len(self._split) / len(self)

    def at(self, step: int, rows: Sequence[int]) -> Row:
        draws = [step * self._batch_size + row for row in rows]
        batch = stack_rows([self.sequence(draw, step) for draw in draws])
        if self._seed is None:
            for array in batch.values():
                array[np.array(draws) >= len(self)] = 0
        return batch

    def sequence(self, draw: int, step: int) -> Row:
        index = self._order[draw]
        assert index is not None
        examples, unknown = [], []
        for shard_index, start, end in self._packing.sequence(index):
            shard = self._split.store.shard(shard_index)
            examples.append([TokenSpan(shard.tokens[start:end], shard.flags[start:end])])
            if self._template.lexicon:
                unknown.append(shard.unknown_between(start, end))
        extra = self._make_pairs(examples, draw) if self._plan.pairs else {}
        if self._plan.reverse:
            extra["reversed"] = np.array(self._seed is not None and draw % 2 == 1)
            if extra["reversed"]:
                examples = [[backwards(text) for text in texts[::-1]] for texts in examples]
        laid_out = [lay_out(self._template, texts) for texts in examples]
        sequence = self._template.pack(laid_out, self._length, self._slots)
        if unknown:
            is_unknown = sequence["tokens"] == self._template.specials.unk
            sequence["bytes"][is_unknown] = np.concatenate(unknown)
        return sequence | extra

    def _make_pairs(self, examples: list[list[TokenSpan]], draw: int) -> Row:
        """Splits each example at a sentence, and replaces half of the second parts at random.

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
            second = TokenSpan(tokens[cut:], flags[cut:])
            paired[slot], random_next[slot] = True, random.random() < 0.5
            if random_next[slot]:
                second = self._random_text(len(second.tokens), random)
            texts[:] = TokenSpan(tokens[:cut], flags[:cut]), second
        return {"paired": paired, "random_next": random_next}

    def _random_text(self, max_tokens: int, random: np.random.Generator) -> TokenSpan:
        """Reads whole sentences from a random place. A broken one would give the label away."""
        tokens, flags = self._split.read(int(random.integers(len(self._split))), 1024 + max_tokens)
        starts = np.flatnonzero(flags & SENTENCE_START)
        fitting = starts[:-1][(np.diff(starts) <= max_tokens) & (starts[:-1] < 1024)]
        start = int(fitting[0]) if len(fitting) else 0
        end = cut_point(flags, start, max_tokens)
        return TokenSpan(tokens[start:end], flags[start:end])
