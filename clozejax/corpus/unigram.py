"""The loss of a model that knows only how common each token is: the baseline to beat."""

from collections.abc import Iterable

import numpy as np

from clozejax.corpus.split import Split


def _counts(splits: Iterable[Split], vocab_size: int) -> np.ndarray:
    counts = np.zeros(vocab_size)
    for split in splits:
        for shard, start, end in split.stretches:
            counts += np.bincount(
                split.store.read(shard, "tokens")[start:end], minlength=vocab_size
            )
    return counts


def unigram_loss(train: Iterable[Split], valid: Iterable[Split], vocab_size: int) -> float:
    """Returns the unigram model's loss on `valid` in nats per token, with add-one smoothing."""
    seen, held_out = _counts(train, vocab_size) + 1, _counts(valid, vocab_size)
    return float(-(held_out @ np.log(seen / seen.sum())) / held_out.sum())
