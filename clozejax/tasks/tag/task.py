"""A tag for each word: entities, chunks or parts of speech."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from clozejax.errors import InputError
from clozejax.layers.architecture import Batch
from clozejax.problem import Term
from clozejax.tasks.confusion import Mistake, confusion, review
from clozejax.tasks.heads import Head, LstmCrfHead, WordsHead
from clozejax.tasks.labels.vocabulary import LabelList, distinct
from clozejax.tasks.reader import Item, Label
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.tag import crf
from clozejax.tasks.tag import reader as conll
from clozejax.tasks.tag.entities import (
    CHUNK_TAG,
    Entity,
    as_bio,
    bio_tag,
    entities,
    span_f1,
    with_closing_tags,
)
from clozejax.tasks.tag.tags import chunk_spelling
from clozejax.tasks.task import Answered, Instance, Prediction, Task, Writer, word_fields
from clozejax.text.template import Row, TokenSequence
from clozejax.text.tokenizer import Tokenizer
from clozejax.text.windows import windows
from clozejax.text.word_splitter import WordSplitter
from clozejax.text.words import encode_words


def write_conll(_: TaskSettings, results: Iterable[tuple[Item, Prediction]]) -> Iterator[str]:
    """The word, the input's own tag if it has one, and the prediction: what conlleval reads."""
    for item, prediction in results:
        given: Any = item.record.fields.get("tags")
        has_tags = isinstance(given, list) and len(given) == len(item.texts)
        for cells in zip(item.texts, *[given] * has_tags, prediction["tags"], strict=True):
            yield "\t".join(re.sub(r"\s", "_", str(cell)) or "_" for cell in cells)
        yield ""


def _has_prefixes(tags: Iterable[Label]) -> bool:
    return any(re.match("[BIS]-.", str(tag)) for tag in tags)


def _check_prefixes(tags: Iterable[Label], where: str) -> None:
    for tag in tags:
        if tag != "O" and not CHUNK_TAG.fullmatch(str(tag)):
            raise InputError(
                f"{where}: has the tag {tag!r}, where the others are O or have a "
                "prefix such as B- or I-."
            )


