"""A tag for each word: entities, chunks or parts of speech."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from clozejax.errors import InputError
from clozejax.layers.architecture import Batch
from clozejax.problem import Term
from clozejax.tasks.heads import Head, LstmCrfHead, WordsHead
from clozejax.tasks.labels.vocabulary import distinct
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.tag import crf
from clozejax.tasks.tag.example import TagExample
from clozejax.tasks.tag.metrics import TagMetrics
from clozejax.tasks.tag.reader import TagReader
from clozejax.tasks.tag.schemes import bio_tag, entities
from clozejax.tasks.tag.vocabulary import TagVocabulary, check_prefixes, have_prefixes
from clozejax.tasks.task import (
    Instance,
    Outputs,
    Prediction,
    Task,
    TaskDefaults,
    Writer,
    sum_losses,
    word_fields,
)
from clozejax.text.template import Row, TokenSequence
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.windows import windows
from clozejax.text.word_splitter import WordSplitter
from clozejax.text.words import encode_words

_Logits = tuple[jax.Array, jax.Array | None]
"""Each word's scores for the tags, and a CRF's transitions."""


def write_conll(
    settings: TaskSettings, results: Iterable[tuple[TagExample, Prediction]], first: int = 0
) -> Iterator[str]:
    """Writes what conlleval reads: the word, the input's tag if it has one, and the prediction."""
    for example, prediction in results:
        columns, tags = [example.texts, prediction["tags"]], example.record.fields.get("tags")
        if isinstance(tags, list) and len(tags) == len(example.texts):
            columns.insert(1, tags)
        for cells in zip(*columns, strict=True):
            yield "\t".join(re.sub(r"\s", "_", str(cell)) or "_" for cell in cells)
        yield ""


class _Window(NamedTuple):
    ids: np.ndarray
    word_starts: np.ndarray
    """The first token of each word that this window tags."""
    targets: list[int]


