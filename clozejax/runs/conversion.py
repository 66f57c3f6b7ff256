"""Compares a model that was converted to one pass with its original, on held-out text.

The loss would flatter it, since any training on the corpus lowers that. So the measure is how often
a sentence scores higher than a copy with one word changed.
"""

import dataclasses
import itertools
import logging
from collections.abc import Sequence

import jax
import numpy as np

from clozejax.errors import config_key, flag
from clozejax.layers.streams import STREAMS
from clozejax.model.backend import Backend
from clozejax.model.scoring import Scorer
from clozejax.runs.changed_words import ChangedSentence, change_words, sentences_of
from clozejax.runs.new_words import with_vocabulary
from clozejax.runs.pretraining import CorpusValidator
from clozejax.runs.setup import TrainSetup
from clozejax.store.saved import SavedModel

log = logging.getLogger(__name__)

PASSES = (STREAMS, 2 * STREAMS)
"""The first costs as much as the converted model does."""
# A sentence for so many tokens of training makes the comparison a small part of the run.
_TOKENS_PER_SENTENCE = 256
_FEWEST_SENTENCES, _MOST_SENTENCES = 20, 2000
_BATCH_SIZE = 8


def count_wins(scorer: Scorer, sentences: Sequence[ChangedSentence]) -> np.ndarray:
    """Returns how many of its copies each sentence beats."""
    texts = [text for sentence in sentences for text in (sentence.original, *sentence.copies)]
    plls = (values.sum() for values in scorer.logprobs(texts, [range(len(x)) for x in texts]))
    groups = (list(itertools.islice(plls, 1 + len(sentence.copies))) for sentence in sentences)
    return np.array([sum(pll > other for other in others) for pll, *others in groups])


def difference(pairs: np.ndarray, wins: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """Returns the lead in the share of pairs won, and its standard error.

    The copies of one sentence are not independent, so the error is taken over sentences.
    """
    gains, total = wins - others, pairs.sum()
    lead = gains.sum() / total
    return lead, float(np.linalg.norm(gains - lead * pairs)) / total


def log_verdict(pairs: np.ndarray, converted: np.ndarray, strided: Sequence[np.ndarray]) -> None:
    """Takes each sentence's number of copies and of wins. `strided` goes with `PASSES`."""
    lead, error = difference(pairs, converted, strided[0])
    total, margin = pairs.sum(), 2 * error
    log.info(
        f"In {total:,} pairs, a held-out sentence beats a copy with one word changed "
        f"{converted.sum() / total:.1%} of the time. With the original model it is "
        + ", and ".join(
            f"{wins.sum() / total:.1%} in {passes} passes"
            for passes, wins in zip(PASSES, strided, strict=True)
        )
        + "."
    )
    rival = flag("passes", PASSES[0])
    if lead > margin:
        log.info(f"The conversion is better than {rival}, which costs as much.")
    elif lead < -margin:
        log.warning(f"The original with {rival} is better, and as fast. Convert on more text.")
    else:
        log.info(
            f"Neither the conversion nor {rival} is clearly better: "
            f"chance could explain a gap of {100 * margin:.1f} points."
        )


def _backend(model: SavedModel, precision: str) -> Backend:
    on_device = dataclasses.replace(model, params=jax.device_put(model.params))
    return Backend(on_device, precision, _BATCH_SIZE)


def report_conversion(setup: TrainSetup, original: SavedModel, converted: SavedModel) -> None:
    """Says nothing if the original was a conversion itself, since that has no strided passes."""
    assert isinstance(setup.validator, CorpusValidator)
    if original.config.objective == converted.config.objective:
        return
    train, tokenizer = setup.spec.train, converted.tokenizer
    tokens = setup.steps * train.batch_size * setup.spec.length
    wanted = np.clip(tokens // _TOKENS_PER_SENTENCE, _FEWEST_SENTENCES, _MOST_SENTENCES)
    held_out = [ids for text in setup.validator.texts for ids in sentences_of(text)]
    sentences = list(itertools.islice(change_words(held_out, tokenizer), wanted))
    if len(sentences) < _FEWEST_SENTENCES:
        log.info(
            "There is too little held-out text to compare the result with the original. "
            f"{config_key('data.valid')} or {config_key('data.hold_out')} would give a run more."
        )
        return
    log.info("Comparing the result with the original.")
    masked = _backend(with_vocabulary(original, tokenizer), train.precision)
    log_verdict(
        np.array([len(sentence.copies) for sentence in sentences]),
        count_wins(_backend(converted, train.precision).scorer(), sentences),
        [count_wins(masked.scorer(converted.config.whole_words, x), sentences) for x in PASSES],
    )
