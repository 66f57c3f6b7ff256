"""The loss of a model that knows only how common each token is: the baseline to beat."""

import numpy as np

from clozejax.corpus.split import Split


def _counts(split: Split, vocab_size: int) -> np.ndarray:
    counts = np.zeros(vocab_size)
    for shard, start, end in split.stretches:
        counts += np.bincount(split.store.shard(shard).tokens[start:end], minlength=vocab_size)
    return counts


def unigram_loss(train: Split, valid: Split, vocab_size: int) -> float:
    """Returns the unigram model's loss on `valid` in nats per token, with add-one smoothing."""
    seen = _counts(train, vocab_size) + 1
    return float(-(_counts(valid, vocab_size) @ np.log(seen / seen.sum())) / len(valid))