class Tag(Task[TagExample]):
    """Tags with prefixes are learnt and predicted as BIO, whichever scheme the files have."""

    reader = TagReader
    metrics = TagMetrics
    heads: ClassVar[Mapping[str, type[Head]]] = {"linear": WordsHead, "crf": LstmCrfHead}
    defaults = TaskDefaults(lr_multiplier=2.0)
    writers: ClassVar[Mapping[str, Writer]] = {"conll": Writer(write_conll)}
    echoed = ("text", "words")

    @classmethod
    def configure(cls, settings: TaskSettings, examples: Sequence[TagExample]) -> TaskSettings:
        labels = distinct(tag for example in examples for tag in example.tags)
        if have_prefixes(labels):
            for example in examples:
                check_prefixes(example.tags, example.record.where)
            kinds = sorted({entity.type for tag in labels for entity in entities([tag])})
            labels = ("O", *(bio_tag(prefix, kind) for kind in kinds for prefix in "BI"))
        if not 2 <= len(labels) <= 2000:
            raise InputError(
                f"The training data has {len(labels):,} distinct tag(s), and a tagger takes 2 to "
                "2,000. The tag is in the last column, unless data.label_column numbers another."
            )
        splitter = WordSplitter.learnt_from([example.texts for example in examples])
        return dataclasses.replace(settings, labels=labels, parting=splitter)

    @functools.cached_property
    def vocabulary(self) -> TagVocabulary:
        return TagVocabulary(self.settings.labels, self.settings.numbered)

    @property
    def num_outputs(self) -> int:
        return len(self.settings.labels)

    def encode(self, tokenizer: Tokenizer, examples: Sequence[TagExample]) -> list[Instance]:
        """A long sentence has windows, and each tags the words that are central in it."""
        room, instances = self.template.room(self.settings.max_length), []
        encoded = encode_words(tokenizer, [example.texts for example in examples])
        for index, (example, (ids, starts)) in enumerate(zip(examples, encoded, strict=True)):
            targets = self.vocabulary.targets(example) or [0] * len(example.texts)
            for window in windows(len(ids), room):
                words = slice(*np.searchsorted(starts, (window.owned.start, window.owned.stop)))
                if len(starts[words]):
                    window_ids = ids[window.start : window.end]
                    inputs = _Window(window_ids, starts[words] - window.start, targets[words])
                    instances.append(Instance(index, self.template.length([window_ids]), inputs))
        return instances

    def _lay_out(self, window: _Window) -> tuple[TokenSequence, np.ndarray]:
        sequence = self.template.lay_out([window.ids])
        return sequence, window.word_starts + sequence.real.argmax()

    def row(self, inputs: _Window, length: int) -> Row:
        (sequence, starts), tags = self._lay_out(inputs), np.zeros(length, np.int32)
        tags[: len(starts)] = inputs.targets
        return self.template.pad(sequence, length) | word_fields(starts, length) | {"tags": tags}

    def packable(self, inputs: _Window) -> tuple[TokenSequence, np.ndarray] | None:
        return self._lay_out(inputs) if self.heads[self.settings.head] is WordsHead else None

    def loss_term(self, logits: _Logits, batch: Batch) -> Term:
        emissions_BWC, transitions = logits
        is_word_BW, tags_BW = batch["is_word"], batch["tags"]
        if transitions is None:
            losses_BW = optax.softmax_cross_entropy_with_integer_labels(emissions_BWC, tags_BW)
            return sum_losses(losses_BW, is_word_BW)
        chains = (emissions_BWC, transitions, is_word_BW)
        losses_B = jax.vmap(crf.log_partition, (0, None, 0))(*chains)
        losses_B -= jax.vmap(crf.path_score, (0, None, 0, 0))(*chains, tags_BW)
        return Term(jnp.where(is_word_BW[:, 0], losses_B, 0).sum(), is_word_BW.sum())

    def outputs(self, logits: _Logits, batch: Batch) -> jax.Array:
        """Returns [B, W, 2]: each word's tag, and the probability of that."""
        emissions_BWC, transitions = logits
        if transitions is None:
            tags_BW, probabilities_BWC = emissions_BWC.argmax(-1), jax.nn.softmax(emissions_BWC)
        else:
            chains = (emissions_BWC, transitions, batch["is_word"])
            tags_BW = jax.vmap(crf.viterbi, (0, None, 0))(*chains)
            # The partition function's gradient is each tag's marginal probability.
            probabilities_BWC = jax.vmap(jax.grad(crf.log_partition), (0, None, 0))(*chains)
        return jnp.dstack([tags_BW, jnp.take_along_axis(probabilities_BWC, tags_BW[..., None], -1)])

    def decode(self, example: TagExample, outputs: Outputs) -> Prediction:
        tags, probabilities, sentence = [], [], example.sentence
        for instance, output_W2 in outputs:
            for index, probability in output_W2[: len(instance.inputs.word_starts)].tolist():
                tags.append(self.settings.labels[int(index)])
                probabilities.append(probability)
        spans = []
        for kind, first, last in self.vocabulary.entities(tags):
            start, end = sentence.spans[first][0], sentence.spans[last - 1][1]
            place = {"text": sentence.text[start:end], "start": start, "end": end}
            spans.append({"type": kind, **place, "probability": min(probabilities[first:last])})
        return {
            "text": sentence.text,
            "words": list(sentence.words),
            "tags": tags,
            "probabilities": probabilities,
            "entities": spans,
        }

    def csv_cells(self, prediction: Prediction) -> Prediction:
        if not self.vocabulary.has_entities:
            return {"tags": " ".join(map(str, prediction["tags"]))}
        spans = prediction["entities"]
        return {
            "entities": "; ".join(f"{span['type']}: {span['text']}" for span in spans),
            "probabilities": "; ".join(str(round(span["probability"], 6)) for span in spans),
        }