class Tag(Task):
    """Tags with prefixes are learnt and predicted as BIO, whichever scheme the files have."""

    format = conll.TAGGED
    heads: ClassVar[dict[str, type[Head]]] = {"linear": WordsHead, "crf": LstmCrfHead}
    writers: ClassVar[dict[str, Writer]] = {"conll": write_conll}
    echoed = ("text", "words")
    lr_multiplier = 2.0

    @classmethod
    def fit(cls, settings: TaskSettings, items: Sequence[Item]) -> TaskSettings:
        labels = distinct(tag for item in items for tag in item.gold)
        if _has_prefixes(labels):
            for item in items:
                _check_prefixes(item.gold, item.record.where)
            kinds = sorted({entity.type for tag in labels for entity in entities([tag])})
            labels = ("O", *(bio_tag(prefix, kind) for kind in kinds for prefix in "BI"))
        if not 2 <= len(labels) <= 2000:
            raise InputError(
                f"The training data has {len(labels):,} distinct tag(s), and a tagger takes 2 to "
                "2,000. The tag is in the last column, unless data.label_column numbers another."
            )
        parting = WordSplitter.learnt_from([item.texts for item in items])
        return dataclasses.replace(settings, labels=labels, parting=parting)

    @property
    def outputs(self) -> int:
        return len(self.settings.labels)

    @functools.cached_property
    def _spellings(self) -> dict[Label, Label]:
        """Maps each label to its usual spelling. A published head may have B_PER or PER-B."""
        usual = chunk_spelling(self.settings.labels)
        return {label: usual.get(str(label), label) for label in self.settings.labels}

    def _usual(self, tags: Iterable[Label]) -> list[Label]:
        return [self._spellings.get(tag, tag) for tag in tags]

    @functools.cached_property
    def _labels(self) -> LabelList:
        """The labels in their usual spelling."""
        return LabelList(self._usual(self.settings.labels), self.settings.numbered)

    @functools.cached_property
    def _prefixed(self) -> bool:
        return _has_prefixes(self._spellings.values())

    @functools.cached_property
    def _finds_entities(self) -> bool:
        return self._prefixed or "O" in self.settings.labels

    def _gold(self, item: Item) -> list[int]:
        tags, where = self._usual(item.gold), item.record.where
        if self._prefixed and all(isinstance(tag, str) for tag in tags):
            _check_prefixes(tags, where)
            # A published tagger may know an entity's start only by the name it had in the file.
            closed = with_closing_tags(as_bio(tags), set(map(str, self._spellings.values())))
            pairs = zip(closed, tags, strict=True)
            tags = [given if self._labels.find(bio) is None else bio for bio, given in pairs]
        return [self._labels.index(tag, where) for tag in tags]

    def instances(self, tokenizer: Tokenizer, items: Sequence[Item]) -> list[Instance]:
        """A long sentence has windows, and each tags the words that are central in it."""
        golds = [self._gold(item) if item.gold else [0] * len(item.texts) for item in items]
        room, instances = self.template.room(self.settings.max_length), []
        for index, (ids, firsts) in enumerate(encode_words(tokenizer, [i.texts for i in items])):
            for window in windows(len(ids), room):
                words = slice(*np.searchsorted(firsts, (window.owned.start, window.owned.stop)))
                if len(firsts[words]):
                    pieces = ids[window.start : window.end]
                    parts = (pieces, firsts[words] - window.start, golds[index][words])
                    instances.append(Instance(index, self.template.length([pieces]), parts))
        return instances

    def _laid_out(self, parts: Any) -> tuple[TokenSequence, np.ndarray]:
        example = self.template.lay_out([parts[0]])
        return example, parts[1] + example.real.argmax()

    def row(self, parts: Any, length: int) -> Row:
        (example, firsts), tags = self._laid_out(parts), np.zeros(length, np.int32)
        tags[: len(firsts)] = parts[2]
        return self.template.pad(example, length) | word_fields(firsts, length) | {"tags": tags}

    def packable(self, parts: Any) -> tuple[TokenSequence, np.ndarray] | None:
        return self._laid_out(parts) if self.heads[self.settings.head] is WordsHead else None

    def loss_term(self, scores: Any, batch: Batch) -> Term:
        emissions_BWC, transitions = scores
        is_word_BW, tags_BW = batch["is_word"], batch["tags"]
        if transitions is None:
            losses_BW = optax.softmax_cross_entropy_with_integer_labels(emissions_BWC, tags_BW)
            return Term(jnp.where(is_word_BW, losses_BW, 0).sum(), is_word_BW.sum())
        chains = (emissions_BWC, transitions, is_word_BW)
        losses_B = jax.vmap(crf.log_partition, (0, None, 0))(*chains)
        losses_B -= jax.vmap(crf.path_score, (0, None, 0, 0))(*chains, tags_BW)
        return Term(jnp.where(is_word_BW[:, 0], losses_B, 0).sum(), is_word_BW.sum())

    def answers(self, scores: Any, batch: Batch) -> jax.Array:
        """[B, W, 2]: each word's tag, and the probability of that."""
        emissions_BWC, transitions = scores
        if transitions is None:
            tags_BW, odds_BWC = emissions_BWC.argmax(-1), jax.nn.softmax(emissions_BWC)
        else:
            chains = (emissions_BWC, transitions, batch["is_word"])
            tags_BW = jax.vmap(crf.viterbi, (0, None, 0))(*chains)
            # The partition function's gradient is each tag's marginal probability.
            odds_BWC = jax.vmap(jax.grad(crf.log_partition), (0, None, 0))(*chains)
        return jnp.dstack([tags_BW, jnp.take_along_axis(odds_BWC, tags_BW[..., None], -1)])

    def decode(self, item: Item, answered: Answered) -> Prediction:
        tags, odds, sentence = [], [], item.detail
        for instance, answers_W2 in answered:
            for index, probability in answers_W2[: len(instance.parts[1])].tolist():
                tags.append(self.settings.labels[int(index)])
                odds.append(probability)
        found = []
        for kind, first, last in entities(self._usual(tags)) if self._finds_entities else []:
            start, end = sentence.spans[first][0], sentence.spans[last - 1][1]
            place = {"text": sentence.text[start:end], "start": start, "end": end}
            found.append({"type": kind, **place, "probability": min(odds[first:last])})
        return {
            "text": sentence.text,
            "words": list(sentence.words),
            "tags": tags,
            "probabilities": odds,
            "entities": found,
        }

    def cells(self, prediction: Prediction) -> Prediction:
        if not self._finds_entities:
            return {"tags": " ".join(map(str, prediction["tags"]))}
        found = prediction["entities"]
        return {
            "entities": "; ".join(f"{own['type']}: {own['text']}" for own in found),
            "probabilities": "; ".join(str(round(own["probability"], 6)) for own in found),
        }

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("f1", "precision", "recall", "accuracy") if self._finds_entities else ("accuracy",)

    def _entities(self, item: Item, prediction: Prediction) -> tuple[list[Entity], list[Entity]]:
        """Gold and predicted. Spans of characters count as they were given, not as words' tags."""
        if item.entities is None:
            gold = [self.settings.labels[index] for index in self._gold(item)]
            return entities(self._usual(gold)), entities(self._usual(prediction["tags"]))
        found = [Entity(own["type"], own["start"], own["end"]) for own in prediction["entities"]]
        return [Entity(self._spelt(kind), start, end) for start, end, kind in item.entities], found

    def _spelt(self, kind: str) -> str:
        """As the model spells it."""
        if (index := self._labels.find(bio_tag("B", kind))) is None:
            return kind
        return entities(self._usual([self.settings.labels[index]]))[0].type

    def _pairs(self, item: Item, prediction: Prediction) -> Iterator[tuple[int, int]]:
        found = (self._labels.index(tag, "a prediction") for tag in self._usual(prediction["tags"]))
        return zip(self._gold(item), found, strict=True)

    def measure(self, items: Sequence[Item], predictions: Sequence[Prediction]) -> dict[str, Any]:
        pairs = itertools.chain.from_iterable(map(self._pairs, items, predictions))
        counts = confusion(self.settings.labels, pairs)
        right = sum(row.get(tag, 0) for tag, row in counts.items())
        words = {"accuracy": right / max(sum(len(i.texts) for i in items), 1), "confusion": counts}
        if self._finds_entities:
            return span_f1(map(self._entities, items, predictions)) | words
        return words

    def review(self, items: Sequence[Item], verdicts: Sequence[Prediction]) -> dict[str, Any]:
        def mistakes() -> Iterator[Mistake]:
            """The surest of each sentence, with the words round it."""
            for item, verdict in zip(items, verdicts, strict=True):
                pairs, odds = list(self._pairs(item, verdict)), verdict["probabilities"]
                if wrong := [at for at, (gold, found) in enumerate(pairs) if gold != found]:
                    at, words = max(wrong, key=odds.__getitem__), item.texts
                    near = [*words[max(at - 6, 0) : at], f"[{words[at]}]", *words[at + 1 : at + 7]]
                    names = (str(self.settings.labels[index]) for index in pairs[at])
                    yield Mistake(odds[at], " ".join(near), *names)

        return review(self.measure(items, verdicts)["confusion"], mistakes())
