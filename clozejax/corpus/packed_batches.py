"""Batches of packed sequences, each of which is filled with whole examples."""

from collections.abc import Sequence

import numpy as np

from clozejax.corpus.batches import SequencePlan, TokenSpan, backwards, pack_batch
from clozejax.corpus.open_shards import DiskUse, OpenShards
from clozejax.corpus.pack_index import Packing, PackingRules, cut_point
from clozejax.corpus.shuffle import ShardShuffle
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
        shuffle_shards: int = 0,
    ) -> None:
        self._split, self._template, self._plan = split, template, plan
        self._length, self._batch_size, self._seed = length, batch_size, seed
        # A pair's texts may lie in different paragraphs, so pairs are cut from whole documents.
        self._slots = max(length // 8, 1) if plan.pairs else 1
        unit, max_spans = ("documents", self._slots) if plan.pairs else ("examples", length)
        unit = "blocks" if plan.blocks else unit
        special_tokens = -template.room(0, 2 if plan.pairs else 1)
        packing = Packing(split, PackingRules(unit, length, special_tokens, max_spans))
        self._shuffle = ShardShuffle(packing.counts, shuffle_shards, seed or 0)
        self._packing = packing
        self._shards = OpenShards(
            split,
            self._shuffle,
            lambda shard: (split.store.shard(shard), packing.of_shard(shard)),
            looks_ahead=seed is not None,
        )
        self.tokens = len(split)
        self.key = fingerprint(packing.name, seed, *self._shuffle.key)

    def __len__(self) -> int:
        return len(self._shuffle)

    @property
    def steps_per_epoch(self) -> float:
        return len(self) / self._batch_size

    @property
    def tokens_per_sequence(self) -> float:
        return len(self._split) / len(self)

    def disk_use(self) -> DiskUse:
        return self._shards.disk_use(self._packing.file_sizes)

    def at(self, step: int, rows: Sequence[int]) -> Row:
        draws = np.add(step * self._batch_size, rows)
        if self._seed is not None:
            return self.sequences(draws.tolist(), step)
        batch = self.sequences(np.minimum(draws, len(self) - 1).tolist(), step)
        for array in batch.values():
            array[draws >= len(self)] = 0
        return batch

    def sequences(self, draws: Sequence[int], step: int) -> Row:
        self._shards.move_to(draws[0], draws[-1])
        sequences, extras, unknown = [], [], []
        for draw in draws:
            group, shard_index, index = self._shuffle.locate(draw)
            shard, packing = self._shards[shard_index]
            spans, tokens, flags = packing.sequence(index), shard.tokens, shard.flags
            examples = [[TokenSpan(tokens[start:end], flags[start:end])] for start, end in spans]
            if self._template.lexicon:
                unknown += [shard.unknown_between(start, end) for start, end in spans]
            extra = {}
            if self._plan.pairs:
                extra = self._make_pairs(examples, draw, self._shards.text_of(group))
            if self._plan.reverse:
                extra["reversed"] = np.array(self._seed is not None and draw % 2 == 1)
                if extra["reversed"]:
                    examples = [[backwards(text) for text in texts[::-1]] for texts in examples]
            sequences.append(examples)
            extras.append(extra)
        batch = pack_batch(self._template, sequences, self._length, self._slots)
        if unknown:
            batch["bytes"][batch["tokens"] == self._template.specials.unk] = np.concatenate(unknown)
        return batch | stack_rows(extras)

    def _make_pairs(self, examples: list[list[TokenSpan]], draw: int, text: Split) -> Row:
        """Splits each example at a sentence, and replaces half of the second parts at random.

        Those come from `text`. An example of one sentence stays single, and has no label.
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
                second = _random_text(text, len(second.tokens), random)
            texts[:] = TokenSpan(tokens[:cut], flags[:cut]), second
        return {"paired": paired, "random_next": random_next}


def _random_text(text: Split, max_tokens: int, random: np.random.Generator) -> TokenSpan:
    """Reads whole sentences from a random place. A broken one would give the label away."""
    tokens, flags = text.read(int(random.integers(len(text))), 1024 + max_tokens)
    starts = np.flatnonzero(flags & SENTENCE_START)
    fitting = starts[:-1][(np.diff(starts) <= max_tokens) & (starts[:-1] < 1024)]
    start = int(fitting[0]) if len(fitting) else 0
    end = cut_point(flags, start, max_tokens)
    return TokenSpan(tokens[start:end], flags[start:end])
