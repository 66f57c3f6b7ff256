"""A tagger's accuracy, its entity F1 as conlleval has it, and its most confident mistakes."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from clozejax.tasks.error_analysis import Mistake, confusion, summarise_errors
from clozejax.tasks.metrics import Metrics, Report, f1_report
from clozejax.tasks.tag.example import TagExample
from clozejax.tasks.tag.schemes import Entity
from clozejax.tasks.task import Prediction

if TYPE_CHECKING:
    from clozejax.tasks.tag.task import Tag  # noqa: F401

_WORDS_AROUND_A_MISTAKE = 6


def entity_f1(sentences: Iterable[tuple[Iterable[Entity], Iterable[Entity]]]) -> Report:
    """Takes each sentence's true entities and predicted ones, placed by words or by characters."""
    right, predicted, wanted = counts = [collections.Counter[str]() for _ in range(3)]
    for labels, predictions in (map(set, sentence) for sentence in sentences):
        right.update(entity.type for entity in labels & predictions)
        predicted.update(entity.type for entity in predictions)
        wanted.update(entity.type for entity in labels)
    by_type = {x: f1_report(right[x], predicted[x], wanted[x]) for x in sorted(predicted | wanted)}
    return f1_report(*(count.total() for count in counts)) | {"by_type": by_type}


class TagMetrics(Metrics["Tag", TagExample]):
    def names_for(self, examples: Sequence[TagExample]) -> tuple[str, ...]:
        if self.task.vocabulary.has_entities:
            return "f1", "precision", "recall", "accuracy"
        return ("accuracy",)

    def _entities(
        self, example: TagExample, prediction: Prediction
    ) -> tuple[list[Entity], list[Entity]]:
        """Returns the true and the predicted ones. Spans of characters count as they were given."""
        vocabulary = self.task.vocabulary
        if example.spans is None:
            tags = [self.task.settings.labels[index] for index in vocabulary.targets(example)]
            return vocabulary.entities(tags), vocabulary.entities(prediction["tags"])
        return (
            [
                Entity(vocabulary.entity_type(kind), start, end)
                for start, end, kind in example.spans
            ],
            [Entity(x["type"], x["start"], x["end"]) for x in prediction["entities"]],
        )

    def _index_pairs(self, example: TagExample, prediction: Prediction) -> list[tuple[int, int]]:
        """Pairs the index of each word's true tag with that of its predicted one."""
        vocabulary = self.task.vocabulary
        targets, predicted = vocabulary.targets(example), vocabulary.indices(prediction["tags"])
        return list(zip(targets, predicted, strict=True))

    def compute(self, examples: Sequence[TagExample], predictions: Sequence[Prediction]) -> Report:
        pairs = itertools.chain.from_iterable(map(self._index_pairs, examples, predictions))
        counts = confusion(self.task.settings.labels, pairs)
        right = sum(row.get(tag, 0) for tag, row in counts.items())
        words = sum(len(example.texts) for example in examples)
        report = {"accuracy": right / max(words, 1), "confusion": counts}
        if self.task.vocabulary.has_entities:
            return entity_f1(map(self._entities, examples, predictions)) | report
        return report

    def error_analysis(
        self, examples: Sequence[TagExample], predictions: Sequence[Prediction]
    ) -> Report:
        def mistakes() -> Iterator[Mistake]:
            """Yields the surest mistake of each sentence, with the words round it."""
            for example, prediction in zip(examples, predictions, strict=True):
                pairs, probabilities = (
                    self._index_pairs(example, prediction),
                    prediction["probabilities"],
                )
                if wrong := [at for at, (target, chosen) in enumerate(pairs) if target != chosen]:
                    at, words = max(wrong, key=probabilities.__getitem__), list(example.texts)
                    words[at] = f"[{words[at]}]"
                    start, end = at - _WORDS_AROUND_A_MISTAKE, at + _WORDS_AROUND_A_MISTAKE + 1
                    names = (str(self.task.settings.labels[index]) for index in pairs[at])
                    yield Mistake(probabilities[at], " ".join(words[max(start, 0) : end]), *names)

        return summarise_errors(self.compute(examples, predictions)["confusion"], mistakes())
